import re
import secrets
import shlex

import anyio.from_thread
from fastapi import Response

from allot_api.console.forms import Form, given, validated
from allot_api.console.visit import Visit
from allot_api.job_views import find_own_job
from allot_api.routes.jobs import read_job, rehearse
from allot_api.submission import Submission
from allot_core.wording import duration
from allot_protocol.jobs import DryRun, Job
from allot_protocol.problems import ProblemError
from allot_protocol.specs import JobSpec

_NUMBERS = ("gpus", "replicas", "cpus", "priority", "retries")
_MEASURES = ("min_runtime", "grace", "timeout", "memory")
_TEXTS = ("name", "budget", "workdir", "on_disconnect", "image", "stop_signal")
_LISTS = ("clusters", "secrets", "after", "notify")
_ONLY_COPIED = {"snapshot", "environment", "mounts", "shm_size", "signed_in", "notify_on", "session"}
"""Running a job again keeps these, which the form has no fields for."""


def show(visit: Visit, rehearsal: DryRun | None = None) -> Response:
    budgets, policy = visit.budgets, visit.settings.core_policy()
    return visit.show(
        "submit.html",
        is_live=False,
        form=visit.form if visit.request.method == "POST" else Form([*_like(visit), *visit.query.pairs]),
        leaves=list(budgets.leaves) if visit.user.admin else budgets.leaves_of(visit.user.name),
        own=budgets.leaves_of(visit.user.name),
        key=secrets.token_hex(12),
        lengths={
            name: duration(getattr(policy, name))
            for name in ("default_min_runtime", "max_min_runtime", "default_grace")
        },
        rehearsal=rehearsal,
        model=_model(visit),
    )


def _model(visit: Visit) -> Job | None:
    if not (job_id := visit.query["like"]):
        return None
    with visit.services.database.reading() as session:
        find_own_job(session, visit.user, job_id)
    return read_job(visit.services, visit.user, job_id)


def _like(visit: Visit) -> list[tuple[str, str]]:
    """The entries of the job that is run again."""
    if (job := _model(visit)) is None:
        return [("resumable", "on")]
    written = job.model_dump(mode="json", include={*_NUMBERS, *_MEASURES, *_TEXTS}, exclude_none=True) | {
        "command": shlex.join(job.command or []),
        "env": "\n".join(f"{name}={shlex.quote(value)}" for name, value in (job.env or {}).items()),
        **{name: " ".join(getattr(job, name)) for name in _LISTS if name != "after"},
    }
    return [(name, str(value)) for name, value in written.items()] + [("resumable", "on")] * job.resumable


def _spec(visit: Visit) -> JobSpec:
    form, model = visit.form, _model(visit)
    variables = _words(form, "env")
    if wrong := [each for each in variables if "=" not in each]:
        raise ProblemError(422, f"{wrong[0][:40]!r} has no =.", "Write NAME=value, with quotes around spaces.", "env")
    fields = given(
        **(model.model_dump(mode="json", include=_ONLY_COPIED) if model else {}),
        **{name: form.number(name) for name in _NUMBERS},
        **{name: form.measure(name) for name in _MEASURES},
        **{name: form[name] for name in _TEXTS},
        **{name: form.names(name) for name in _LISTS},
    )
    env = dict(each.split("=", 1) for each in variables)
    return validated(JobSpec, command=_words(form, "command"), env=env, resumable="resumable" in form, **fields)


def _words(form: Form, name: str) -> list[str]:
    try:
        return shlex.split(form[name].replace("\r\n", "\n").replace("\\\n", ""))
    except ValueError as error:
        raise ProblemError(422, f"{error}.", "Quote it as you would in a shell.", name) from None


def _submit(visit: Visit) -> Response:
    """The form's key keeps a second click from making a second job."""
    key = visit.form["key"] if re.fullmatch("[0-9a-f]{24}", visit.form["key"]) else None
    job = anyio.from_thread.run(visit.services.intake.submit, Submission(visit.token.digest, _spec(visit), key))
    return visit.done(f"Job {job.id} is submitted.", f"/jobs/{job.id}")


ACTIONS = {
    "submit": _submit,
    "check": lambda visit: show(visit, rehearse(visit.services, visit.user, _spec(visit))),
}
