"""A job's fields as they are stored. Nothing here refuses what was once accepted."""

from datetime import datetime
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ConfigDict

from allot_core.api.model import Aim, Wishes
from allot_protocol.base.units import Duration, from_datetime, millis
from allot_protocol.job_fields.declarations import JOB_FIELDS, JobFields
from allot_protocol.job_fields.kinds import Stored
from allot_protocol.jobs.field_models import as_stored, model_of
from allot_protocol.jobs.snapshots import Snapshot
from allot_protocol.views.job_fields import SlurmJob

if TYPE_CHECKING:

    class _Optional(JobFields, BaseModel):
        snapshot: Snapshot | None = None
        slurm: SlurmJob | None = None
        not_before: datetime | None = None
        deadline: datetime | None = None

else:
    _Optional = model_of((each for each in JOB_FIELDS.values() if each.stored is Stored.WHEN_SET), as_stored, BaseModel)


class OptionalFields(_Optional):
    """The fields of a spec that most jobs leave out. They are stored only where they are set."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    clusters_derived: bool = False
    """The job named no clusters, so they follow from its other fields and the site."""
    service: bool = False
    """The job is a replica of a service, or stands by to be one. No submission can say this."""


if TYPE_CHECKING:

    class _Required(OptionalFields): ...

else:
    # The job's row has columns for its name and its budget, and those are what the services read.
    _ALWAYS = (each for each in JOB_FIELDS.values() if each.stored is Stored.ALWAYS)
    _Required = model_of((each for each in _ALWAYS if each.name not in ("name", "budget")), as_stored, OptionalFields)


class StoredFields(_Required):
    """All fields of a job that has been admitted, with the site's defaults filled in."""

    min_runtime: Duration
    """The shortest useful run, for which the job is protected. It is 0 for a free job."""
    grace: Duration
    """The time between the stop signal and SIGKILL."""


def wishes_of(spec: Any, sponsor: str | None = None) -> Wishes:
    """Returns what a new or stored spec says about where and when to run, in the core's terms."""
    not_before, deadline = (time and from_datetime(time) for time in (spec.not_before, spec.deadline))
    aim, estimate = spec.flexible and Aim(spec.flexible), spec.estimate and millis(spec.estimate)
    return Wishes(tuple(spec.regions), tuple(spec.datasets), spec.near, not_before, deadline, aim, estimate, sponsor)
