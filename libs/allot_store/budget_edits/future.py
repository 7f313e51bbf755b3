"""Works out the budget trees that dated edits will bring, if nobody edits anything else."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlmodel import Session, col, select

from allot_core.api.admission import TreeTimeline
from allot_core.api.model import Geography
from allot_core.api.shares import Grant, keep_grants
from allot_protocol.base.problems import ProblemError
from allot_store.budget_edits import patches
from allot_store.budget_edits.patches import Patch, aspects
from allot_store.budget_edits.tree import Budgets
from allot_store.tables.budget import DatedEditRow, GrantRow, TimeRequestRow

PENDING, ACTIVE = "pending", "active"
APPROVED = "approved"


class FutureEdit(NamedTuple):
    """A dated edit, stored or only proposed, reduced to what is needed to work out future trees."""

    since: int
    until: int | None
    patch: Patch
    has_begun: bool = False
    id: int | None = None
    """The id of the stored edit. It is None for an edit that is only proposed."""
    grant: Grant | None = None
    """The grant that a proposed edit would make."""

    def makes(self, grant: Grant) -> bool:
        return grant.request == self.grant.request if self.grant else self.id is not None and grant.edit == self.id


def load_future(
    session: Session, budgets: Budgets, geography: Geography, now: int, proposed: Sequence[FutureEdit] = ()
) -> TreeTimeline:
    return _future_of(budgets, geography, [*load_dated(session), *proposed], load_grants(session), now)


def standing_grants(session: Session) -> Sequence[GrantRow]:
    """Returns the grants that have not ended, in the order of their approval."""
    rows = select(GrantRow).join(TimeRequestRow).where(TimeRequestRow.state == APPROVED)
    return session.exec(rows.order_by(col(GrantRow.version))).all()


def load_grants(session: Session) -> list[Grant]:
    """Returns the grants that have not ended and that have set a weight, as opposed to only lifting a cap."""
    return [as_grant(row) for row in standing_grants(session) if row.weight]


def as_grant(row: GrantRow) -> Grant:
    return Grant(
        row.request_id, row.budget_id, row.cluster, row.weight or 0, row.due, row.dated_edit_id, row.last_earlier_edit
    )


def overridden_aspects(row: DatedEditRow) -> dict[tuple[str, str], int]:
    """Returns what a dated edit's end will not undo, as a budget's id and an aspect with the version that set it for
    good.
    """
    return {(budget, aspect): version for budget, aspect, version in row.overridden or []}


def load_dated(session: Session) -> list[FutureEdit]:
    """Returns the dated edits that have yet to begin or to end, in the order in which they begin."""
    rows = select(DatedEditRow).where(col(DatedEditRow.state).in_([PENDING, ACTIVE]))
    return [
        FutureEdit(row.since, row.until, patch, row.state == ACTIVE, row.id)
        for row in session.exec(rows.order_by(col(DatedEditRow.since), col(DatedEditRow.id)))
        for patch in [patches.without(patches.stored(row.patch), overridden_aspects(row))]
    ]


def _future_of(
    budgets: Budgets, geography: Geography, edits: Sequence[FutureEdit], grants: list[Grant], now: int
) -> TreeTimeline:
    active = {number: edit.patch for number, edit in enumerate(edits) if edit.has_begun}
    steps = [(edit.since, True, number) for number, edit in enumerate(edits) if not edit.has_begun]
    steps += [(edit.until, False, number) for number, edit in enumerate(edits) if edit.until is not None]
    trees = {now: budgets.tree}
    for time, begins, number in sorted(steps):
        edit = edits[number]
        cause = edit.grant or next((each for each in grants if edit.makes(each)), None)
        grants = [each for each in grants if not cause or each.request != cause.request]
        if begins:
            patch = [each._replace(before=aspects(budgets, each.budget).get(each.aspect)) for each in edit.patch]
            grants += [cause] if cause else []
            if edit.until is None:
                lasting = {each.subject for each in patch}
                active = {key: patches.without(old, lasting) for key, old in active.items()}
            else:
                active[number] = patch
        else:
            later = [active[key] for key in list(active)[list(active).index(number) + 1 :]]
            undo = patches.hand_on(patches.undoing(active.pop(number)), later)
            patch = [each for each in undo if aspects(budgets, each.budget).get(each.aspect) == each.before]
        stepped, weights = _as_far_as_possible(budgets, patch), {each.request: each.weight for each in grants}
        tree, grants = keep_grants(budgets.tree, stepped.tree, geography, grants, edit.id, cause)
        budgets = Budgets(tree, stepped.roles)
        for grant in (each for each in grants if each.weight != weights[each.request]):
            for key in (key for key in active if edits[key].makes(grant)):
                active[key] = patches.adjusted(active[key], patches.between(stepped, budgets))
        trees[max(time, now)] = tree
    return list(trees.items())


def _as_far_as_possible(budgets: Budgets, patch: Patch) -> Budgets:
    made = {each.budget for each in patch if each.aspect == patches.NAME}
    try:
        return patches.applied(budgets, [e for e in patch if e.budget in budgets.tree.budgets or e.budget in made])
    except ProblemError:
        return patches.applied(budgets, [e for e in patch if e.budget in budgets.tree.budgets and not e.is_structural])
