"""GPUs that are booked for a leaf, and the nodes on which they are held."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import StrEnum

from allot_core.base.resources import Shape
from allot_core.model.jobs import Job, Promise


class BookingState(StrEnum):
    PENDING = "pending"
    ACTIVE = "active"
    SHORT = "short"
    """Its time has come, and it holds fewer GPUs than it should."""
    OVER = "over"
    CANCELLED = "cancelled"


LIVE_BOOKING_STATES = (BookingState.PENDING, BookingState.ACTIVE, BookingState.SHORT)


@dataclass(eq=False, slots=True)
class Booking:
    id: str
    budget: str
    cluster: str
    gpus: int
    since: int
    until: int | None
    group: str = ""
    """A service's jobs, for which alone its GPUs are held."""
    replicas: int = 0
    warm_up: int = 0

    state: BookingState = BookingState.PENDING
    message: str = ""
    slots: list[BookedSlot] = field(default_factory=list)

    @property
    def held_gpus(self) -> int:
        return sum(len(slot.gpus) for slot in self.slots)

    @property
    def unplaced_gpus(self) -> int:
        """That it neither holds nor has a claim on."""
        return self.gpus - sum(slot.shape.gpus for slot in self.slots)


@dataclass(eq=False, slots=True)
class BookedSlot:
    """A booking's part of one node.

    Until it holds its GPUs, its `claim` stands among the node's promises, so nothing is granted that would be in its
    way. From then on they are missing from the node's capacity, so no other job can count on them.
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
