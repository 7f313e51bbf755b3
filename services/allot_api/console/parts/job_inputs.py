"""Reads, fills in and lists a job's fields in the console, as their declarations say."""

import shlex
from datetime import tzinfo
from typing import Any

from allot_api.console.framework import commands
from allot_api.console.framework.forms import Form
from allot_protocol.base.node_ranges import fold
from allot_protocol.base.problems import ProblemError
from allot_protocol.job_fields.declarations import JOB_FIELDS
from allot_protocol.job_fields.kinds import JobField, Kind, Section
from allot_protocol.views.jobs import Job

_WORDED_BY_THE_JOBS_PAGE = {
    *("command", "env", "workdir", "snapshot", "session", "name", "budget", "inherited_env", "ensemble", "gpus"),
    *("replicas", "min_replicas", "cpus", "mig", "clusters", "gpu_types", "require_same", "prefer_same", "nodelist"),
    *("exclude", "min_runtime", "after", "after_failure", "after_end", "resumable", "grace", "leader", "resume_from"),
    *("notify", "slurm", "held"),
}


def fields_in(*sections: Section) -> list[JobField]:
    """Returns the fields that stand in these parts of the form for a new job."""
    return [field for field in JOB_FIELDS.values() if field.form and field.form.section in sections]


def read_input(form: Form, field: JobField, zone: tzinfo) -> Any:
    """Returns what was typed for a field, in the form that the API takes. It is empty or None if nothing was."""
    name = field.written_name
    match field.kind:
        case Kind.INTEGER | Kind.NUMBER:
            is_range = field.flag and field.flag.as_text and ".." in form[name]
            return form[name] if is_range else form.number(name)
        case Kind.DURATION | Kind.SIZE:
            return form.measure(name)
        case Kind.TIME:
            return form.when(name, zone)
        case Kind.LIST:
            return form.phrases(name) if field.form and field.form.with_spaces else form.names(name)
        case Kind.PAIRS:
            return _pairs(form, name) or None
        case Kind.SWITCH if field.default:
            return form.typed(name, "off")  # A box that is not ticked is not sent.
    return form[name]


def as_typed(field: JobField, value: Any) -> str:
    """Writes a field's JSON value as someone would type it into the form."""
    match field.kind:
        case Kind.LIST:
            return (", " if field.form and field.form.with_spaces else " ").join(value)
        case Kind.PAIRS:
            return shlex.join(f"{name}={each}" for name, each in value.items())
        case Kind.NODES:
            return fold(value)
        case Kind.SWITCH:
            return "on" if value else "off"
    return str(value)


def other_fields(job: Job) -> list[tuple[JobField, Any]]:
    """Returns the fields that a job has set and for which its page has no wording of its own, with their values."""
    rest = (field for name, field in JOB_FIELDS.items() if name not in _WORDED_BY_THE_JOBS_PAGE)
    return [(field, value) for field in rest if (value := getattr(job, field.name)) != field.default]


def _pairs(form: Form, name: str) -> dict[str, str]:
    words = commands.words_of(form[name], name)
    if wrong := [each for each in words if "=" not in each]:
        raise ProblemError(422, f"{wrong[0][:40]!r} has no =.", "Write NAME=value, with quotes around spaces.", name)
    return dict(each.split("=", 1) for each in words)
