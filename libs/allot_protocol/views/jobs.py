"""A job as the API shows it, with its attempts, its files and its use of GPUs."""

from dataclasses import field
from datetime import datetime

from allot_protocol.base.units import Duration
from allot_protocol.views.base import View
from allot_protocol.views.job_fields import ShownFields


class Placement(View):
    """The node and the GPUs that one replica was given."""

    node: str
    """The node's name."""
    gpus: list[int]
    """The GPUs' numbers on that node."""


class Attempt(View):
    """One run of a job. A job that is preempted or retried has several."""

    number: int
    """Its number among the job's attempts, from 1."""
    cluster: str
    """The cluster that it runs in."""
    placement: list[Placement]
    """The node and the GPUs of each replica."""
    started_at: datetime
    """When it was given its GPUs. It is charged from here to `ended_at`."""
    running_at: datetime | None
    """When all its replicas were running."""
    protected_until: datetime | None
    """When its protection ends. It is null for a free job, and until all replicas run."""
    ended_at: datetime | None
    """When it ended."""
    outcome: str | None
    """One of finished, failed, preempted, drained, requeued, cancelled, lost, timed_out and parked. It is null while
    the attempt lasts."""
    exit_code: int | None
    """The exit code of its program."""
    charged_gpus: float
    """What it is charged, which is its dominant resource counted in GPUs. It is 0 for a free job."""
    start_reason: str
    """Why it was allowed to start."""
    stop_reason: str | None
    """Why it was told to stop, or how it ended."""
    signal: int | None = None
    """The number of the signal that killed its first replica, if one did."""
    notices: list[str] = field(default_factory=list)
    """What its owner should know of how it began, such as that it had no checkpoint."""


class Waiting(View):
    """Why a queued job has not started, and any time by which it is promised to."""

    reason: str
    """One of new, held, dependency, group_limit, retry, parked, protected, coming_free, standing, reserved, cap,
    no_idle_gpus, maintenance, nodes_down, too_large, not_before, flexible, residency and service."""
    message: str
    """The reason in words, with its figures."""
    start_by: datetime | None = None
    """The time by which the job is promised to start, if it has a promise."""


class Job(ShownFields, View):
    """A job. Its command, folder, variables and notifications are shown only to its owner and to admins."""

    id: str
    """The job's id."""
    owner: str
    """The user who submitted it."""
    state: str
    """One of queued, starting, running, stopping, succeeded, failed, cancelled and preempted."""
    exit_code: int | None
    """Its exit code, once it has ended."""
    message: str | None
    """The last thing that happened to it."""
    waiting: Waiting | None
    """Why it has not started, while it is queued."""
    held: bool
    """Whether it is held, and so kept from starting."""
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
    """When it was submitted."""
    ended_at: datetime | None
    """When it ended."""
    attempts: list[Attempt]
    """Its runs so far, the oldest first."""
    group: str | None = None
    """The id of its group, if it is part of one."""
    member: int | None = None
    """Its place in the group, from 0."""
    replaced_by: str | None = None
    """The id of the job that tries it again."""
    itinerary: str | None = None
    """Why it goes to this cluster and at this hour, where there was a choice."""
    warning: str | None = None
    """Why it cannot meet its deadline."""

    @property
    def ended(self) -> bool:
        return self.ended_at is not None

    @property
    def last_attempt(self) -> int:
        """The number of its last attempt, or 0.

        Numbers count up from 1, and skip some when the site is restored from a backup.
        """
        return self.attempts[-1].number if self.attempts else 0

    @property
    def size(self) -> str:
        """Its size, written like `8`, `4x8` or `2..4x8`. An elastic gang that runs shows what it has."""
        replicas = f"{self.min_replicas}..{self.replicas}" if self.min_replicas else str(self.replicas)
        if self.attempts and not self.waiting:
            replicas = str(len(self.attempts[-1].placement))
        return f"{f'{replicas}x' if self.replicas > 1 else ''}{self.mig or self.gpus}"


class DryRun(View):
    """What the scheduler would do with a job, were it submitted now."""

    starts_now: bool
    """Whether it would start at once."""
    budget: str | None
    """The path of the budget that would pay."""
    placement: list[Placement]
    """The node and the GPUs that each replica would get."""
    stops: list[str]
    """The ids of the jobs that it would stop at once."""
    waiting: Waiting | None
    """Why it would wait, if it would."""
    charged_gpus: float = 0
    """The GPU-hours that each hour of it would cost."""
    protected_gpu_hours: float = 0
    """What its `min_runtime` would cost."""
    sooner: list[str] = field(default_factory=list)
    """The changes with which it would start now. Each completes the words "It would start now"."""
    itinerary: str | None = None
    """Why it would go to this cluster and at this hour, where there is a choice."""
    warning: str | None = None
    """Why it could not meet its deadline."""


class GpuSample(View):
    """How busy one replica's GPUs were during one period."""

    since: datetime
    """When the period began."""
    until: datetime
    """When the period ended."""
    utilisation: float | None
    """The mean utilisation in per cent, over the GPUs that gave a figure."""
    memory: int | None
    """The bytes in use on its fullest GPU."""


class GpuUse(View):
    """How busy the GPUs of one replica of one attempt have been."""

    attempt: int
    """The attempt's number."""
    replica: int
    """The replica's index."""
    samples: list[GpuSample]
    """The samples, the oldest first."""
    idle_since: datetime | None
    """Since when all its GPUs have been idle, if they are."""


class Notification(View):
    """A message about a job to a mail address or a webhook, and whether it arrived."""

    id: str
    """The notification's id."""
    event: str
    """The event that it tells of."""
    destination: str
    """The mail address or webhook that it goes to."""
    text: str
    """What it says."""
    state: str
    """One of pending, sent, failed and dropped."""
    tries: int
    """How often sending it has been tried."""
    trouble: str | None
    """Why the last try failed."""


class Files(View):
    """The newest whole copy of a job's outputs or checkpoint."""

    attempt: int | None
    """The number of the attempt that left the copy, or null if there is no copy."""
    replicas: list[int]
    """The replicas that have a part. Unpack their parts in this order."""
    size: int
    """The bytes of all parts."""
    copy_number: int | None = None
    """The copy's number, if it was made while a gang ran. Ask for its parts with this."""
    complete: bool
    """No more is on its way from an attempt that has ended."""
    is_arriving: bool = False
    """Outputs are known to be on their way."""
    message: str | None
    """What was not stored, and why."""


class SnapshotState(View):
    """Whether the site already has a snapshot, which then needs no upload."""

    stored: bool
    """Whether the site has it."""


class Retried(View):
    """The new job that a retry made, and the dependent jobs that it brought back."""

    job: Job
    """The new job."""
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
