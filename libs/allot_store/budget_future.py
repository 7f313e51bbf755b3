"""The trees that dated edits will bring, if nobody edits anything else."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlmodel import Session, col, select

from allot_core.booking_rules import Future
from allot_protocol.problems import ProblemError
from allot_store import budget_patches
from allot_store.budget_patches import Patch, aspects
from allot_store.budget_tree import Budgets
from allot_store.tables.budget import DatedEditRow

PENDING, ACTIVE = "pending", "active"


class Dated(NamedTuple):
    since: int
    until: int | None
    patch: Patch
    has_begun: bool = False


def load_dated(session: Session) -> list[Dated]:
    """Those with a step ahead, in the order in which they begin."""
    rows = select(DatedEditRow).where(col(DatedEditRow.state).in_([PENDING, ACTIVE]))
    return [
        Dated(row.since, row.until, budget_patches.stored(row.patch), row.state == ACTIVE)
        for row in session.exec(rows.order_by(col(DatedEditRow.since), col(DatedEditRow.id)))
    ]


def future_of(budgets: Budgets, edits: Sequence[Dated], now: int) -> Future:
    active = {number: edit.patch for number, edit in enumerate(edits) if edit.has_begun}
    steps = [(edit.since, True, number) for number, edit in enumerate(edits) if not edit.has_begun]
    steps += [(edit.until, False, number) for number, edit in enumerate(edits) if edit.until is not None]
    trees = {now: budgets.tree}
    for time, begins, number in sorted(steps):
        if begins:
            patch = [
                each._replace(before=aspects(budgets, each.budget).get(each.aspect)) for each in edits[number].patch
            ]
            if edits[number].until is None:
                lasting = {each.subject for each in patch}
                active = {key: [each for each in old if each.subject not in lasting] for key, old in active.items()}
            else:
                active[number] = patch
        else:
            later = [active[key] for key in list(active)[list(active).index(number) + 1 :]]
            undo = budget_patches.hand_on(budget_patches.undoing(active.pop(number)), later)
            patch = [each for each in undo if aspects(budgets, each.budget).get(each.aspect) == each.before]
        budgets = _as_far_as_possible(budgets, patch)
        trees[max(time, now)] = budgets.tree
    return list(trees.items())


def _as_far_as_possible(budgets: Budgets, patch: Patch) -> Budgets:
    made = {each.budget for each in patch if each.aspect == budget_patches.NAME}
    try:
        return budget_patches.applied(
            budgets, [e for e in patch if e.budget in budgets.tree.budgets or e.budget in made]
        )
    except ProblemError:
        return budget_patches.applied(
            budgets, [e for e in patch if e.budget in budgets.tree.budgets and not e.is_structural]
        )
