"""Defines the routes that submit, list, read, cancel, extend, hold and release jobs."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Header, Query, Response
from fastapi.concurrency import run_in_threadpool
from sqlmodel import Session, col

from allot_api.admission.admit import admit
from allot_api.admission.dry_run import what_would_happen
from allot_api.admission.limits import Limiter
from allot_api.admission.resuming import check_can_resume
from allot_api.admission.submission import Submission
from allot_api.context import Caller, Context, KnownToken, Person, Services, caller_with
from allot_api.infra.scopes import SLURM, check_may_sign_a_job_in
from allot_api.jobs import extending
from allot_api.jobs.cancelling import CancelBlocker, cancel_blocker, cancel_selection, jobs_where
from allot_api.jobs.groups import check_room, find_group
from allot_api.jobs.holding import check_may_replace_hold
from allot_api.jobs.idle_clusters import idle_clusters_for
from allot_api.views.job_search import find_page
from allot_api.views.jobs import NewJob, find_job, find_own_job, views
from allot_core.api.model import JobState
from allot_protocol.base import units
from allot_protocol.base.fields import Label
from allot_protocol.base.paging import Page
from allot_protocol.base.problems import ProblemError
from allot_protocol.jobs.control import Cancel, Extend, JobFilter, JobSelection
from allot_protocol.jobs.specs import JobSpec
from allot_protocol.views.control import Cancellation, IdleCluster, Protection
from allot_protocol.views.jobs import DryRun, Job
from allot_store import journal
from allot_store.repositories import digest, lock_enabled
from allot_store.tables import JobRow, UserRow

router = APIRouter(prefix="/jobs", tags=["jobs"])


@router.post(
    "", status_code=201, response_model=Job | DryRun, responses={200: {"model": DryRun, "description": "A dry run"}}
)
async def submit_job(
    services: Services,
    token: KnownToken,
    spec: JobSpec,
    dry_run: Annotated[bool, Query(description="Store nothing; say what would happen.")] = False,
    idempotency_key: Annotated[Label | None, Header(description="Repeating it gives the same job.")] = None,
) -> Response:
    """Submit a job. One that could never run is refused, and one that only has to wait is accepted."""
    if dry_run:
        caller = await run_in_threadpool(caller_with, services, token, "POST /v1/jobs")
        if spec.signed_in:
            check_may_sign_a_job_in(caller.token.scope)
        rehearsal = await run_in_threadpool(dry_run_of, services, caller.user, spec)
        return Response(rehearsal.model_dump_json(), media_type="application/json")
    return accepted(await services.submissions.submit(Submission(digest(token), spec, idempotency_key or None)))


def accepted(job: Job) -> Response:
    return Response(job.model_dump_json(), 201, {"Location": f"/v1/jobs/{job.id}"}, "application/json")


def dry_run_of(services: Context, user: UserRow, spec: JobSpec) -> DryRun:
    """Returns what would happen to a job if it were submitted now."""
    return rehearse(services, user, admitted_for_dry_run(services, user, spec))


def admitted_for_dry_run(services: Context, user: UserRow, spec: JobSpec, members: int = 0) -> NewJob:
    """Makes the checks of a submission, of one job or of a group with this many members, and stores nothing."""
    site_cache = services.site_cache
    with services.database.reading() as session:
        inventory, budgets = site_cache.inventory(session), site_cache.budgets(session)
        job = admit(inventory, budgets, user, spec, now := units.now(), "sweep" if members else None)
        check_room(session, user.name, members, inventory.settings.limits.jobs_per_person)
        Limiter(session, inventory, budgets, now, needs_lock=False).take([job] * (members or 1))
        # A dry run need not have uploaded its files.
        services.references.check(session, user.name, spec.model_copy(update={"snapshot": None}))
        check_can_resume(session, inventory, budgets.tree, job)
    return job


def rehearse(services: Context, user: UserRow, job: NewJob) -> DryRun:
    return services.dry_runs.run(user.name, partial(what_would_happen, row=job))


@router.get("")
def list_jobs(services: Services, user: Person, wanted: Annotated[JobFilter, Query()]) -> Page[Job]:
    """List everybody's jobs, newest first."""
    with services.database.reading() as session:
        budgets = services.site_cache.budgets(session)
        subtree = None if wanted.budget is None else budgets.below(budgets.find(wanted.budget, "budget"))
        if wanted.owner is not None and session.get(UserRow, wanted.owner) is None:
            raise ProblemError(422, f"There is no user '{wanted.owner}'.", "`allot users` lists them.", "owner")
        group = None if wanted.group is None else find_group(session, wanted.group).id
        rows, cursor = find_page(session, user, wanted, subtree, group)
        return Page(items=views(session, services.site_cache, user, rows), next=cursor)


