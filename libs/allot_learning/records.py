"""Defines what the learner knows of a job when it is submitted, and what it knows once the job has ended."""

import math
from enum import StrEnum
from typing import NamedTuple

from allot_core.api.units import SECOND

MEBIBYTE = 2**20


class Target(StrEnum):
    """A target is a quantity that is forecast."""

    RUN_TIME = "run_time"
    PEAK_MEMORY = "peak_memory"
    EARLY_FAILURE = "early_failure"


class JobTraits(NamedTuple):
    """Holds what is known of a job at its submission. Jobs that are equal in this share one forecast."""

    owner: str
    budget: str
    gpus: int
    replicas: int
    program: str = ""
    """This names the script or program, which stays the same from run to run whatever the arguments."""
    task: str = ""
    """This identifies the job's sweep, or else its whole command."""
    min_runtime: int = 0
    timeout: int = 0
    estimate: int = 0
    """This is the run time that the job's owner expects."""
    memory: int = 0


class EndedJob(NamedTuple):
    """Describes a job that has ended. A value that was not measured is None."""

    traits: JobTraits
    submitted_at: int
    ended_at: int
    run_time: int | None
    peak_memory: int | None = None
    failed_early: bool | None = None

    def value(self, target: Target) -> float | None:
        """Returns the label to learn.

        Amounts are logarithms, since they span many powers of ten and are wrong by a factor.
        """
        if target is Target.EARLY_FAILURE:
            return None if self.failed_early is None else float(self.failed_early)
        amount, least = (self.run_time, SECOND) if target is Target.RUN_TIME else (self.peak_memory, MEBIBYTE)
        return None if amount is None else math.log(max(amount, least))
