"""Checks, stores and cancels bookings. Those of services are made and ended by the same steps."""

from collections.abc import Callable, Sequence
from typing import Any

from pydantic import BaseModel
from sqlmodel import Session, select

from allot_api.admission.submission import request_digest
from allot_core.api.admission import BookingRequest, Violation, first_violation, permitted, rules_for
from allot_core.api.model import NO_WISHES, Policy
from allot_core.api.units import duration, listed
from allot_protocol.base.fields import as_id
from allot_protocol.base.problems import ProblemError
from allot_protocol.base.units import from_datetime
from allot_protocol.jobs.bookings import NewBooking
from allot_protocol.settings.site import SiteSettings
from allot_store import journal
from allot_store.budget_edits import Budgets, load_bounds, load_claims
from allot_store.repositories import known_cluster
from allot_store.tables import BookingRow, UserRow

_MOST_FOR_A_LEAF = 100
_REMEDIES = {
    "leaf": ("budget", "A dated edit does that: end before it. `allot budgets dated` lists them."),
    "regions": ("cluster", "Name a cluster in its regions. `allot clusters` lists them."),
    "share": ("gpus", "Take fewer GPUs or another time, end one of the others, or use `allot budgets ask`."),
    "cap": ("gpus", "Take fewer GPUs or another time, end one of the others, or have the cap raised."),
}


def find(session: Session, written: str, *, is_service: bool) -> BookingRow:
    row = session.get(BookingRow, as_id(written))
    kind, command = ("service", "service") if is_service else ("booking", "bookings")
    if row is None or is_service == (row.group_id is None):
        raise ProblemError(404, f"There is no {kind} {written[:40]!r}.", f"`allot {command}` lists them.")
    return row


def check_manages(budgets: Budgets, user: UserRow, leaf: str) -> None:
    if not (user.admin or budgets.manages(user.name, leaf)):
        cause = f"Only a manager of {budgets.tree.path(leaf)}, or an admin, decides on its bookings and services."
        raise ProblemError(403, cause, "Ask one; `allot budgets export` lists them.", "budget")


def once(
    session: Session, user: UserRow, key: str | None, request: BaseModel, make: Callable[[], BookingRow]
) -> BookingRow:
    """Returns what an earlier request with this idempotency key made, or else makes a new booking.

    The site must be locked.
    """
    if not key:
        return make()
    digest = request_digest(request)
    same_key = select(BookingRow).where(BookingRow.author == user.name, BookingRow.idempotency_key == key)
    if (row := session.exec(same_key).first()) is None:
        row = make()
        row.idempotency_key, row.request_digest = key, digest
    elif row.request_digest != digest:
        kind = "booking" if row.group_id is None else "service"
        cause = f"This Idempotency-Key was used for {kind} {row.id}, which is a different request."
        raise ProblemError(422, cause, "Use a new key for each booking and service.", "Idempotency-Key")
    return row


def store_booking(
    session: Session, settings: SiteSettings, budgets: Budgets, user: UserRow, new: NewBooking, now: int
) -> BookingRow:
    """Checks and stores a booking. The site must be locked, so that two requests cannot both take the same GPUs."""
    tree, leaf = budgets.tree, budgets.find(new.budget, "budget")
    check_manages(budgets, user, leaf)
    if not tree.is_leaf(leaf):
        below = [path for path, key in budgets.leaves.items() if leaf in tree.lineage[key]]
        cause = f"{new.budget} has children, and only a leaf has bookings."
        raise ProblemError(422, cause, f"Name one of {listed(below)}.", "budget")
    since, until = max(now, from_datetime(new.since)) if new.since else now, from_datetime(new.until)
    if until <= since:
        cause = "The end is not after the beginning." if since > now else "The end has already passed."
        raise ProblemError(422, cause, "Choose a later one.", "until")
    geography = settings.geography()
    allowed = permitted(geography, rules_for(geography, tree, leaf, NO_WISHES), settings.cluster_names)
    cluster = known_cluster(settings, new.cluster or next(iter(allowed), None), "cluster")
    first_with_room(
        session, settings, budgets, [BookingRequest("this booking", leaf, cluster, new.gpus, since, until)], now
    )
    asked: dict[str, Any] = {"gpus": new.gpus, "since": since, "until": until, "reason": new.reason}
    announce(session, row := BookingRow(author=user.name, budget_id=leaf, cluster=cluster, **asked))
    details = {"budget": tree.path(leaf), "cluster": cluster, **asked}
    journal.audit(session, user.name, "booking.add", f"bookings/{row.id}", **details)
    return row


def first_with_room(
    session: Session, settings: SiteSettings, budgets: Budgets, choices: Sequence[BookingRequest], now: int
) -> BookingRequest:
    """Returns the first of the choices that can be booked, or refuses with what is in the way of the first."""
    claims, bounds = load_claims(session, now), load_bounds(session, settings, budgets, now)
    if sum(each.budget == choices[0].budget for each in claims) >= _MOST_FOR_A_LEAF:
        cause = f"{budgets.tree.path(choices[0].budget)} has {_MOST_FOR_A_LEAF} bookings and services already."
        raise ProblemError(409, cause, "Cancel some, or join several into one.")
    obstacles: list[Violation] = []
    for choice in choices:
        if (obstacle := first_violation(choice, claims, bounds)) is None:
            return choice
        obstacles.append(obstacle)
    field, remedy = _REMEDIES[obstacles[0].kind]
    raise ProblemError(409, obstacles[0].cause, remedy, field)


def announce(session: Session, row: BookingRow) -> None:
    """Stores a booking's row, and tells the scheduler of it through the outbox."""
    session.add(row)
    session.flush()
    journal.post(session, journal.Topic.BOOKING, id=row.id)


def short_notice(policy: Policy, row: BookingRow, now: int) -> str | None:
    """Returns a warning if a booking begins before the protections of running jobs must have ended."""
    if row.since - now >= policy.max_min_runtime:
        return None
    longest = duration(policy.max_min_runtime)
    return f"It may be short of GPUs at first, if running jobs are protected. That lasts for up to {longest}."
