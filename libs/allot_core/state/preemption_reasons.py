"""The rights by which one job stops another."""

import math
from collections.abc import Callable
from enum import IntEnum, auto
from typing import NamedTuple

from allot_core.model.jobs import Attempt, Job
from allot_core.state.gpu_map import GpuMap


class PreemptionRule(IntEnum):
    OVER_FREE = auto()
    FREE_TURN = auto()
    STANDING = auto()
    SHARE = auto()
    PRIORITY = auto()
    TEAMMATE_USE = auto()
    TEAMMATE_SHARE = auto()
    DEBUG = auto()
    PROMISE = auto()
    LARGER_AND_AHEAD = auto()
    OWN_TURN = auto()
    STARVED = auto()


class PromiseScope(IntEnum):
    """How far a promise reaches. Each is tried only when those before it find too few GPUs."""

    BY_RANK = auto()
    FIRST_RUN = auto()
    STARVED = auto()


class PreemptionReason(NamedTuple):
    """A right to stop attempts, with the figures that gave it."""

    rule: PreemptionRule
    ours: float = 0
    theirs: float = 0
    sides: tuple[str, str] = ("", "")
    spare: float = math.inf
    """GPUs that may be taken on this ground, all victims together."""
    headroom: float = math.inf
    """The largest job that has this ground."""
    notice: int = 0
    """Such a ground is good only for a promise, this far ahead or the attempt's `min_runtime` if that is less."""

    def covers(self, job: Job, other: Job) -> bool:
        return job.size <= self.headroom and other.size <= self.spare

    def release_of(self, attempt: Attempt, now: int) -> int:
        """The earliest time that can be promised for the attempt's GPUs."""
        return attempt.release_at(now + min(self.notice, attempt.job.min_runtime) if self.notice else now)


class Candidates(NamedTuple):
    reason_for: Callable[[Attempt], PreemptionReason | None]
    gpus: GpuMap
    """No less than what the attempts with a ground hold."""


GpusBySizeLimit = tuple[tuple[float, GpuMap], ...]
"""GPUs that only a job up to some size has a ground for."""


def gpus_for_size(size: int, if_small: GpusBySizeLimit) -> GpuMap:
    return sum(gpus for headroom, gpus in if_small if size <= headroom)
