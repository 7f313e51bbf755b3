"""Refuses edits that would take away what has been booked."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from sqlmodel import Session

from allot_protocol.base.problems import ProblemError
from allot_store.budget_edits import (
    END_THEM_FIRST,
    Budgets,
    FutureEdit,
    check_bookings_still_fit,
    load_bounds,
    load_budgets,
    load_claims,
)
from allot_store.repositories import load_settings


def check_booked_leaves_remain(
    session: Session, old: Budgets, new: Budgets, moves: Mapping[str, str], now: int
) -> None:
    """Refuses to archive or split a leaf that has a booking or a service, or to move a service's jobs."""
    for claim in load_claims(session, now):
        if not new.tree.is_leaf(claim.budget):
            fate = "be archived" if new.tree.budgets[claim.budget].archived else "be given children"
        elif claim.until is None and moves.get(claim.budget, claim.budget) != claim.budget:
            fate = "hand its jobs to another leaf"
        else:
            continue
        cause = f"{old.tree.path(claim.budget)} cannot {fate} while it has {claim.name}."
        raise ProblemError(409, cause, f"{END_THEM_FIRST}.")


def check_bookings_fit(session: Session, old: Budgets, edit: FutureEdit, now: int) -> None:
    """Refuses an edit after which a booking or a service would no longer fit its budget."""
    if claims := load_claims(session, now):
        settings = load_settings(session)
        before, after = (load_bounds(session, settings, old, now, proposed) for proposed in ([], [edit]))
        check_bookings_still_fit(claims, before, after)


@contextmanager
def rechecking_bookings(session: Session, now: int) -> Iterator[None]:
    """Wraps a change to a dated edit, and raises if a booking no longer fits after it. That rolls the change back."""
    if not (claims := load_claims(session, now)):
        yield
        return
    settings = load_settings(session)
    before = load_bounds(session, settings, load_budgets(session), now)
    yield
    check_bookings_still_fit(claims, before, load_bounds(session, settings, load_budgets(session), now))
