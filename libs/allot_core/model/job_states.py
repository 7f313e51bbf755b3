"""The states that a job passes through, and the gates behind which a queued one may wait."""

from __future__ import annotations

from enum import StrEnum


class JobState(StrEnum):
    """Where a job is in its life, as its owner sees it."""

    QUEUED = "queued"
    STARTING = "starting"
    RUNNING = "running"
    STOPPING = "stopping"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
    PREEMPTED = "preempted"


LIVE_STATES = (JobState.QUEUED, JobState.STARTING, JobState.RUNNING, JobState.STOPPING)


class Gate(StrEnum):
    """Why a queued job is not considered for scheduling yet, like a scheduling gate in Kubernetes."""

    DEPENDENCY = "dependency"
    PARKED = "parked"
    RETRY = "retry"
    GROUP_LIMIT = "group_limit"
    NOT_BEFORE = "not_before"
    FLEXIBLE = "flexible"
    RESIDENCY = "residency"
    SERVICE = "service"
