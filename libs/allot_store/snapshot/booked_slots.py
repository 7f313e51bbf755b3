"""Converts bookings and their slots between their rows and the core's records."""

from collections.abc import Iterator
from typing import Any

from sqlmodel import Session, col, select

from allot_core.api.model import LIVE_BOOKING_STATES, BookedSlot, Booking, BookingState, Shape
from allot_store.db.database import Values
from allot_store.repositories.groups import group_id
from allot_store.snapshot.set_aside import RecordKind, SetAside
from allot_store.tables.api import BookingRow
from allot_store.tables.scheduler import BookingStatusRow


def as_booking(row: BookingRow) -> Booking:
    service = ("" if row.group_id is None else group_id(row.group_id), row.replicas or 0, row.warm_up)
    return Booking(str(row.id), row.budget_id, row.cluster, row.gpus, row.since, row.until, *service)


def load_bookings(session: Session, aside: SetAside) -> Iterator[tuple[Booking, list[BookedSlot]]]:
    """Yields the bookings that the scheduler has seen and has not ended, each with its slots."""
    live = (
        select(BookingRow, BookingStatusRow)
        .join(BookingStatusRow)
        .where(aside.spares(RecordKind.BOOKING, BookingRow.id))
    )
    for row, status in session.exec(
        live.where(col(BookingStatusRow.state).in_(LIVE_BOOKING_STATES)).order_by(col(BookingRow.id))
    ):
        booking = as_booking(row)
        booking.state, booking.message = BookingState(status.state), status.message
        yield (
            booking,
            [_booked_slot(booking, each) for each in status.stakes if each["node"] not in aside.names(RecordKind.NODE)],
        )


def booking_status(booking: Booking) -> Values:
    slots = [
        {
            "node": slot.node,
            "size": slot.shape.gpus,
            "millicpus": slot.shape.millicpus,
            "memory": slot.shape.memory,
            "due": slot.due,
            "gpus": list(slot.gpus),
        }
        for slot in booking.slots
    ]
    said = {"state": booking.state, "message": booking.message}
    return {"booking_id": int(booking.id), **said, "held_gpus": booking.held_gpus, "stakes": slots}


def _booked_slot(booking: Booking, stored: dict[str, Any]) -> BookedSlot:
    shape = Shape(stored["size"], 1, stored["millicpus"], stored["memory"])
    return BookedSlot(booking, stored["node"], shape, stored["due"], tuple(stored["gpus"]))
