"""Refuses an edit of the budgets or the settings that would undercut a booking or a service which has not ended."""

from collections.abc import Sequence

from sqlalchemy import ColumnElement
from sqlmodel import Session, col, select

from allot_core.api.admission import BookingLimits, BookingRequest, violation_from_edit
from allot_protocol.base.problems import ProblemError
from allot_protocol.settings.site import SiteSettings
from allot_store.budget_edits.future import FutureEdit, load_future
from allot_store.budget_edits.tree import Budgets
from allot_store.repositories.nodes import joined_gpus
from allot_store.tables.api import BookingRow
from allot_store.tables.scheduler import BookingStatusRow

END_THEM_FIRST = "End what is in the way first, with `allot bookings cancel ID` or `allot service stop ID`"


def is_live_booking(now: int) -> ColumnElement[bool]:
    """Selects the bookings that have not ended, whether or not the scheduler has heard of their start or end."""
    status = select(BookingStatusRow.booking_id).where(BookingStatusRow.booking_id == BookingRow.id)
    has_ended = status.where(col(BookingStatusRow.state).in_(["over", "cancelled"])).exists()
    has_time = col(BookingRow.until).is_(None) | (col(BookingRow.until) > now)
    return col(BookingRow.cancelled_by).is_(None) & has_time & ~has_ended


def load_claims(session: Session, now: int) -> list[BookingRequest]:
    return [
        BookingRequest(name_of(row), row.budget_id, row.cluster, row.gpus, row.since, row.until)
        for row in session.exec(select(BookingRow).where(is_live_booking(now)).order_by(col(BookingRow.id)))
    ]


def name_of(row: BookingRow) -> str:
    return f"{'booking' if row.group_id is None else 'service'} {row.id}"


def load_bounds(
    session: Session, settings: SiteSettings, budgets: Budgets, now: int, proposed: Sequence[FutureEdit] = ()
) -> BookingLimits:
    geography = settings.geography()
    return BookingLimits(load_future(session, budgets, geography, now, proposed), geography, joined_gpus(session))


def check_bookings_still_fit(claims: Sequence[BookingRequest], before: BookingLimits, after: BookingLimits) -> None:
    if obstacle := violation_from_edit(claims, before, after):
        remedy = f"{END_THEM_FIRST}, or leave room for it."
        raise ProblemError(409, f"That would undercut what is booked. {obstacle.cause}", remedy)


def check_settings_keep_bookings(
    session: Session, old: SiteSettings, new: SiteSettings, budgets: Budgets, now: int
) -> None:
    for region in set(old.region_names).difference(new.region_names):
        for path in (path for path, key in budgets.by_path.items() if region in budgets.tree.budgets[key].regions):
            cause = f"Region {region} is left out, but budget {path} names it."
            raise ProblemError(409, cause, "Keep it, or change that budget's regions first.", "regions")
    for claim in (claims := load_claims(session, now)):
        if claim.cluster not in new.cluster_names:
            cause = f"Cluster {claim.cluster} is left out, but {claim.name} is there."
            raise ProblemError(409, cause, f"{END_THEM_FIRST}.", "clusters")
    if claims:
        before = load_bounds(session, old, budgets, now)
        check_bookings_still_fit(claims, before, before._replace(geography=new.geography()))
