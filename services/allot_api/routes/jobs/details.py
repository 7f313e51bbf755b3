"""Defines the routes that change, requeue, signal, retry, wake and park one job, and that read details of it."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Header, Query
from sqlmodel import Session, col, select

from allot_api.admission.dry_run import what_would_happen
from allot_api.context import Caller, Context, Person, Services
from allot_api.jobs import interrupting
from allot_api.jobs.changes import changed
from allot_api.jobs.retrying import Retry
from allot_api.routes.jobs.submitting import is_protected, post_job_change
from allot_api.views import gpu_use
from allot_api.views.jobs import find_job, find_own_job, views
from allot_core.api.model import JobState
from allot_protocol.base import units
from allot_protocol.base.fields import Label
from allot_protocol.base.paging import Page
from allot_protocol.base.problems import ProblemError
from allot_protocol.jobs.control import Cancel, JobRetry, Requeue, SendSignal
from allot_protocol.jobs.spec_forms import JobChange
from allot_protocol.views.jobs import DryRun, GpuUse, Job, Notification, Retried
from allot_store import journal
from allot_store.repositories import lock_site
from allot_store.tables import JobMoveRow, JobRow, NotificationRow, UserRow

router = APIRouter(prefix="/jobs/{job_id}", tags=["jobs"])


@router.patch("")
def change_job(
    services: Services,
    user: Person,
    job_id: str,
    change: JobChange,
    dry_run: Annotated[bool, Query(description="Store nothing; say what would happen.")] = False,
) -> Job | DryRun:
    """Change a job that waits. It keeps its age, but not a promised start.

    The name and the time limit of a job that runs can be changed too. That leaves its protection as it is.
    """
    if dry_run:
        with services.database.reading() as session:
            rehearsal = partial(what_would_happen, row=changed(services, session, user, job_id, change, is_dry=True))
        return services.dry_runs.run(user.name, rehearsal)
    with services.writing_with_outbox() as session:
        lock_site(session)
        return views(session, services.site_cache, user, [store_change(services, session, user, job_id, change)])[0]


def store_change(services: Context, session: Session, user: UserRow, job_id: str, change: JobChange) -> JobRow:
    """Changes a job, and returns its row. The site must be locked."""
    new, row = changed(services, session, user, job_id, change), find_job(session, job_id)
    row.spec, row.free, row.name = new.spec, new.free, new.name
    if new.budget_id:
        session.merge(JobMoveRow(job_id=row.id, budget_id=new.budget_id))
    post_job_change(session, user, row, "job.change", **change.model_dump(mode="json", exclude_none=True))
    session.flush()
    return row


@router.post("/requeue", status_code=202)
def requeue_job(services: Services, user: Person, job_id: str, request: Requeue | None = None) -> Job:
    """Stop a job's attempt with its grace, and queue the job again. That uses none of its retries.

    Once this is answered, the job is requeued however its program exits, unless it is cancelled. It then waits
    behind the jobs that were submitted meanwhile, as a new one would.
    """
    request = request or Requeue()
    with services.writing_with_outbox() as session:
        row = interrupting.requeue(session, user, job_id, request)
        if request.held and row.held_by is None:
            row.held_by = user.name
            post_job_change(session, user, row, "job.hold")
        return views(session, services.site_cache, user, [row])[0]


@router.post("/signal", status_code=202)
def signal_job(
    services: Services,
    user: Person,
    job_id: str,
    request: SendSignal,
    idempotency_key: Annotated[Label | None, Header(description="Repeating it sends the signal only once.")] = None,
) -> Job:
    """Send a signal to the processes of a running job, on each of its nodes."""
    with services.writing_with_outbox() as session:
        row = interrupting.send_signal(session, user, job_id, request, idempotency_key)
        return views(session, services.site_cache, user, [row])[0]


@router.post("/retry", status_code=201)
def retry_job(services: Services, caller: Caller, job_id: str, request: JobRetry | None = None) -> Retried:
    """Run an ended job again as a new one, which goes on from its checkpoint.

    The jobs that needed its success are run again too.
    """
    user, request = caller.user, request or JobRetry()
    with services.writing_with_outbox() as session:
        row = find_own_job(session, user, job_id)
        if row.owner != user.name and (request.snapshot or request.inherited_env is not None):
            raise ProblemError(
                403, f"Job {job_id} belongs to {row.owner}.", "Retry it with its own files and variables."
            )
        (retry := Retry(services, session, row.owner, caller.token.scope, units.now())).job(row, request)
        new, revived = retry.replaced.pop(row.id), {str(old): str(new) for old, new in retry.replaced.items()}
        journal.audit(session, user.name, "job.retry", f"jobs/{row.id}", job=str(new), revived=len(revived))
        return Retried(
            job=views(session, services.site_cache, user, [session.get_one(JobRow, new)])[0], revived=revived
        )


@router.post("/wake", status_code=202)
def wake_session(services: Services, user: Person, job_id: str) -> Job:
    """Start a parked session again. For one that waits or runs, this changes nothing."""
    with services.writing_with_outbox() as session:
        row, job = _own_session(services, session, user, job_id)
        is_between = job.state in (JobState.QUEUED, JobState.STOPPING)
        return _want(services, session, user, row, len(job.attempts) + is_between, "session.wake")


@router.post("/park", status_code=202)
def park_session(services: Services, user: Person, job_id: str, request: Cancel | None = None) -> Job:
    """Stop a session, and keep its files for the next time."""
    with services.writing_with_outbox() as session:
        row, job = _own_session(services, session, user, job_id)
        if row.owner != user.name and is_protected(job) and not (request and request.force):
            cause = f"Session {job_id} belongs to {row.owner}, and is protected."
            raise ProblemError(409, cause, "Wait until it is not, or stop it with --force.", "force")
        return _want(services, session, user, row, len(job.attempts) - (job.state != JobState.QUEUED), "session.park")


def _own_session(services: Context, session: Session, user: UserRow, job_id: str) -> tuple[JobRow, Job]:
    (job,) = views(session, services.site_cache, user, [row := find_own_job(session, user, job_id)])
    if not job.session:
        raise ProblemError(409, f"Job {job_id} is no session.", f"`allot exec {job_id}` enters it while it runs.")
    if job.ended:
        raise ProblemError(409, f"Session {job_id} has ended as {job.state}.", "`allot session start` begins another.")
    return row, job


def _want(services: Context, session: Session, user: UserRow, row: JobRow, attempts: int, action: str) -> Job:
    if row.wanted_attempts != attempts:
        row.wanted_attempts = attempts
        post_job_change(session, user, row, action)
    return views(session, services.site_cache, user, [row])[0]


@router.get("/gpu-use")
def read_gpu_use(
    services: Services,
    _: Person,
    job_id: str,
    attempt: Annotated[int | None, Query(ge=1, lt=10**9, description="Read only this attempt.")] = None,
    replica: Annotated[int | None, Query(ge=0, le=10**8, description="Read only this replica.")] = None,
) -> Page[GpuUse]:
    """Read how busy a job's GPUs were, for up to 64 replicas and the newest attempt first.

    Virtual GPUs give no figures.
    """
    with services.database.reading() as session:
        return Page(items=gpu_use.curves(session, find_job(session, job_id).id, attempt, replica))


@router.get("/notifications")
def list_notifications(services: Services, user: Person, job_id: str) -> Page[Notification]:
    """List the newest 100 notifications about a job, or about its group if it has one."""
    with services.database.reading() as session:
        (job,) = views(session, services.site_cache, user, [find_own_job(session, user, job_id)])
        about = select(NotificationRow).where(NotificationRow.subject == (job.group or job.id))
        rows = session.exec(about.order_by(col(NotificationRow.at).desc()).limit(100))
        return Page(items=[Notification.model_validate(row.model_dump()) for row in rows])
