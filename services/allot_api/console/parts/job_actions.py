"""What can be done to a job or a group, from any page that shows it."""

from fastapi import Response
from sqlmodel import col

from allot_api.console.framework.effects import Effect
from allot_api.console.framework.forms import validated
from allot_api.console.framework.serving import Action, shown_first
from allot_api.console.framework.visit import Visit
from allot_api.jobs.cancelling import CancelBlocker, cancel_blocker, jobs_where
from allot_api.routes.jobs import details, groups
from allot_api.routes.jobs.submitting import cancel_job, extend_job, hold_job, read_job, release_job
from allot_core.base.formatting import count
from allot_protocol.jobs.control import Cancel, Extend
from allot_store.tables import JobRow


def _job_id(visit: Visit) -> str:
    """That of the page, or on a page with many jobs that of the form."""
    return str(visit.request.path_params.get("id") or visit.form["subject"])


def _effect_of_cancelling(visit: Visit) -> Effect | None:
    job = read_job(visit.services, visit.user, _job_id(visit))
    with visit.services.database.reading() as session:
        (facts,) = jobs_where(session, col(JobRow.id) == int(job.id))
    bar = cancel_blocker(facts, visit.user, visit.budgets, visit.now, force=False)
    if job.ended or bar is CancelBlocker.NOT_PERMITTED:
        return None
    ticks = {"force": f"Break {job.owner}'s protection"} if bar is CancelBlocker.PROTECTED and visit.user.admin else {}
    line = f"{job.name or 'No name'}, of {job.owner}"
    return Effect(f"Cancel job {job.id}", f"It is {job.state}. A cancelled job is not run again.", [line], ticks=ticks)


def _cancel(visit: Visit) -> Response:
    job = cancel_job(visit.services, visit.user, _job_id(visit), Cancel(force="force" in visit.form))
    return visit.done(f"Job {job.id} has already ended." if job.ended else f"Job {job.id} is being cancelled.")


def _extend(visit: Visit) -> Response:
    request = validated(Extend, duration=visit.form.measure("duration"))
    granted = extend_job(visit.services, visit.user, _job_id(visit), request, visit.form.idempotency_key)
    until = granted.protected_until.astimezone(visit.zone)
    return visit.done(f"Job {granted.job} is now protected until {until:%Y-%m-%d %H:%M}.")


def _retry(visit: Visit) -> Response:
    retried = details.retry_job(visit.services, visit.caller, _job_id(visit))
    revived = f", and so do {count(len(retried.revived), 'job')} that needed it" if retried.revived else ""
    to = f"/jobs/{retried.job.id}" if "id" in visit.request.path_params else None
    return visit.done(f"It runs again as job {retried.job.id}{revived}.", to)


def _hold(visit: Visit) -> Response:
    job = hold_job(visit.services, visit.user, _job_id(visit))
    return visit.done(f"Job {job.id} is held: it starts no new attempt.")


def _release(visit: Visit) -> Response:
    return visit.done(f"Job {release_job(visit.services, visit.user, _job_id(visit)).id} is released.")


def _wake(visit: Visit) -> Response:
    job = details.wake_session(visit.services, visit.user, _job_id(visit))
    return visit.done(f"Session {job.id} is waking.")


def _park(visit: Visit) -> Response:
    job = details.park_session(visit.services, visit.user, _job_id(visit))
    return visit.done(f"Session {job.id} is being parked.")


def _effect_on_a_group(visit: Visit) -> Effect | None:
    group = groups.read_group(visit.services, visit.user, visit.form["subject"])
    if group.ended:
        return None
    may_force = visit.user.admin and group.owner != visit.user.name
    summary = f"Every member that has not ended is cancelled, and is not run again. It has {group.summary}."
    ticks = {"force": f"Break {group.owner}'s protections"} if may_force else {}
    return Effect(f"Cancel group {group.id}", summary, ticks=ticks)


def _cancel_group(visit: Visit) -> Response:
    group = groups.cancel_group(visit.services, visit.user, visit.form["subject"], Cancel(force="force" in visit.form))
    return visit.done(f"Group {group.id} is being cancelled.")


def _retry_group(visit: Visit) -> Response:
    group = groups.retry_group(visit.services, visit.caller, visit.form["subject"])
    return visit.done(f"The failed members of group {group.id} are submitted again.")


ON_A_JOB: dict[str, Action] = {
    "cancel": shown_first(_effect_of_cancelling, _cancel),
    "extend": _extend,
    "retry": _retry,
    "hold": _hold,
    "release": _release,
    "wake": _wake,
    "park": _park,
}
ON_A_GROUP: dict[str, Action] = {
    "cancel_group": shown_first(_effect_on_a_group, _cancel_group),
    "retry_group": _retry_group,
}
