"""A job as the API shows it, with its attempts, its files and its use of GPUs."""

from dataclasses import field
from datetime import datetime

from allot_protocol.base.units import Duration
from allot_protocol.views.base import View
from allot_protocol.views.job_fields import ShownFields


class Placement(View):
    """The node and the GPUs that one replica was given."""

    node: str
    gpus: list[int]


class Attempt(View):
    """One run of a job. A job that is preempted or retried has several."""

    number: int
    cluster: str
    placement: list[Placement]
    """For each replica."""
    started_at: datetime
    """When it was given its GPUs. It is charged from here to `ended_at`."""
    running_at: datetime | None
    protected_until: datetime | None
    """Null for a free job, and until all replicas run."""
    ended_at: datetime | None
    outcome: str | None
    """finished, failed, preempted, drained, cancelled, lost, timed_out or parked; null while it lasts."""
    exit_code: int | None
    charged_gpus: float
    """Its dominant resource, in GPUs. 0 for a free job."""
    start_reason: str
    stop_reason: str | None
    """Why it was told to stop, or how it ended."""
    notices: list[str] = field(default_factory=list)
    """What its owner should know of how it began, such as that it had no checkpoint."""


class Waiting(View):
    """Why a queued job has not started, and any time by which it is promised to."""

    reason: str
    """new, held, dependency, group_limit, retry, parked, protected, coming_free, standing, reserved, cap,
    no_idle_gpus, maintenance, nodes_down, too_large, not_before, flexible, residency or service."""
    message: str
    start_by: datetime | None = None


class Job(ShownFields, View):
    """A job. Its command, folder, variables and notifications are shown only to its owner and to admins."""

    id: str
    owner: str
    state: str
    """queued, starting, running, stopping, succeeded, failed, cancelled or preempted."""
    exit_code: int | None
    message: str | None
    """The last thing that happened to it."""
    waiting: Waiting | None
    held: bool
    command: list[str] | None  # type: ignore[assignment]
    env: dict[str, str] | None  # type: ignore[assignment]
    inherits_env: bool = False
    """It also gets the variables of the shell that it was submitted in, which are never shown."""
    min_runtime: Duration
    grace: Duration
    clusters_derived: bool = False
    """The job named no clusters, so they follow from its other fields and the site."""
    service: bool = False
    """The job is a replica of a service, or stands by to be one."""
    submitted_at: datetime
    ended_at: datetime | None
    attempts: list[Attempt]
    group: str | None = None
    member: int | None = None
    """Its place in the group, from 0."""
    replaced_by: str | None = None
    """The job that tries it again."""
    itinerary: str | None = None
    """Why it goes to this cluster and at this hour, where there was a choice."""
    warning: str | None = None
    """Why it cannot meet its deadline."""

    @property
    def ended(self) -> bool:
        return self.ended_at is not None

    @property
    def last_attempt(self) -> int:
        """Its number, or 0. Numbers count up from 1, and skip some when the site is restored from a backup."""
        return self.attempts[-1].number if self.attempts else 0

    @property
    def size(self) -> str:
        """`8`, `4x8` or `2..4x8`. An elastic gang that runs shows what it has."""
        replicas = f"{self.min_replicas}..{self.replicas}" if self.min_replicas else str(self.replicas)
        if self.attempts and not self.waiting:
            replicas = str(len(self.attempts[-1].placement))
        return f"{f'{replicas}x' if self.replicas > 1 else ''}{self.mig or self.gpus}"


class DryRun(View):
    """What the scheduler would do with a job, were it submitted now."""

    starts_now: bool
    budget: str | None
    placement: list[Placement]
    stops: list[str]
    """The ids of the jobs that it would stop at once."""
    waiting: Waiting | None
    charged_gpus: float = 0
    """The GPU-hours that each hour of it would cost."""
    protected_gpu_hours: float = 0
    """What its `min_runtime` would cost."""
    sooner: list[str] = field(default_factory=list)
    """Each completes "It would start now ..."."""
    itinerary: str | None = None
    warning: str | None = None


class GpuSample(View):
    """How busy one replica's GPUs were during one period."""

    since: datetime
    until: datetime
    utilisation: float | None
    """In per cent, over its GPUs that gave a figure."""
    memory: int | None
    """Bytes, on its fullest GPU."""


class GpuUse(View):
    """How busy the GPUs of one replica of one attempt have been."""

    attempt: int
    replica: int
    samples: list[GpuSample]
    idle_since: datetime | None


class Notification(View):
    """A message about a job to a mail address or a webhook, and whether it arrived."""

    id: str
    event: str
    destination: str
    text: str
    state: str
    """pending, sent, failed or dropped."""
    tries: int
    trouble: str | None


class Files(View):
    """The newest whole copy of a job's outputs or checkpoint."""

    attempt: int | None
    """Null if there is none."""
    replicas: list[int]
    """Each has a part. Unpack them in order."""
    size: int
    copy_number: int | None = None
    """Set if it was copied while a gang ran. Ask for its parts with this."""
    complete: bool
    """No more is on its way from an attempt that has ended."""
    is_arriving: bool = False
    """Outputs are known to be on their way."""
    message: str | None
    """What was not stored, and why."""


class SnapshotState(View):
    """Whether the site already has a snapshot, which then needs no upload."""

    stored: bool


class Retried(View):
    """The new job that a retry made, and the dependent jobs that it brought back."""

    job: Job
    revived: dict[str, str]
    """The jobs that were cancelled for want of its success, each with the one that now waits in its place."""


WAITS = {
    "new": "has just arrived",
    "held": "is held",
    "set_aside": "is set aside, since the scheduler fails on it",
    "unexplained": "waits its turn",
    "coming_free": "its GPUs are coming free",
    "protected": "waits for protections to end",
    "standing": "does not outrank what runs",
    "reserved": "the idle GPUs are promised",
    "cap": "its budget is at its cap",
    "no_idle_gpus": "waits for idle GPUs",
    "maintenance": "waits out maintenance",
    "nodes_down": "waits for nodes to return",
    "too_large": "waits for nodes to join",
    "dependency": "waits for other jobs",
    "group_limit": "waits its turn in its group",
    "retry": "pauses before a retry",
    "parked": "is parked",
    "not_before": "waits for its time",
    "flexible": "waits for better hours",
    "residency": "may run in none of its clusters",
    "service": "stands by for its service",
}
"""Each reason for waiting, in a few words for a list."""
