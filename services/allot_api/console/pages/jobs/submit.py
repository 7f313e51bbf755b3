"""Shows the form that submits a job, either a new one or a copy of an earlier one."""

import shlex

import anyio.from_thread
from fastapi import Response

from allot_api.admission import environments
from allot_api.admission.admit import check_is_no_replica, without_past_times
from allot_api.admission.submission import Submission
from allot_api.console.framework import commands
from allot_api.console.framework.forms import Form, given, validated
from allot_api.console.framework.page_context import PageContext
from allot_api.console.parts.job_inputs import as_typed, fields_in, read_input
from allot_api.routes.jobs.submitting import cancel_job, dry_run_of, read_job
from allot_api.views.jobs import find_own_job
from allot_core.api.units import duration
from allot_protocol.base.problems import ProblemError
from allot_protocol.job_fields.kinds import Kind, Section
from allot_protocol.jobs.classes import class_names
from allot_protocol.jobs.specs import JobSpec
from allot_protocol.views.jobs import DryRun, Job

_INPUTS = [each for each in fields_in(Section.MAIN, Section.WHERE_AND_WHEN, Section.MORE) if each.name != "command"]
_ONLY_COPIED = {field.name for field in fields_in(Section.COPIED)}


def show(ctx: PageContext, rehearsal: DryRun | None = None) -> Response:
    budgets, policy = ctx.budgets, ctx.settings.core_policy()
    return ctx.show(
        "submit.html",
        is_live=False,
        form=ctx.form if ctx.request.method == "POST" else Form([*_values_of_original(ctx), *ctx.query.pairs]),
        leaves=list(budgets.leaves) if ctx.user.admin else budgets.leaves_of(ctx.user.name),
        own=budgets.leaves_of(ctx.user.name),
        lengths={
            name: duration(getattr(policy, name))
            for name in ("default_min_runtime", "max_min_runtime", "default_grace")
        },
        classes=class_names(ctx.settings.classes),
        constraints=fields_in(Section.WHERE_AND_WHEN),
        more=fields_in(Section.MORE),
        rehearsal=rehearsal,
        model=_original(ctx),
    )


def _original(ctx: PageContext) -> Job | None:
    if not (job_id := ctx.query["like"]):
        return None
    with ctx.services.database.reading() as session:
        spec = find_own_job(session, ctx.user, job_id).spec
    check_is_no_replica(spec.get("service", False))
    if "slurm" in spec:
        cause = f"Job {job_id} came by Slurm's commands, and this form has no place for what it asked for."
        raise ProblemError(409, cause, "Once it has ended, its page can run it again.")
    return read_job(ctx.services, ctx.user, job_id)


def _values_of_original(ctx: PageContext) -> list[tuple[str, str]]:
    """Returns the form's values for the job that is run again."""
    if (job := _original(ctx)) is None:
        return [] if ctx.settings.classes else [("resumable", "on")]
    shown = without_past_times(job.model_dump(mode="json", exclude_none=True), ctx.now)
    left_empty = {"after", "depends_on", "held"}
    left_empty |= {each.name for each in _INPUTS if each.kind is Kind.NODES and ctx.query["any_node"]}
    copied = (each for each in _INPUTS if each.written_name in shown and each.name not in left_empty)
    written = {each.written_name: as_typed(each, shown[each.written_name]) for each in copied} | {
        "replicas": f"{job.min_replicas}..{job.replicas}" if job.min_replicas else str(job.replicas),
        "command": commands.as_typed(job.command or [], in_image=bool(job.image)),
        "env": "\n".join(f"{name}={shlex.quote(value)}" for name, value in (job.env or {}).items()),
    }
    written |= {"clusters": ""} if job.clusters_derived else {}
    written |= {"flexible": "no"} if job.job_class and not job.flexible else {}
    return list(written.items())


def _spec(ctx: PageContext) -> JobSpec:
    form, model = ctx.form, _original(ctx)
    fields = given(
        **(model.model_dump(mode="json", include=_ONLY_COPIED) if model else {}),
        **{field.written_name: read_input(form, field, ctx.zone) for field in _INPUTS},
        inherited_env=_inherited_env(ctx, model) if model and not form["image"] else None,
    )
    command = commands.as_run(form["command"], in_image=bool(form["image"]))
    return validated(JobSpec, command=command, **fields)


def _inherited_env(ctx: PageContext, model: Job) -> dict[str, str] | None:
    """Returns the environment that the original job inherited.

    An admin who copies someone else's job does not get it.
    """
    if not model.inherits_env or model.owner != ctx.user.name:
        return None
    with ctx.services.database.reading() as session:
        return environments.of_job(session, ctx.services.vault, find_own_job(session, ctx.user, model.id))


def _submit(ctx: PageContext) -> Response:
    key = ctx.form.idempotency_key
    job = anyio.from_thread.run(ctx.services.submissions.submit, Submission(ctx.token.digest, _spec(ctx), key))
    return ctx.done(f"Job {job.id} is submitted.{_settle_original(ctx)}", f"/jobs/{job.id}")


def _settle_original(ctx: PageContext) -> str:
    """Cancels the original job if its copy is to replace it, and returns a sentence on what became of it.

    It is cancelled only once its copy is accepted, and not if it has started since the form was opened.
    """
    if (model := _original(ctx)) is None or model.ended:
        return ""
    if not model.waiting:
        return f" Job {model.id} runs too."
    if "instead" not in ctx.form:
        return f" Job {model.id} still waits too."
    cancel_job(ctx.services, ctx.user, model.id)
    return f" Job {model.id} is cancelled."


ACTIONS = {
    "submit": _submit,
    "check": lambda ctx: show(ctx, dry_run_of(ctx.services, ctx.user, _spec(ctx))),
}
