"""Bookings, which guarantee GPUs to one budget, and the slots in which they hold those GPUs on each node."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import StrEnum

from allot_core.base.resources import Shape
from allot_core.model.jobs import Job, Promise


class BookingState(StrEnum):
    """Where a booking is in its life, from waiting for its time to having ended."""

    PENDING = "pending"
    ACTIVE = "active"
    SHORT = "short"
    """Its time has come, and it holds fewer GPUs than it should."""
    OVER = "over"
    CANCELLED = "cancelled"


LIVE_BOOKING_STATES = (BookingState.PENDING, BookingState.ACTIVE, BookingState.SHORT)


@dataclass(eq=False, slots=True)
class Booking:
    """A reservation of GPUs in one cluster for one leaf budget, either for a period or for a service."""

    id: str
    budget: str
    cluster: str
    gpus: int
    since: int
    until: int | None
    group: str = ""
    """For a service, the id of the group of its jobs. The GPUs are then held for those jobs alone."""
    replicas: int = 0
    warm_up: int = 0
    """How long a service's new replica must have run before the one that it replaces is stopped."""

    state: BookingState = BookingState.PENDING
    message: str = ""
    slots: list[BookedSlot] = field(default_factory=list)

    @property
    def held_gpus(self) -> int:
        return sum(len(slot.gpus) for slot in self.slots)

    @property
    def unplaced_gpus(self) -> int:
        """Counts the GPUs for which the booking has not found a node yet."""
        return self.gpus - sum(slot.shape.gpus for slot in self.slots)


@dataclass(eq=False, slots=True)
class BookedSlot:
    """The part of a booking that lies on one node.

    Until the slot holds its GPUs, its `claim` is listed among the node's promises, so that no job is started that would
    be in its way. Once it holds them they leave the node's capacity, so that no other job can count on them.
    """

    booking: Booking
    node: str
    shape: Shape
    due: int
    gpus: tuple[int, ...] = ()
    claim: Promise = field(init=False, repr=False)

    def __post_init__(self) -> None:
        cluster = self.booking.cluster
        stand_in = Job("", "", self.booking.budget, self.shape, (cluster,), 0, 0, 0, 0)
        self.claim = Promise(stand_in, cluster, (self.node,), self.due, 0, "")
