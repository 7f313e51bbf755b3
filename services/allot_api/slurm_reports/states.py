"""Gives the state and the reason that Slurm has, or comes nearest with, for what a job or an attempt is doing."""

from typing import Any

from allot_core.api.model import EndingKind, JobState, Outcome

_LAUNCH_FAILURE = 53
"""What Slurm shows in the place of a signal for a job whose script could not be started."""
_OUT_OF_MEMORY = 125

_REASONS: dict[str | None, str] = {
    "protected": "Resources",
    "coming_free": "Resources",
    "no_idle_gpus": "Resources",
    "standing": "Priority",
    "reserved": "Priority",
    "cap": "AssocGrpGRES",
    "maintenance": "ReqNodeNotAvail, Reserved for maintenance",
    "nodes_down": "ReqNodeNotAvail",
    "too_large": "PartitionNodeLimit",
    "dependency": "Dependency",
    "group_limit": "JobArrayTaskLimit",
    "retry": "BeginTime",
    "not_before": "BeginTime",
    "flexible": "BeginTime",
    "residency": "BadConstraints",
    "parked": "JobHeldUser",
    "set_aside": "SystemFailure",
}
_OUTCOMES: dict[str | None, str] = {
    None: "RUNNING",
    Outcome.FINISHED: "COMPLETED",
    Outcome.FAILED: "FAILED",
    Outcome.CANCELLED: "CANCELLED",
    Outcome.TIMED_OUT: "TIMEOUT",
    Outcome.PREEMPTED: "PREEMPTED",
    Outcome.DRAINED: "PREEMPTED",
    Outcome.LOST: "NODE_FAIL",
}
_FAILURES = {"TIMEOUT": "TimeLimit", "NODE_FAIL": "NodeDown", "OUT_OF_MEMORY": "OutOfMemory"}


def waiting_reason(reason: str | None, held_by: str | None, owner: str) -> str:
    """Returns Slurm's nearest reason for one of those in `allot why`."""
    if held_by:
        return "JobHeldUser" if held_by == owner else "JobHeldAdmin"
    return _REASONS.get(reason, "None")


def how_it_went(outcome: str | None, exit_code: int | None, endings: list[dict[str, Any]]) -> tuple[str, int, int]:
    """Returns an attempt's state, its exit code, and the signal that killed it. One of the last two is 0."""
    state = _OUTCOMES.get(outcome, "REQUEUED")
    if state == "FAILED" and any(ending.get("out_of_memory") for ending in endings):
        return "OUT_OF_MEMORY", 0, _OUT_OF_MEMORY
    if state == "FAILED" and any(ending["kind"] == EndingKind.NOT_LAUNCHED for ending in endings):
        return state, 0, _LAUNCH_FAILURE
    signal = exit_code and next((each.get("signal") for each in endings if each["exit_code"] == exit_code), None)
    return (state, 0, signal) if signal else (state, exit_code or int(state == "FAILED"), 0)


def final_state(state: str, last_run: str | None, signal: int) -> tuple[str, str]:
    """Returns the state and the reason of a job that has ended, and was not cancelled, from those of its last run."""
    if state != JobState.FAILED:
        return "COMPLETED" if state == JobState.SUCCEEDED else "PREEMPTED", "None"
    # A job fails after a stop that it would have survived only if its `timeout` is used up.
    shown = "TIMEOUT" if last_run in ("PREEMPTED", "REQUEUED") else last_run or "FAILED"
    # Slurm gives that reason for any script that a signal has killed.
    return shown, _FAILURES.get(shown, "JobLaunchFailure" if signal else "NonZeroExitCode")
