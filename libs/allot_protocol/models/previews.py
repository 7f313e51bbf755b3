"""What an edit of the budgets would do, according to the simulator."""

from datetime import datetime

from allot_protocol.base.fields import Answer


class Course(Answer):
    """How one leaf fares in a replay."""

    gpu_hours: float
    median_wait_seconds: float
    p90_wait_seconds: float
    """Until a job first starts, or leaves the queue."""
    mean_delay_seconds: float
    """All the time that a job spent not running, after being stopped too."""


class LeafEffect(Answer):
    path: str
    without_edit: Course
    with_edit: Course


class StopEffect(Answer):
    """A job that runs now, and that the edit would stop sooner."""

    job_id: str
    name: str | None
    owner: str
    budget: str | None
    gpus: int
    at: datetime
    without_edit: datetime | None
    """Null if it would not be stopped as far as the preview looks."""
    reason: str


class Effects(Answer):
    since: datetime
    until: datetime
    jobs: int
    """How many were replayed."""
    leaves: list[LeafEffect]
    """From the greatest gain to the greatest loss."""
    stops: list[StopEffect]
    assumptions: list[str]


class Preview(Answer):
    id: str
    state: str
    """pending, running, ready or failed."""
    progress: float
    """From 0 to 1."""
    requested_at: datetime
    differences: list[str]
    message: str | None
    effects: Effects | None
