"""Works out the tree that an edit asks for. Nothing is checked against rights or jobs here."""

from collections.abc import Mapping
from dataclasses import replace

from allot_core.api.model import Budget, BudgetTree
from allot_protocol.base.fields import checked_name
from allot_protocol.base.problems import ProblemError
from allot_protocol.models import budget_edits as wire
from allot_protocol.models import budget_files
from allot_store.budget_edits.patches import CAP, ROLE_OF, SHARE, SHARE_IN
from allot_store.budget_edits.rules import rules_of, with_rules
from allot_store.budget_edits.tree import MANAGER, MEMBER, Budgets, from_specs, new_budget_id


def after_changes(old: Budgets, changes: list[wire.Change]) -> Budgets:
    new = old
    for index, change in enumerate(changes):
        new = _after(new, change, f"changes[{index}]")
    return _archiving_the_rest(old, {key: new.tree.budgets[key] for key in new.by_path.values()}, new.roles)


def named_by(changes: list[wire.Change], new: Budgets) -> list[tuple[str, str]]:
    """Returns the terms and roles that the changes set, as pairs of a budget's id and an aspect, even if a value is not
    new.
    """
    named = []
    for change in changes:
        if (key := new.by_path.get(change.path.strip("/"))) is None:
            continue
        if isinstance(change, wire.SetShare):
            named.append((key, SHARE_IN + change.cluster if change.cluster else SHARE))
        elif isinstance(change, wire.SetRule):
            named.append((key, change.op.removeprefix("set_")))
        elif isinstance(change, wire.SetCap | wire.AddMember):
            named.append((key, CAP if isinstance(change, wire.SetCap) else ROLE_OF + change.user))
    return list(dict.fromkeys(named))


def after_file(old: Budgets, specs: list[budget_files.BudgetSpec]) -> Budgets:
    """Returns the tree that a budgets file describes.

    A budget in the file continues an old one if it has that one's id, or else its name and parent.
    """
    listed = list(budget_files.flatten(specs))
    claimed = [spec.id for _, spec in listed if spec.id in old.tree.budgets]
    if len(set(claimed)) < len(claimed):
        paths = [path for path, spec in listed if spec.id in claimed and claimed.count(spec.id) > 1]
        cause = f"{paths[0]} and {paths[1]} have the same id."
        raise ProblemError(422, cause, "Remove the id from the one that is new.", "budgets")
    unclaimed = {
        (budget.parent, budget.name.casefold()): key
        for key in set(old.by_path.values()).difference(claimed)
        for budget in [old.tree.budgets[key]]
    }
    ids: dict[str, str] = {}
    for path, spec in listed:
        by_name = unclaimed.get((ids.get(path.rpartition("/")[0]), spec.name.casefold()))
        ids[path] = spec.id if spec.id in old.tree.budgets else by_name or new_budget_id()
    return _archiving_the_rest(old, *from_specs(specs, ids))


def _archiving_the_rest(old: Budgets, kept: Mapping[str, Budget], roles: Mapping[str, Mapping[str, str]]) -> Budgets:
    """Archives the budgets that are not kept, each exactly as it was.

    Otherwise an edit could leave a budget's past use under a rival, unseen.
    """
    archived = {key: kept.get(key) or replace(budget, archived=True) for key, budget in old.tree.budgets.items()}
    kept_roles = {key: roles.get(key, {}) for key in kept}
    return Budgets(BudgetTree({**archived, **kept}.values()), {**old.roles, **kept_roles})


def as_specs(budgets: Budgets, parent: str | None = None) -> list[budget_files.BudgetSpec]:
    return [
        budget_files.BudgetSpec(
            name=budget.name,
            id=key,
            share=budget.share,
            cluster_shares=dict(budget.cluster_shares),
            cap=budget.cap,
            **rules_of(budget),
            managers=budgets.people(key, MANAGER),
            members=budgets.people(key, MEMBER),
            children=as_specs(budgets, key),
        )
        for key in budgets.tree.children[parent]
        if not (budget := budgets.tree.budgets[key]).archived
    ]


def _after(budgets: Budgets, change: wire.Change, field: str) -> Budgets:
    if isinstance(change, wire.Create):
        return _with(budgets, field, _created(budgets, change, field))
    budget = budgets.tree.budgets[budgets.find(change.path, f"{field}.path")]
    match change:
        case wire.Rename():
            return _with(budgets, field, replace(budget, name=change.name))
        case wire.Move():
            return _with(budgets, field, _moved(budgets, budget, change.parent, f"{field}.parent"))
        case wire.SetShare():
            return _with(budgets, field, _reweighed(budget, change, f"{field}.share"))
        case wire.SetCap():
            return _with(budgets, field, replace(budget, cap=change.cap))
        case wire.SetRegions() | wire.SetCalendar() | wire.SetOrder():
            return _with(budgets, field, with_rules(budget, rules_of(budget) | change.model_dump(mode="json")))
        case wire.Archive():
            subtree = (budgets.tree.budgets[key] for key in budgets.below(budget.id))
            return _with(budgets, field, *(replace(below, archived=True) for below in subtree))
    roles = dict(budgets.roles.get(budget.id, {}))
    if isinstance(change, wire.AddMember):
        roles[change.user] = change.role
    elif roles.pop(change.user, None) is None:
        cause = f"{change.user} is neither a member nor a manager of {change.path}."
        raise ProblemError(422, cause, "`allot budgets export` lists its people.", f"{field}.user")
    return Budgets(budgets.tree, {**budgets.roles, budget.id: roles})


def _created(budgets: Budgets, change: wire.Create, field: str) -> Budget:
    above, _, name = change.path.strip("/").rpartition("/")
    try:
        checked_name(name)
    except ValueError as error:
        raise ProblemError(422, f"{error}.", "Choose another name.", f"{field}.path") from None
    parent = budgets.find(above, f"{field}.path") if above else None
    return Budget(new_budget_id(), name, parent, change.share, cap=change.cap)


def _moved(budgets: Budgets, budget: Budget, to: str | None, field: str) -> Budget:
    parent = budgets.find(to, field) if to and to.strip("/") else None
    if parent is not None and budget.id in budgets.tree.lineage[parent]:
        cause = f"{budgets.tree.path(budget.id)} cannot move into {to}, which is part of it."
        raise ProblemError(422, cause, "Choose a parent outside it.", field)
    return replace(budget, parent=parent)


def _reweighed(budget: Budget, change: wire.SetShare, field: str) -> Budget:
    if change.cluster is not None:
        shares = {**budget.cluster_shares, change.cluster: change.share}
        return replace(budget, cluster_shares={name: share for name, share in shares.items() if share is not None})
    if change.share is None:
        raise ProblemError(422, "A budget needs a share.", "Give a number; 0 means idle GPUs only.", field)
    return replace(budget, share=change.share)


def _with(budgets: Budgets, field: str, first: Budget, *others: Budget) -> Budgets:
    for key in budgets.tree.children[first.parent]:
        sibling = budgets.tree.budgets[key]
        if key != first.id and not sibling.archived and sibling.name.casefold() == first.name.casefold():
            raise ProblemError(409, f"{budgets.tree.path(key)} already exists.", "Choose another name.", field)
    changed = {budget.id: budget for budget in (first, *others)}
    return Budgets(BudgetTree((budgets.tree.budgets | changed).values()), budgets.roles)
