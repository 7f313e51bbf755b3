"""Bookings and services as stretches of time, for the schedule."""

from collections.abc import Iterator
from typing import NamedTuple

from sqlmodel import Session, col, or_, select

from allot_api.console.parts.charts import TimeAxis, runs_of
from allot_core.model.booked_slots import BookingState
from allot_store.tables import BookingRow, BookingStatusRow


class Place(NamedTuple):
    node: str
    since: int
    first: int | None
    """None until it holds its GPUs."""
    gpus: int


class Booked(NamedTuple):
    title: str
    budget: str
    gpus: int
    since: int
    until: int | None
    places: list[Place]
    """Known only from when the scheduler picks its nodes until it ends."""


def booked_in(session: Session, cluster: str, axis: TimeAxis) -> list[Booked]:
    """Without those that were cancelled, since it is not stored when."""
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
