"""Defines the interface between the simulation and a scheduler."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from allot_core.api.model import Outcome
from allot_sim.scenario.model import JobRequest, Maintenance, SimulatedBooking, SimulatedJob

Placement = list[tuple[str, tuple[int, ...]]]
"""A placement lists a node and its GPU numbers for each replica."""


class Promised(NamedTuple):
    """Records a start time that a scheduler promised to a job."""

    job: str
    made_at: int
    start_by: int
    nodes: tuple[str, ...]


@dataclass
class Decisions:
    """Holds what a scheduler decided in one pass, and when it wants to run again."""

    starts: list[tuple[str, Placement]] = field(default_factory=list)
    stops: list[tuple[str, Outcome]] = field(default_factory=list)
    promises: list[Promised] = field(default_factory=list)
    wake_at: int | None = None


class Scheduler(Protocol):
    """Allot's policy and each baseline implement this. All times count from the scenario's start."""

    def submit(self, job: JobRequest) -> None: ...

    def cancel(self, job_id: str, now: int) -> None:
        """Cancels a job, which may have ended already. If it runs, the next decisions stop it."""

    def released(self, job_id: str, now: int, *, finished: bool) -> None:
        """Reports that an attempt's GPUs are free. An attempt that has not `finished` was stopped."""

    def drain(self, node: str, now: int, *, wait: bool) -> None:
        """Starts no more work on the node. With `wait`, its running jobs are left to finish."""

    def resume(self, node: str) -> None: ...

    def plan_for(self, windows: Sequence[Maintenance]) -> bool:
        """Announces maintenance windows. A scheduler that returns False has to be told to drain in time."""

    def book(self, booked: SimulatedBooking) -> list[SimulatedJob]:
        """Adds a booking or a service, and returns the jobs that are to be submitted for it."""

    def decide(self, now: int) -> Decisions: ...
