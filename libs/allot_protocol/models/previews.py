"""Defines the preview of a budget edit, which says what the edit would do according to the simulator."""

from datetime import datetime

from allot_protocol.base.fields import Answer


class Course(Answer):
    """How one leaf budget fares in a replay."""

    gpu_hours: float
    """The GPU-hours that it gets."""
    median_wait_seconds: float
    """The median time until a job first starts, or leaves the queue."""
    p90_wait_seconds: float
    """The 90th percentile of that time."""
    mean_delay_seconds: float
    """The mean of all the time that a job spent not running, also after being stopped."""


class LeafEffect(Answer):
    """How one leaf budget fares with and without the edit."""

    path: str
    """The budget's path."""
    without_edit: Course
    """Its figures under the tree as it is."""
    with_edit: Course
    """Its figures under the edited tree."""


class StopEffect(Answer):
    """A job that runs now, and that the edit would stop sooner."""

    job_id: str
    """The job's id."""
    name: str | None
    """The job's name."""
    owner: str
    """The job's owner."""
    budget: str | None
    """The path of its budget."""
    gpus: int
    """The GPUs that it holds."""
    at: datetime
    """When it would be stopped with the edit."""
    without_edit: datetime | None
    """When it would be stopped without the edit, or null if not as far as the preview looks."""
    reason: str
    """Why it would be stopped."""


class Effects(Answer):
    """The results of replaying recent jobs with and without an edit."""

    since: datetime
    """The start of the period that was replayed."""
    until: datetime
    """The end of that period."""
    jobs: int
    """How many jobs were replayed."""
    leaves: list[LeafEffect]
    """The leaf budgets, from the greatest gain to the greatest loss."""
    stops: list[StopEffect]
    """The running jobs that the edit would stop sooner."""
    assumptions: list[str]
    """What the replay had to assume, in words."""


class Preview(Answer):
    """The simulation of a budget edit, which the worker runs in the background."""

    id: str
    """The preview's id."""
    state: str
    """One of pending, running, ready and failed."""
    progress: float
    """How far it has come, from 0 to 1."""
    requested_at: datetime
    """When it was asked for."""
    differences: list[str]
    """What the edit changes, in words."""
    message: str | None
    """Why it failed, if it did."""
    effects: Effects | None
    """The results, once it is ready."""
