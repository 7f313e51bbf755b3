"""What the core returns from each call: its decisions, and everything that has changed since the last call."""

from dataclasses import dataclass, field
from typing import NamedTuple

from allot_core.base.usage import Charge, Span
from allot_core.model.booked_slots import Booking
from allot_core.model.groups import Barrier
from allot_core.model.health_records import NodeEvent, Rollout
from allot_core.model.job_changes import Extension
from allot_core.model.job_states import JobState
from allot_core.model.jobs import Attempt, Job, Promise
from allot_core.state.queue import LineKey


class Withdrawal(NamedTuple):
    """A promise that was taken back, and why."""

    promise: Promise
    reason: str


@dataclass(slots=True)
class Changes:
    """The records that a store has to write. The dicts serve as ordered sets."""

    jobs: dict[Job, None] = field(default_factory=dict)
    attempts: dict[Attempt, None] = field(default_factory=dict)
    charges: dict[Charge, None] = field(default_factory=dict)
    entitlements: dict[Span, None] = field(default_factory=dict)
    demands: dict[Span, None] = field(default_factory=dict)
    corrections: list[Span] = field(default_factory=list)
    """Amounts to add to the demand that was recorded for past times."""
    backdated: list[int] = field(default_factory=list)
    """The past times from which entitlement was recorded anew."""
    nodes: dict[str, None] = field(default_factory=dict)
    lines: dict[LineKey, None] = field(default_factory=dict)
    rollouts: dict[Rollout, None] = field(default_factory=dict)
    bookings: dict[Booking, None] = field(default_factory=dict)
    barriers: dict[str, Barrier] = field(default_factory=dict)
    events: list[NodeEvent] = field(default_factory=list)
    extensions: list[Extension] = field(default_factory=list)
    """The requests for longer protection that were granted or refused."""

    def __bool__(self) -> bool:
        return any(getattr(self, name) for name in self.__slots__)

    def add(self, later: "Changes") -> None:
        """Merges in the changes of a later plan."""
        for name in self.__slots__:
            if isinstance(ours := getattr(self, name), list):
                ours.extend(getattr(later, name))
            else:
                ours.update(getattr(later, name))


@dataclass(slots=True)
class Plan:
    """The decisions of one call of `schedule`, and the changes that must be stored with them."""

    starts: list[Attempt] = field(default_factory=list)
    stops: list[Attempt] = field(default_factory=list)
    promises: list[Promise] = field(default_factory=list)
    """The promises that were made, moved earlier, or made firm."""
    withdrawals: list[Withdrawal] = field(default_factory=list)
    ended: list[Attempt] = field(default_factory=list)
    results: dict[str, JobState] = field(default_factory=dict)
    """The final states of the jobs and groups that ended, by id."""
    changes: Changes = field(default_factory=Changes)
    wake_at: int | None = None
    """The time at which `schedule` must be called again, if nothing happens before."""

    @property
    def decisions(self) -> int:
        """The number of decisions so far. A pass compares it to see whether anything has happened."""
        return len(self.starts) + len(self.stops) + len(self.promises) + len(self.withdrawals)
