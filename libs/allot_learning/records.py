"""What is known of a job when it is submitted, and what is known once it has ended."""

import math
from enum import StrEnum
from typing import NamedTuple

from allot_core.base.policy import SECOND

MEBIBYTE = 2**20


class Target(StrEnum):
    RUN_TIME = "run_time"
    PEAK_MEMORY = "peak_memory"
    EARLY_FAILURE = "early_failure"


class Asked(NamedTuple):
    """Jobs that are equal in this get one forecast."""

    owner: str
    budget: str
    gpus: int
    replicas: int
    program: str = ""
    """What stays the same from run to run, whatever the arguments."""
    task: str = ""
    """Its sweep, or else its whole command."""
    min_runtime: int = 0
    timeout: int = 0
    estimate: int = 0
    """Its owner's own."""
    memory: int = 0


class Record(NamedTuple):
    """A job that has ended. None is what was not measured."""

    asked: Asked
    submitted_at: int
    ended_at: int
    run_time: int | None
    peak_memory: int | None = None
    failed_early: bool | None = None

    def value(self, target: Target) -> float | None:
        """Amounts are learnt as logarithms: they span many powers of ten, and are wrong by a factor."""
        if target is Target.EARLY_FAILURE:
            return None if self.failed_early is None else float(self.failed_early)
        amount, least = (self.run_time, SECOND) if target is Target.RUN_TIME else (self.peak_memory, MEBIBYTE)
        return None if amount is None else math.log(max(amount, least))
