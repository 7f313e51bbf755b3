"""The rarer fields of a job, as they are stored and shown. Nothing here refuses what was once accepted."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from allot_core.base.geography import Aim, Wishes
from allot_protocol.base.units import Duration, Size, from_datetime, millis
from allot_protocol.jobs.specs import Snapshot


class Extras(BaseModel):
    """The fields of a spec that most jobs leave out. They are stored only where they are set."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    stop_signal: str | None = None
    snapshot: Snapshot | None = None
    resume_from: str | None = None
    environment: str | None = None
    image: str | None = None
    mounts: list[str] = Field(default_factory=list)
    shm_size: Size | None = None
    secrets: list[str] = Field(default_factory=list)
    signed_in: bool = False
    after: list[str] = Field(default_factory=list)
    after_failure: list[str] = Field(default_factory=list)
    after_end: list[str] = Field(default_factory=list)
    notify: list[str] = Field(default_factory=list)
    notify_on: list[str] = Field(default_factory=list)
    session: bool = False
    ensemble: bool = False
    job_class: str | None = Field(None, alias="class")
    gpu_types: list[str] = Field(default_factory=list)
    regions: list[str] = Field(default_factory=list)
    labels: dict[str, str] = Field(default_factory=dict)
    datasets: list[str] = Field(default_factory=list)
    near: str | None = None
    mig: str | None = None
    require_same: str | None = None
    prefer_same: str | None = None
    nodelist: list[str] = Field(default_factory=list)
    exclude: list[str] = Field(default_factory=list)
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


def wishes_of(spec: Any, sponsor: str | None = None) -> Wishes:
    """Of a spec, new or stored."""
    not_before, deadline = (time and from_datetime(time) for time in (spec.not_before, spec.deadline))
    aim, estimate = spec.flexible and Aim(spec.flexible), spec.estimate and millis(spec.estimate)
    return Wishes(tuple(spec.regions), tuple(spec.datasets), spec.near, not_before, deadline, aim, estimate, sponsor)
