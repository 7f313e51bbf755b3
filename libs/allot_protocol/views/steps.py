"""The steps of Slurm jobs, each of which one `srun` has started."""

from datetime import datetime

from allot_protocol.views.base import View


class Step(View):
    """One step of a job's attempt."""

    job_id: str
    """The job's id."""
    attempt: int
    """The number of the attempt."""
    number: int
    """Its number in the attempt, from 0."""
    name: str
    """Its name, which is its program's unless it was given another. Others than its owner and admins see `step`."""
    nodes: list[str]
    """The nodes that it runs on."""
    tasks: int
    """The number of its tasks."""
    cpus: int
    """The CPUs that it has on all its nodes."""
    gpus: int
    """The GPUs that it has on all its nodes."""
    time_limit_seconds: int | None
    """Its own time limit."""
    started_at: datetime
    """When it started, by its first node's clock."""
    ended_at: datetime | None
    """When it ended."""
    state: str
    """One of running, completed, failed, cancelled and timeout."""
    exit_code: int
    """The highest exit code of its tasks."""
    signal: int
    """The signal that killed the task which ended worst, or 0."""
