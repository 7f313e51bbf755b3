"""One host, and who holds or is promised what on it."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import StrEnum

from allot_core.jobs import Attempt, Promise
from allot_core.resources import NOTHING, Resources, total

ADMIN, STUCK, CANNOT_LAUNCH = "admin", "stuck_process", "cannot_launch"
"""Who may drain a node."""


class NodeState(StrEnum):
    READY = "ready"
    DRAINING = "draining"
    DRAINED = "drained"
    UNREACHABLE = "unreachable"


@dataclass(eq=False, slots=True)
class Node:
    name: str
    cluster: str
    hardware: Resources
    reachable: bool = True
    seen_at: int | None = None
    """Its last report. A node that never reports, as in a simulation, is never missed."""
    drains: dict[str, str] = field(default_factory=dict)
    """Why it takes no work, by who said so."""
    withheld: frozenset[int] = frozenset()
    """GPUs that may still hold processes of attempts that are over."""
    is_handing_over: bool = False
    """It still uploads what an attempt left, so it must not be switched off yet."""

    attempts: dict[Attempt, Resources] = field(default_factory=dict, repr=False)
    promises: dict[Promise, Resources] = field(default_factory=dict, repr=False)

    capacity: Resources = NOTHING
    idle: Resources = NOTHING
    unwanted: Resources = NOTHING
    """What is idle or coming free."""
    revision: int = 0
    """Counts up when any of the above, or an attempt's protection, changes."""

    def recount(self) -> None:
        self.revision += 1
        self.capacity = self.hardware
        if self.withheld:
            out_of_use = self.withheld.intersection(range(self.hardware.gpus)) - self._held_gpus()
            self.capacity = self.hardware._replace(gpus=self.hardware.gpus - len(out_of_use))
        self.idle = self.unwanted = self.capacity.minus(total(self.attempts.values()))
        for attempt, takes in self.attempts.items():
            if attempt.stop:
                self.unwanted = self.unwanted.plus(takes)

    def idle_gpus(self) -> list[int]:
        taken = self._held_gpus() | self.withheld
        return [gpu for gpu in range(self.hardware.gpus) if gpu not in taken]

    def _held_gpus(self) -> set[int]:
        replicas = (replica for attempt in self.attempts for replica in attempt.replicas)
        return {gpu for replica in replicas if replica.node == self.name for gpu in replica.gpus}

    @property
    def in_service(self) -> bool:
        return self.reachable and not self.drains

    @property
    def state(self) -> NodeState:
        if not self.reachable:
            return NodeState.UNREACHABLE
        if not self.drains:
            return NodeState.READY
        return NodeState.DRAINING if self.attempts or self.withheld or self.is_handing_over else NodeState.DRAINED

    def drained_by(self, now: int) -> int | None:
        """When a drain is promised to be done."""
        if not self.drains:
            return None
        return max((attempt.release_at(now) for attempt in self.attempts), default=None)
