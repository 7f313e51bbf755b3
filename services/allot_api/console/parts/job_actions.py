"""Defines the actions on a job or a group, for every page that shows one."""

from fastapi import Response
from sqlmodel import col

from allot_api.console.framework.confirmations import Confirmation
from allot_api.console.framework.forms import validated
from allot_api.console.framework.page_context import PageContext
from allot_api.console.framework.serving import Action, with_confirmation
from allot_api.jobs.cancelling import CancelBlocker, cancel_blocker, jobs_where
from allot_api.routes.jobs import details, groups
from allot_api.routes.jobs.submitting import cancel_job, extend_job, hold_job, is_protected, read_job, release_job
from allot_core.api.units import count
from allot_protocol.jobs.control import Cancel, Extend, Requeue, SendSignal
from allot_protocol.jobs.groups import GroupChange
from allot_protocol.views.jobs import Job
from allot_store.tables import JobRow


def _job_id(ctx: PageContext) -> str:
    """Returns the id of the page's job or, on a page with many jobs, of the job that the form is about."""
    return str(ctx.request.path_params.get("id") or ctx.form["subject"])


def _confirm_cancelling(ctx: PageContext) -> Confirmation | None:
    job = read_job(ctx.services, ctx.user, _job_id(ctx))
    with ctx.services.database.reading() as session:
        (facts,) = jobs_where(session, col(JobRow.id) == int(job.id))
    bar = cancel_blocker(facts, ctx.user, ctx.budgets, ctx.now, force=False)
    if job.ended or bar is CancelBlocker.NOT_PERMITTED:
        return None
    ticks = {"force": f"Break {job.owner}'s protection"} if bar is CancelBlocker.PROTECTED and ctx.user.admin else {}
    line = f"{job.name or 'No name'}, of {job.owner}"
    return Confirmation(
        f"Cancel job {job.id}", f"It is {job.state}. A cancelled job is not run again.", [line], ticks=ticks
    )


def _cancel(ctx: PageContext) -> Response:
    job = cancel_job(ctx.services, ctx.user, _job_id(ctx), Cancel(force="force" in ctx.form))
    return ctx.done(f"Job {job.id} has already ended." if job.ended else f"Job {job.id} is being cancelled.")


def _extend(ctx: PageContext) -> Response:
    request = validated(Extend, duration=ctx.form.measure("duration"))
    granted = extend_job(ctx.services, ctx.user, _job_id(ctx), request, ctx.form.idempotency_key)
    until = granted.protected_until.astimezone(ctx.zone)
    return ctx.done(f"Job {granted.job} is now protected until {until:%Y-%m-%d %H:%M}.")


def _breaking_protection(ctx: PageContext, job: Job) -> dict[str, str]:
    return {"force": f"Break {job.owner}'s protection"} if job.owner != ctx.user.name and is_protected(job) else {}


def _confirm_requeueing(ctx: PageContext) -> Confirmation:
    job = read_job(ctx.services, ctx.user, _job_id(ctx))
    summary = "Its attempt is stopped with its grace, and it waits in the queue as a new job would."
    ticks = {"held": "Hold it until it is released", **_breaking_protection(ctx, job)}
    return Confirmation(f"Requeue job {job.id}", summary, ticks=ticks)


def _requeue(ctx: PageContext) -> Response:
    request = Requeue(held="held" in ctx.form, force="force" in ctx.form)
    return ctx.done(f"Job {details.requeue_job(ctx.services, ctx.user, _job_id(ctx), request).id} is being requeued.")


def _confirm_signalling(ctx: PageContext) -> Confirmation | None:
    job = read_job(ctx.services, ctx.user, _job_id(ctx))
    ticks = _breaking_protection(ctx, job)
    return Confirmation(f"Signal job {job.id}", "A signal may end it.", ticks=ticks) if ticks else None


def _signal(ctx: PageContext) -> Response:
    request = validated(SendSignal, signal=ctx.form["signal"], force="force" in ctx.form)
    job = details.signal_job(ctx.services, ctx.user, _job_id(ctx), request, ctx.form.idempotency_key)
    return ctx.done(f"Job {job.id} is being sent {request.signal}.")


def _retry(ctx: PageContext) -> Response:
    retried = details.retry_job(ctx.services, ctx.caller, _job_id(ctx))
    revived = f", and so do {count(len(retried.revived), 'job')} that needed it" if retried.revived else ""
    to = f"/jobs/{retried.job.id}" if "id" in ctx.request.path_params else None
    return ctx.done(f"It runs again as job {retried.job.id}{revived}.", to)


def _hold(ctx: PageContext) -> Response:
    job = hold_job(ctx.services, ctx.user, _job_id(ctx))
    return ctx.done(f"Job {job.id} is held: it starts no new attempt.")


def _release(ctx: PageContext) -> Response:
    return ctx.done(f"Job {release_job(ctx.services, ctx.user, _job_id(ctx)).id} is released.")


def _wake(ctx: PageContext) -> Response:
    job = details.wake_session(ctx.services, ctx.user, _job_id(ctx))
    return ctx.done(f"Session {job.id} is waking.")


def _park(ctx: PageContext) -> Response:
    job = details.park_session(ctx.services, ctx.user, _job_id(ctx))
    return ctx.done(f"Session {job.id} is being parked.")


def _confirm_cancelling_group(ctx: PageContext) -> Confirmation | None:
    group = groups.read_group(ctx.services, ctx.user, ctx.form["subject"])
    if group.ended:
        return None
    may_force = ctx.user.admin and group.owner != ctx.user.name
    summary = f"Every member that has not ended is cancelled, and is not run again. It has {group.summary}."
    ticks = {"force": f"Break {group.owner}'s protections"} if may_force else {}
    return Confirmation(f"Cancel group {group.id}", summary, ticks=ticks)


def _cancel_group(ctx: PageContext) -> Response:
    group = groups.cancel_group(ctx.services, ctx.user, ctx.form["subject"], Cancel(force="force" in ctx.form))
    return ctx.done(f"Group {group.id} is being cancelled.")


def _limit_group(ctx: PageContext) -> Response:
    change = validated(GroupChange, limit=ctx.form.number("limit"))
    group = groups.change_group(ctx.services, ctx.user, ctx.form["subject"], change)
    return ctx.done(f"Group {group.id} now has {f'a limit of {group.limit:,}' if group.limit else 'no limit'}.")


def _retry_group(ctx: PageContext) -> Response:
    group = groups.retry_group(ctx.services, ctx.caller, ctx.form["subject"])
    return ctx.done(f"The failed members of group {group.id} are submitted again.")


JOB_ACTIONS: dict[str, Action] = {
    "cancel": with_confirmation(_confirm_cancelling, _cancel),
    "extend": _extend,
    "requeue": with_confirmation(_confirm_requeueing, _requeue),
    "signal": with_confirmation(_confirm_signalling, _signal),
    "retry": _retry,
    "hold": _hold,
    "release": _release,
    "wake": _wake,
    "park": _park,
}
GROUP_ACTIONS: dict[str, Action] = {
    "cancel_group": with_confirmation(_confirm_cancelling_group, _cancel_group),
    "limit_group": _limit_group,
    "retry_group": _retry_group,
}
