import shlex

import anyio.from_thread
from fastapi import Response

from allot_api.admission import environments
from allot_api.admission.settling import check_is_no_replica, without_past_times
from allot_api.admission.submission import Submission
from allot_api.console.framework import commands
from allot_api.console.framework.forms import Form, given, validated
from allot_api.console.framework.visit import Visit
from allot_api.routes.jobs.submitting import cancel_job, read_job, rehearse
from allot_api.views.jobs import find_own_job
from allot_core.base.formatting import duration
from allot_protocol.base.node_ranges import fold
from allot_protocol.base.problems import ProblemError
from allot_protocol.jobs.classes import class_names
from allot_protocol.jobs.specs import JobSpec
from allot_protocol.views.jobs import DryRun, Job

_NUMBERS = ("gpus", "cpus", "priority", "retries")
_MEASURES = ("min_runtime", "grace", "timeout", "memory", "estimate")
_TEXTS = (
    "name",
    "budget",
    "workdir",
    "on_disconnect",
    "image",
    "stop_signal",
    "class",
    "near",
    "mig",
    "flexible",
    "require_same",
    "prefer_same",
)
_TIMES = ("not_before", "deadline")
_PHRASES = ("gpu_types", "regions")
"""Lists whose entries may hold spaces."""
_LISTS = ("clusters", "secrets", "after", "notify", "datasets")
_NODES = ("nodelist", "exclude")
_ONLY_COPIED = {
    "snapshot",
    "environment",
    "mounts",
    "shm_size",
    "signed_in",
    "notify_on",
    "session",
    "ensemble",
    "resume_from",
}
"""Running a job again keeps these, which the form has no fields for."""


def show(visit: Visit, rehearsal: DryRun | None = None) -> Response:
    budgets, policy = visit.budgets, visit.settings.core_policy()
    return visit.show(
        "submit.html",
        is_live=False,
        form=visit.form if visit.request.method == "POST" else Form([*_like(visit), *visit.query.pairs]),
        leaves=list(budgets.leaves) if visit.user.admin else budgets.leaves_of(visit.user.name),
        own=budgets.leaves_of(visit.user.name),
        lengths={
            name: duration(getattr(policy, name))
            for name in ("default_min_runtime", "max_min_runtime", "default_grace")
        },
        classes=class_names(visit.settings.classes),
        rehearsal=rehearsal,
        model=_model(visit),
    )


def _model(visit: Visit) -> Job | None:
    if not (job_id := visit.query["like"]):
        return None
    with visit.services.database.reading() as session:
        check_is_no_replica(find_own_job(session, visit.user, job_id).spec.get("service", False))
    return read_job(visit.services, visit.user, job_id)


def _like(visit: Visit) -> list[tuple[str, str]]:
    """The entries of the job that is run again."""
    if (job := _model(visit)) is None:
        return [] if visit.settings.classes else [("resumable", "on")]
    shown = without_past_times(job.model_dump(mode="json", exclude_none=True), visit.now)
    written = {name: shown[name] for name in (*_NUMBERS, *_MEASURES, *_TEXTS, *_TIMES) if name in shown} | {
        "replicas": f"{job.min_replicas}..{job.replicas}" if job.min_replicas else job.replicas,
        "labels": shlex.join(f"{name}={value}" for name, value in job.labels.items()),
        **{name: ", ".join(getattr(job, name)) for name in _PHRASES},
        "command": commands.as_typed(job.command or [], in_image=bool(job.image)),
        "env": "\n".join(f"{name}={shlex.quote(value)}" for name, value in (job.env or {}).items()),
        **{name: " ".join(getattr(job, name)) for name in _LISTS if name != "after"},
        **{name: fold(getattr(job, name)) for name in _NODES if not visit.query["any_node"]},
    }
    written |= {"leader": "on"} if job.leader else {}
    written |= {"clusters": ""} if job.clusters_derived else {}
    written |= {"flexible": "no"} if job.job_class and not job.flexible else {}
    written |= {"resumable": "on" if job.resumable else "off"}
    return [(name, str(value)) for name, value in written.items()]


def _spec(visit: Visit) -> JobSpec:
    form, model = visit.form, _model(visit)
    fields = given(
        **(model.model_dump(mode="json", include=_ONLY_COPIED) if model else {}),
        **{name: form.number(name) for name in _NUMBERS},
        **{name: form.measure(name) for name in _MEASURES},
        **{name: form[name] for name in (*_TEXTS, *_NODES)},
        **{name: form.names(name) for name in _LISTS},
        **{name: form.phrases(name) for name in _PHRASES},
        **{name: form.when(name, visit.zone) for name in _TIMES},
        replicas=form["replicas"] if ".." in form["replicas"] else form.number("replicas"),
        labels=_pairs(form, "labels") or None,
        leader=form["leader"],
        inherited_env=_inherited_env(visit, model) if model and not form["image"] else None,
        # A box that is not ticked is not sent. Where there are classes it is a choice, which may be left to them.
        resumable=form.typed("resumable", "off"),
    )
    command = commands.as_run(form["command"], in_image=bool(form["image"]))
    return validated(JobSpec, command=command, env=_pairs(form, "env"), **fields)


def _inherited_env(visit: Visit, model: Job) -> dict[str, str] | None:
    """An admin who copies someone else's job does not get theirs."""
    if not model.inherits_env or model.owner != visit.user.name:
        return None
    with visit.services.database.reading() as session:
        return environments.of_job(session, visit.services.vault, find_own_job(session, visit.user, model.id))


def _pairs(form: Form, name: str) -> dict[str, str]:
    words = commands.words_of(form[name], name)
    if wrong := [each for each in words if "=" not in each]:
        raise ProblemError(422, f"{wrong[0][:40]!r} has no =.", "Write NAME=value, with quotes around spaces.", name)
    return dict(each.split("=", 1) for each in words)


def _submit(visit: Visit) -> Response:
    key = visit.form.idempotency_key
    job = anyio.from_thread.run(visit.services.intake.submit, Submission(visit.token.digest, _spec(visit), key))
    return visit.done(f"Job {job.id} is submitted.{_fate_of_the_model(visit)}", f"/jobs/{job.id}")


def _fate_of_the_model(visit: Visit) -> str:
    """It is cancelled only once its copy is accepted, and not if it has started since the form was opened."""
    if (model := _model(visit)) is None or model.ended:
        return ""
    if not model.waiting:
        return f" Job {model.id} runs too."
    if "instead" not in visit.form:
        return f" Job {model.id} still waits too."
    cancel_job(visit.services, visit.user, model.id)
    return f" Job {model.id} is cancelled."


ACTIONS = {
    "submit": _submit,
    "check": lambda visit: show(visit, rehearse(visit.services, visit.user, _spec(visit))),
}
