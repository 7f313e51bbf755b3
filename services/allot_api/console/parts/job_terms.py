"""Defines the form that changes a waiting job: the values that it shows, and those that were changed in it."""

from datetime import tzinfo
from typing import Any

from allot_api.console.framework.page_context import PageContext
from allot_api.console.parts.job_inputs import read_input
from allot_protocol.base.units import format_duration
from allot_protocol.job_fields.declarations import JOB_FIELDS
from allot_protocol.models.preconditions import check_unchanged
from allot_protocol.views.jobs import Job

_NEVER_EMPTY = ("budget", "min_runtime", "priority", "clusters")


def shown(job: Job, zone: tzinfo) -> dict[str, str]:
    times = {"not_before": job.not_before, "deadline": job.deadline}
    return {
        "name": job.name or "",
        "time_limit": format_duration(job.time_limit) if job.time_limit else "",
        "budget": job.budget or "",
        "min_runtime": format_duration(job.min_runtime),
        "priority": str(job.priority),
        "clusters": "" if job.clusters_derived else " ".join(job.clusters),
        "gpu_types": ", ".join(job.gpu_types),
        "regions": ", ".join(job.regions),
        **{name: f"{time.astimezone(zone):%Y-%m-%d %H:%M}" if time else "" for name, time in times.items()},
        "estimate": format_duration(job.estimate) if job.estimate else "",
    }


def touched(ctx: PageContext, job: Job) -> dict[str, Any]:
    """Returns the fields that the user changed, and refuses one that someone else has changed since.

    Emptying an optional field removes it from the job.
    """
    form, now = ctx.form, shown(job, ctx.zone)
    typed = {name: form[name] for name in now if name in form and form.is_changed(name) and form[name] != now[name]}
    typed = {name: text for name, text in typed.items() if text or name not in _NEVER_EMPTY}
    check_unchanged({name: form.saw(name, now[name]) for name in typed}, now, typed)
    return {name: read_input(form, JOB_FIELDS[name], ctx.zone) for name in typed}
