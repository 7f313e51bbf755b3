"""How attempts are told to stop, and how they and their replicas end."""

from __future__ import annotations

from enum import StrEnum
from typing import NamedTuple


class Outcome(StrEnum):
    """How an attempt has ended."""

    FINISHED = "finished"
    FAILED = "failed"
    PREEMPTED = "preempted"
    DRAINED = "drained"
    REQUEUED = "requeued"
    CANCELLED = "cancelled"
    LOST = "lost"
    TIMED_OUT = "timed_out"
    PARKED = "parked"


class Cause(StrEnum):
    """Why the scheduler has told an attempt to stop."""

    PREEMPTED = "preempted"
    DRAINED = "drained"
    CANCELLED = "cancelled"
    REQUEUED = "requeued"
    TIMED_OUT = "timed_out"
    """Its job has used up its timeout, over all its attempts."""
    TIME_LIMIT = "time_limit"
    REPLICA_FAILED = "replica_failed"
    REPLICA_LOST = "replica_lost"
    LEADER_FINISHED = "leader_finished"
    SLOW_LAUNCH = "slow_launch"
    FILLED_DISK = "filled_disk"
    PARKED = "parked"


class EndingKind(StrEnum):
    """The ways in which one replica can end."""

    EXITED = "exited"
    """It exited by itself, before any signal from its supervisor."""
    STOPPED = "stopped"
    NOT_LAUNCHED = "not_launched"
    """It could not be launched through the job's own fault, so it would fail on any node."""
    NODE_FAULT = "node_fault"
    """It could not be launched through the node's fault, so any other job would fail there too."""
    LOST = "lost"
    HURT = "hurt"
    """It failed while it ran, because of a fault of its node."""


class Ending(NamedTuple):
    """The report of how and when one replica ended."""

    kind: EndingKind
    at: int
    exit_code: int | None = None
    detail: str = ""
    stuck: bool = False
    """Some of its processes survived SIGKILL."""
    log_size: int = 0
    hands_over: bool = False
    """It left a checkpoint or outputs, which its node goes on to upload."""
    peak_memory: int | None = None
    signal: int | None = None
    """The signal that killed its first process. The exit code is then 128 more, as in a shell."""
    out_of_memory: bool = False
    """One of its processes was killed at its limit on memory."""

    @property
    def is_failure(self) -> bool:
        return self.kind is EndingKind.NOT_LAUNCHED or (self.kind is EndingKind.EXITED and self.exit_code != 0)


class Preemptor(NamedTuple):
    """The job for which an attempt was stopped. If it was stopped for a booking, the id and the owner are empty."""

    job_id: str
    budget: str | None
    owner: str
    min_runtime: int


class Stop(NamedTuple):
    """The scheduler's decision to stop an attempt, with the sentence that its owner is shown."""

    cause: Cause
    at: int
    reason: str
    displacer: Preemptor | None = None
