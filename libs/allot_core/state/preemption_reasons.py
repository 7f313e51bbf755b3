"""The reasons for which one job may preempt another, with the figures that explanations quote."""

import math
from collections.abc import Callable
from enum import IntEnum, auto
from typing import NamedTuple

from allot_core.model.jobs import Attempt, Job
from allot_core.state.gpu_map import GpuMap


class PreemptionRule(IntEnum):
    """The rule of the policy that lets one job take another's GPUs."""

    OVER_FREE = auto()
    """A charged job outranks every free job."""
    FREE_TURN = auto()
    """The other free job's turn is over, and its owner holds more free GPUs."""
    STANDING = auto()
    """The job's budget has used clearly less of its entitlement."""
    SHARE = auto()
    """The standings are level, but the job's budget holds far less than its share and the other more."""
    PRIORITY = auto()
    """The job has the higher priority in the same leaf."""
    TEAMMATE_USE = auto()
    """The job's owner has used clearly less than the other person in the same leaf."""
    TEAMMATE_SHARE = auto()
    """The two people have used about the same, but the job's owner holds fewer GPUs."""
    DEBUG = auto()
    """A debug job may stop small unprotected attempts."""
    PROMISE = auto()
    """The job was promised these GPUs."""
    LARGER_AND_AHEAD = auto()
    """A large job may be promised the GPUs of smaller ones whose budgets stand no better."""
    OWN_TURN = auto()
    """The other job of the same leaf overtook this one, or this is a gang whose turn it is."""
    STARVED = auto()
    """The job has waited for so long that it may be promised any other leaf's GPUs."""


class PromiseScope(IntEnum):
    """Whose GPUs a promise may take. Each scope is tried only when those before it find too few."""

    BY_RANK = auto()
    FIRST_RUN = auto()
    STARVED = auto()


class PreemptionReason(NamedTuple):
    """A rule that lets a job preempt some attempts, with the figures that were compared."""

    rule: PreemptionRule
    ours: float = 0
    theirs: float = 0
    sides: tuple[str, str] = ("", "")
    """The two budgets or people whose figures are `ours` and `theirs`."""
    spare: float = math.inf
    """The most GPUs that may be taken for this reason, from all victims together."""
    headroom: float = math.inf
    """The size of the largest job that this reason holds for."""
    notice: int = 0
    """If set, the reason is good only for a promise that is this far ahead, or the victim's `min_runtime` if less."""

    def covers(self, job: Job, other: Job) -> bool:
        """Says whether both jobs are small enough for this reason to apply."""
        return job.size <= self.headroom and other.size <= self.spare

    def release_of(self, attempt: Attempt, now: int) -> int:
        """Returns the earliest time that can be promised for the attempt's GPUs."""
        return attempt.release_at(now + min(self.notice, attempt.job.min_runtime) if self.notice else now)


class Candidates(NamedTuple):
    """The attempts that a job may preempt, as a function that gives the reason for each, or None."""

    reason_for: Callable[[Attempt], PreemptionReason | None]
    gpus: GpuMap
    """An upper bound on the GPUs that those attempts hold, for the prefilter."""


GpusBySizeLimit = tuple[tuple[float, GpuMap], ...]
"""Maps of GPUs that only small jobs may preempt, each with the size of the largest job that may."""


def gpus_for_size(size: int, if_small: GpusBySizeLimit) -> GpuMap:
    """Adds up the maps that are open to a job of this size."""
    return sum(gpus for headroom, gpus in if_small if size <= headroom)
