"""Loads and saves the budget tree together with its members and managers, as one value."""

import secrets
from collections import defaultdict
from collections.abc import Mapping, Set
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from sqlmodel import Session, col, delete, func, select, tuple_, update

from allot_core.api.model import Budget, BudgetTree
from allot_protocol.base import units
from allot_protocol.base.fields import did_you_mean
from allot_protocol.base.problems import ProblemError
from allot_protocol.models.budget_files import BudgetSpec, flatten
from allot_store import journal
from allot_store.budget_edits.rules import REGIONS, rules_of, with_rules
from allot_store.db.database import AnyRow
from allot_store.tables.budget import BudgetRow, MembershipRow, RevisionRow, TermsRow
from allot_store.tables.scheduler import SetAsideRow

MEMBER, MANAGER = "member", "manager"
HIDDEN_EDITS = "hidden_edits"
"""The key in `Session.info` for the versions whose edits `load_tree` is to leave out."""


@dataclass(frozen=True)
class Budgets:
    """The budget tree together with the people who may charge and manage each budget."""

    tree: BudgetTree
    roles: Mapping[str, Mapping[str, str]]
    """Maps a budget's id, and then a person's name, to that person's role there."""

    @cached_property
    def by_path(self) -> dict[str, str]:
        """Maps the path of each budget that is not archived to its id, depth first."""
        return {self.tree.path(key): key for key in self.tree.lineage if not self.tree.budgets[key].archived}

    @cached_property
    def leaves(self) -> dict[str, str]:
        """Maps the path of each leaf to its id."""
        return {path: key for path, key in self.by_path.items() if self.tree.is_leaf(key)}

    def leaves_of(self, person: str) -> list[str]:
        """Returns the paths of the leaves that a person may charge."""
        return self._leaves_by_person.get(person, [])

    @cached_property
    def _leaves_by_person(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for path, key in self.leaves.items():
            for person in {person for above in self.tree.lineage[key] for person in self.roles.get(above, {})}:
                found.setdefault(person, []).append(path)
        return found

    def find(self, path: str, field: str) -> str:
        if (budget := self.by_path.get(path.strip("/"))) is None:
            by_name = [known for known in self.by_path if known.endswith(f"/{path}")]
            hint = f"Did you mean '{by_name[0]}'? " if by_name else did_you_mean(path, self.by_path)
            raise ProblemError(422, f"There is no budget {path!r}.", f"{hint}`allot budgets` lists them.", field)
        return budget

    def by_account(self, account: str, mapped: Mapping[str, str]) -> str | None:
        """Returns the id of the budget that a Slurm account stands for, in any letter case.

        That is the one which `mapped` gives for it, or else the one with this path, or the only one with this name.
        """
        folded = account.strip("/").lower()
        exact = (mapped.get(account), *(key for name, key in mapped.items() if name.lower() == folded))
        if key := next((key for key in exact if key and not self.tree.budgets[key].archived), None):
            return key
        alike = self._by_folded_name.get(folded, [])
        return self.by_path.get(account.strip("/")) or (alike[0] if len(alike) == 1 else None)

    @cached_property
    def _by_folded_name(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for path, key in self.by_path.items():
            for name in {path.lower(), self.tree.budgets[key].name.lower()}:
                found.setdefault(name, []).append(key)
        return found

    def people(self, budget: str, role: str) -> list[str]:
        return sorted(person for person, held in self.roles.get(budget, {}).items() if held == role)

    def paths_of(self, person: str, role: str) -> list[str]:
        return self._paths_by_role.get((person, role), [])

    @cached_property
    def _paths_by_role(self) -> dict[tuple[str, str], list[str]]:
        found: dict[tuple[str, str], list[str]] = {}
        for path, key in self.by_path.items():
            for held in self.roles.get(key, {}).items():
                found.setdefault(held, []).append(path)
        return found

    def may_charge(self, person: str, budget: str) -> bool:
        """Members and managers of a budget may charge every leaf below it."""
        return any(person in self.roles.get(above, {}) for above in self.tree.lineage[budget])

    def manages(self, person: str, budget: str | None) -> bool:
        lineage = () if budget is None else self.tree.lineage.get(budget, ())
        return any(self.roles.get(above, {}).get(person) == MANAGER for above in lineage)

    def below(self, budget: str) -> list[str]:
        """Returns the ids of a budget and all its descendants, archived or not."""
        return [key for key, lineage in self.tree.lineage.items() if budget in lineage]


def new_budget_id() -> str:
    return f"b-{secrets.token_hex(6)}"


def from_specs(specs: list[BudgetSpec], ids: Mapping[str, str]) -> tuple[dict[str, Budget], dict[str, dict[str, str]]]:
    """Returns the budgets and the roles that a file describes. `ids` must have an id for each path."""
    budgets, roles = {}, {}
    for path, spec in flatten(specs):
        key, parent = ids[path], ids.get(path.rpartition("/")[0])
        budgets[key] = spec.as_budget(key, parent)
        roles[key] = dict.fromkeys(spec.members, MEMBER) | dict.fromkeys(spec.managers, MANAGER)
    return budgets, roles


def current_version(session: Session) -> int:
    return session.exec(select(func.max(RevisionRow.version))).one() or 0


def load_tree(session: Session, version: int | None = None) -> BudgetTree:
    """Loads a version of the budget tree, by default the current one."""
    if hidden := session.info.get(HIDDEN_EDITS):
        return _load_tree_without(session, hidden, version)
    terms = select(TermsRow).where(col(TermsRow.until).is_(None))
    if version is not None:
        last = select(TermsRow.budget_id, func.max(TermsRow.version)).where(TermsRow.version <= version)
        key = tuple_(col(TermsRow.budget_id), col(TermsRow.version))
        terms = select(TermsRow).where(key.in_(last.group_by(TermsRow.budget_id)))
    return BudgetTree(map(_as_budget, session.connection().execute(terms)))


def _load_tree_without(session: Session, edits: Set[int], version: int | None = None) -> BudgetTree:
    """Loads the tree without some edits.

    Each budget gets its last terms from another edit, or else default ones. Its latest regions bind it all the same.
    """
    terms = select(TermsRow).order_by(col(TermsRow.version))
    if version is not None:
        terms = terms.where(TermsRow.version <= version)
    history: defaultdict[str, list[AnyRow]] = defaultdict(list)
    for row in session.connection().execute(terms):
        history[row.budget_id].append(row)
    budgets = []
    for key, rows in history.items():
        kept = [row for row in rows if row.version not in edits]
        budget = _as_budget(kept[-1]) if kept else Budget(key, rows[0].name, rows[0].parent_id)
        budgets.append(replace(budget, regions=tuple((rows[-1].rules or {}).get(REGIONS) or ())))
    return BudgetTree(budgets)


def _as_budget(row: AnyRow) -> Budget:
    return with_rules(
        Budget(row.budget_id, row.name, row.parent_id, row.share, row.cluster_shares, row.cap, row.archived), row.rules
    )


def load_budgets(session: Session) -> Budgets:
    roles: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for row in session.connection().execute(select(MembershipRow)):
        roles[row.budget_id][row.person] = row.role
    try:
        return Budgets(load_tree(session), dict(roles))
    except ValueError:
        # Terms that cannot be read any more, as with a time zone that is gone, must still be replaceable.
        set_aside = session.exec(select(SetAsideRow.name).where(SetAsideRow.kind == "edit"))
        return Budgets(_load_tree_without(session, set(map(int, set_aside))), dict(roles))


def save_budgets(
    session: Session,
    old: Budgets,
    new: Budgets,
    author: str,
    note: str,
    differences: list[str],
    due: int | None = None,
    **event_details: Any,
) -> int:
    """Saves a new version of the tree and returns its number. Old terms are closed, never changed.

    `event_details` go into the outbox event. An edit that was `due` earlier counts from then, but not from
    before the version that it builds on.
    """
    version, now = current_version(session) + 1, units.now()
    due = due and max(due, session.get_one(RevisionRow, version - 1).at)
    session.add(RevisionRow(version=version, at=due or now, author=author, note=note, differences=differences))
    session.add_all(BudgetRow(id=key) for key in new.tree.budgets if key not in old.tree.budgets)
    session.flush()
    for key, budget in new.tree.budgets.items():
        if budget != old.tree.budgets.get(key):
            current = (col(TermsRow.budget_id) == key) & col(TermsRow.until).is_(None)
            session.exec(update(TermsRow).where(current).values(until=now))
            session.add(
                TermsRow(
                    budget_id=key,
                    version=version,
                    since=now,
                    name=budget.name,
                    parent_id=budget.parent,
                    share=budget.share,
                    cluster_shares=dict(budget.cluster_shares),
                    cap=budget.cap,
                    archived=budget.archived,
                    rules=rules_of(budget) or None,
                )
            )
        if (roles := new.roles.get(key, {})) != old.roles.get(key, {}):
            session.exec(delete(MembershipRow).where(col(MembershipRow.budget_id) == key))
            session.add_all(MembershipRow(budget_id=key, person=name, role=role) for name, role in roles.items())
    journal.post(session, journal.Topic.BUDGETS, version=version, due=due, **event_details)
    journal.audit(session, author, "budgets.edit", f"budgets/{version}", note=note, differences=differences)
    return version
