"""The fields that most jobs leave out, as they are stored and shown."""

from dataclasses import field
from datetime import datetime

from allot_protocol.base.units import Duration, Size
from allot_protocol.views.base import View


class SnapshotView(View):
    """The copy of a project's files that a job runs in."""

    digest: str
    """The SHA-256 of its archive."""
    folder: str = ""
    """Where in it the job runs."""
    commit: str | None = None
    modified: bool = False
    """Whether its files differ from the commit's."""
    origin: str | None = None
    """The folder that it was taken of."""
    changed_at: float = 0.0
    """The Unix time of its newest file."""


class ExtraFields:
    """The optional fields of a job, as a mixin for both its view and its stored spec."""

    stop_signal: str | None = None
    snapshot: SnapshotView | None = None
    resume_from: str | None = None
    environment: str | None = None
    image: str | None = None
    mounts: list[str] = field(default_factory=list)
    shm_size: Size | None = None
    secrets: list[str] = field(default_factory=list)
    signed_in: bool = False
    after: list[str] = field(default_factory=list)
    after_failure: list[str] = field(default_factory=list)
    after_end: list[str] = field(default_factory=list)
    notify: list[str] = field(default_factory=list)
    notify_on: list[str] = field(default_factory=list)
    session: bool = False
    ensemble: bool = False
    job_class: str | None = None
    gpu_types: list[str] = field(default_factory=list)
    regions: list[str] = field(default_factory=list)
    labels: dict[str, str] = field(default_factory=dict)
    datasets: list[str] = field(default_factory=list)
    near: str | None = None
    mig: str | None = None
    require_same: str | None = None
    prefer_same: str | None = None
    nodelist: list[str] = field(default_factory=list)
    exclude: list[str] = field(default_factory=list)
    leader: bool = False
    min_replicas: int | None = None
    not_before: datetime | None = None
    deadline: datetime | None = None
    estimate: Duration | None = None
    flexible: str | None = None
    clusters_derived: bool = False
    """It named no clusters: they follow from its other fields and the site."""
    service: bool = False
    """It is a replica of a service, or stands by to be one. No submission can say this."""
