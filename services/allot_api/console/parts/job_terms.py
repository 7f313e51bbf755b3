"""Defines the form that changes a job: its fields, the values that it shows, and those that were changed in it."""

from datetime import tzinfo
from typing import Any

from allot_api.console.framework.page_context import PageContext
from allot_api.console.parts.job_inputs import as_typed, read_input
from allot_api.jobs.changes import CHANGEABLE_WHILE_RUNNING
from allot_protocol.job_fields.declarations import JOB_FIELDS
from allot_protocol.job_fields.kinds import FormInput, JobField, Kind
from allot_protocol.models.preconditions import check_unchanged
from allot_protocol.views.base import to_json
from allot_protocol.views.jobs import Job

_NEVER_EMPTY = ("budget", "min_runtime", "priority", "clusters")


def fields_of(job: Job) -> list[JobField]:
    """Returns the fields that can be changed in a job as it stands."""
    names = [name for name, field in JOB_FIELDS.items() if field.changeable]
    if job.state != "queued":
        names = [name for name in names if name in CHANGEABLE_WHILE_RUNNING]
    return [JOB_FIELDS[name]._replace(form=JOB_FIELDS[name].form or FormInput()) for name in names]


def shown(job: Job, zone: tzinfo) -> dict[str, str]:
    """Returns the text of each changeable field."""
    return {field.written_name: _as_shown(job, field, zone) for field in JOB_FIELDS.values() if field.changeable}


def _as_shown(job: Job, field: JobField, zone: tzinfo) -> str:
    if (value := getattr(job, field.name)) is None or (field.name == "clusters" and job.clusters_derived):
        return ""
    return f"{value.astimezone(zone):%Y-%m-%d %H:%M}" if field.kind is Kind.TIME else as_typed(field, to_json(value))


def touched(ctx: PageContext, job: Job) -> dict[str, Any]:
    """Returns the fields that the user changed, and refuses one that someone else has changed since.

    Emptying an optional field removes it from the job.
    """
    form, now = ctx.form, shown(job, ctx.zone)
    typed = {name: form[name] for name in now if name in form and form.is_changed(name) and form[name] != now[name]}
    typed = {name: text for name, text in typed.items() if text or name not in _NEVER_EMPTY}
    check_unchanged({name: form.saw(name, now[name]) for name in typed}, now, typed)
    fields = (field for field in JOB_FIELDS.values() if field.written_name in typed)
    return {field.written_name: read_input(form, field, ctx.zone) for field in fields}