@router.get("/{job_id}")
def read_job(services: Services, user: Person, job_id: str) -> Job:
    """Read one job, with its attempts and the reason why it waits."""
    with services.database.reading() as session:
        return views(session, services.site_cache, user, [find_job(session, job_id)])[0]


@router.get("/{job_id}/idle-clusters")
def list_idle_clusters(services: Services, user: Person, job_id: str) -> Page[IdleCluster]:
    """List the clusters in which a waiting job would start at once, if it were changed to name them."""
    return Page(items=idle_clusters_for(services, user, job_id))


@router.post("/cancel")
def cancel_jobs(
    services: Services,
    caller: Caller,
    wanted: JobSelection,
    dry_run: Annotated[bool, Query(description="Only count them.")] = False,
) -> Cancellation:
    """Cancel many jobs at once.

    To cancel no more than a dry run counted, send its `ids`. The request may be repeated.
    """
    with services.database.reading() if dry_run else services.writing_with_outbox() as session:
        budgets = services.site_cache.budgets(session)
        only_own = caller.token.scope == SLURM
        return cancel_selection(session, caller.user, budgets, wanted, units.now(), dry_run=dry_run, only_own=only_own)


@router.post("/{job_id}/cancel", status_code=202)
def cancel_job(services: Services, user: Person, job_id: str, request: Cancel | None = None) -> Job:
    """Cancel a job, which gets its grace if it runs.

    A manager may cancel what is not protected in their budgets. The request may be repeated.
    """
    force = request is not None and request.force
    with services.writing_with_outbox() as session:
        row = find_job(session, job_id)
        (facts,) = jobs_where(session, col(JobRow.id) == row.id)
        bar = cancel_blocker(facts, user, services.site_cache.budgets(session), units.now(), force=force)
        if bar is CancelBlocker.NOT_PERMITTED:
            remedy = "Ask them, a manager of its budget, or an admin."
            raise ProblemError(403, f"Job {job_id} belongs to {row.owner}.", remedy)
        (job,) = views(session, services.site_cache, user, [row])
        if not job.ended and row.cancelled_by is None:
            if bar is CancelBlocker.PROTECTED:
                cause = f"Job {job_id} belongs to {row.owner}, and is protected."
                or_else = "cancel it with --force" if user.admin else "ask them or an admin"
                raise ProblemError(409, cause, f"Wait until it is not, or {or_else}.", "force")
            row.cancelled_by = user.name
            post_job_change(session, user, row, "job.cancel", force=force)
        return job


@router.post("/{job_id}/extend")
def extend_job(
    services: Services,
    user: Person,
    job_id: str,
    request: Extend,
    idempotency_key: Annotated[Label | None, Header(description="Repeating it extends the job only once.")] = None,
) -> Protection:
    """Protect a running job for longer. The scheduler decides, and a 409 says why not."""
    return extending.extend(services, user, job_id, request, idempotency_key)


@router.post("/{job_id}/hold", status_code=202)
def hold_job(services: Services, user: Person, job_id: str) -> Job:
    """Keep a job from starting. One that runs goes on, and is held if it is requeued."""
    return _set_held(services, user, job_id, held=True)


@router.post("/{job_id}/release", status_code=202)
def release_job(services: Services, user: Person, job_id: str) -> Job:
    """Let a held job start. It has kept its age."""
    return _set_held(services, user, job_id, held=False)


def _set_held(services: Context, user: UserRow, job_id: str, *, held: bool) -> Job:
    with services.writing_with_outbox() as session:
        row = find_own_job(session, user, job_id)
        if (job := views(session, services.site_cache, user, [row])[0]).ended:
            raise ProblemError(409, f"Job {job_id} has ended as {job.state}.", "Submit it again to run it again.")
        if not held:
            lock_enabled(session, row.owner)
        check_may_replace_hold(user, job_id, row.held_by)
        if row.held_by != (held_by := user.name if held else None):
            row.held_by = held_by
            post_job_change(session, user, row, "job.hold" if held else "job.release")
        return views(session, services.site_cache, user, [row])[0]


def is_protected(job: Job) -> bool:
    if not job.min_runtime or job.state not in (JobState.STARTING, JobState.RUNNING):
        return False
    until = job.attempts[-1].protected_until
    return until is None or units.now() < units.from_datetime(until)


def post_job_change(session: Session, user: UserRow, row: JobRow, action: str, **details: object) -> None:
    """Tells the scheduler of a change to a job through the outbox, and records it in the audit log."""
    journal.post(session, journal.Topic.JOB, row.id)
    journal.audit(session, user.name, action, f"jobs/{row.id}", **details)
