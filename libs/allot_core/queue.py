"""The queue, as lines of interchangeable jobs. A pass looks only at the head of each line."""

from __future__ import annotations

import bisect
from dataclasses import dataclass, field
from enum import StrEnum
from operator import attrgetter
from typing import NamedTuple

from allot_core.jobs import Job
from allot_core.policy import Policy
from allot_core.resources import Shape

_age = attrgetter("age")


class LineKey(NamedTuple):
    budget: str | None
    owner: str
    priority: int
    shape: Shape
    clusters: tuple[str, ...]
    min_runtime: int
    grace: int
    debug: bool


def is_small_and_short(job: Job, policy: Policy) -> bool:
    return not job.free and job.size <= policy.debug_gpus and job.min_runtime <= policy.debug_min_runtime


def line_key(job: Job, policy: Policy) -> LineKey:
    debug = is_small_and_short(job, policy) and not job.attempts and not job.in_sweep
    return LineKey(job.budget, job.owner, job.priority, job.shape, job.clusters, job.min_runtime, job.grace, debug)


class WaitReason(StrEnum):
    TOO_LARGE = "too_large"
    NODES_DOWN = "nodes_down"
    CAP = "cap"
    RESERVED = "reserved"
    PROTECTED = "protected"
    STANDING = "standing"
    NO_IDLE_GPUS = "no_idle_gpus"


class Wait(NamedTuple):
    """Why the head of a line did not start, with the figures that the decision used. Counts are GPUs."""

    reason: WaitReason
    idle: int = 0
    stoppable: int = 0
    protected: int = 0
    """Held by attempts that it outranks, but may not stop yet."""
    in_service: int = 0
    standing: float = 0
    capped: str = ""
    cap: int = 0
    claimed: int = 0


@dataclass(eq=False, slots=True)
class Line:
    key: LineKey
    jobs: list[Job] = field(default_factory=list)
    waits: dict[str, Wait] = field(default_factory=dict)
    """By cluster."""

    def competes_in(self, cluster: str) -> bool:
        """Whether all that it lacked there, when it was last tried, was GPUs that others hold."""
        wait = self.waits.get(cluster)
        return wait is not None and wait.reason in (
            WaitReason.RESERVED,
            WaitReason.PROTECTED,
            WaitReason.STANDING,
        )

    def add(self, job: Job) -> None:
        bisect.insort(self.jobs, job, key=_age)

    def remove(self, job: Job) -> None:
        del self.jobs[bisect.bisect_left(self.jobs, job.age, key=_age)]
