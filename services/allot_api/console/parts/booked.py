"""Reads bookings and services as intervals for the schedule's timeline."""

from collections.abc import Iterator
from typing import NamedTuple

from sqlmodel import Session, col, or_, select

from allot_api.console.parts.charts import TimeAxis, runs_of
from allot_core.api.model import BookingState
from allot_store.tables import BookingRow, BookingStatusRow


class Place(NamedTuple):
    """Describes consecutive GPUs on one node that belong to a booking."""

    node: str
    since: int
    first: int | None
    """This is the number of the first GPU, or None until the booking holds its GPUs."""
    gpus: int


class Booked(NamedTuple):
    """Describes a booking or a service as the timeline draws it."""

    title: str
    budget: str
    gpus: int
    since: int
    until: int | None
    places: list[Place]
    """These are known only from when the scheduler picks the booking's nodes until it ends."""


def booked_in(session: Session, cluster: str, axis: TimeAxis) -> list[Booked]:
    """Returns the cluster's bookings that overlap the axis.

    Cancelled ones are left out, since it is not stored when they were cancelled.
    """
    rows = (
        select(BookingRow, BookingStatusRow)
        .outerjoin(BookingStatusRow)
        .where(BookingRow.cluster == cluster, col(BookingRow.cancelled_by).is_(None), BookingRow.since < axis.end)
        .where(or_(col(BookingRow.until).is_(None), col(BookingRow.until) > axis.start))
    )
    return [
        Booked(
            f"{'Service' if row.group_id else 'Booking'} {row.id}",
            *(row.budget_id, row.gpus, row.since, row.until),
            list(_places(status)) if status else [],
        )
        for row, status in session.exec(rows.order_by(col(BookingRow.since), col(BookingRow.id)))
        if not status or status.state != BookingState.CANCELLED
    ]


def _places(status: BookingStatusRow) -> Iterator[Place]:
    for slot in status.stakes:
        runs: list[tuple[int | None, int]] = [*runs_of(slot["gpus"])] or [(None, slot["size"])]
        yield from (Place(slot["node"], slot["due"], *run) for run in runs)
