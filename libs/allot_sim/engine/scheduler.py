"""What the simulated world needs of a scheduler."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from allot_core.model.jobs import Outcome
from allot_sim.scenario.model import Booked, Maintenance, Request, SimulatedJob

Placement = list[tuple[str, tuple[int, ...]]]
"""A node and its GPUs, for each replica."""


class Promised(NamedTuple):
    job: str
    made_at: int
    start_by: int
    nodes: tuple[str, ...]


@dataclass
class Decisions:
    starts: list[tuple[str, Placement]] = field(default_factory=list)
    stops: list[tuple[str, Outcome]] = field(default_factory=list)
    promises: list[Promised] = field(default_factory=list)
    wake_at: int | None = None


class Scheduler(Protocol):
    def submit(self, job: Request) -> None: ...

    def cancel(self, job_id: str, now: int) -> None:
        """The job may have ended. If it runs, the next decisions stop it."""

    def released(self, job_id: str, now: int, *, finished: bool) -> None:
        """An attempt's GPUs are free. One that did not finish had been stopped."""

    def drain(self, node: str, now: int, *, wait: bool) -> None:
        """With `wait`, its jobs are left to finish."""

    def resume(self, node: str) -> None: ...

    def plan_for(self, windows: Sequence[Maintenance]) -> bool:
        """False if it knows nothing of windows, and has to be told to drain in time."""

    def book(self, booked: Booked) -> list[SimulatedJob]:
        """Returns the jobs that are to be submitted for it."""

    def decide(self, now: int) -> Decisions: ...
