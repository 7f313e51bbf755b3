"""Defines the routes by which Slurm's commands submit and change jobs, read scripts, and learn the site's names."""

from typing import Annotated, Any

import anyio
from fastapi import APIRouter, Header, Query, Response
from sqlmodel import Session

from allot_api.admission import environments
from allot_api.admission.admit import validated
from allot_api.admission.slurm import lookups, scripts
from allot_api.admission.slurm.names import SiteNames
from allot_api.admission.slurm.translation import in_slurms_words
from allot_api.admission.submission import Submission
from allot_api.context import Caller, Context, Person, Services
from allot_api.infra.scopes import may_sign_a_job_in
from allot_api.jobs.arrays import store_array
from allot_api.jobs.slurm_changes import changes_for
from allot_api.routes.jobs.details import store_change
from allot_api.routes.jobs.submitting import accepted, admitted_for_dry_run, rehearse
from allot_api.views.jobs import find_own_job, views
from allot_protocol.base import units
from allot_protocol.base.fields import Label
from allot_protocol.base.problems import ProblemError
from allot_protocol.jobs.slurm import MOST_CHANGED_AT_ONCE, SlurmChange, SlurmSubmission
from allot_protocol.jobs.spec_forms import JobChange
from allot_protocol.jobs.specs import JobSpec, SlurmRequest
from allot_protocol.slurm.layout import cpus_on_nodes
from allot_protocol.views.jobs import Job
from allot_protocol.views.slurm import SlurmDryRun, SlurmJob, SlurmNames
from allot_store import journal
from allot_store.repositories import SignedIn, lock_site
from allot_store.tables import JobRow, UserRow

router = APIRouter(tags=["slurm"])


@router.post(
    "/slurm/jobs",
    status_code=201,
    response_model=Job | SlurmDryRun,
    responses={200: {"model": SlurmDryRun, "description": "A dry run"}},
)
def submit_slurm_job(
    services: Services,
    caller: Caller,
    submission: SlurmSubmission,
    dry_run: Annotated[bool, Query(description="Store nothing; say what would happen.")] = False,
    idempotency_key: Annotated[Label | None, Header(description="Repeating it gives the same job.")] = None,
) -> Response:
    """Submit a job or an array in Slurm's terms, as sbatch does.

    The answer is the job, or the array's first member. Its `slurm.notices` say what will differ from Slurm.
    """
    submission = submission.model_copy(update={"job": _completed(services, caller, submission)})
    user, key = caller.user, idempotency_key or None
    if dry_run:
        return Response(_dry_run(services, user, submission).model_dump_json(), media_type="application/json")
    if not submission.array:
        one = Submission(caller.token.digest, submission.job, key, submission.script)
        return accepted(anyio.from_thread.run(services.submissions.submit, one))
    with services.writing_with_outbox() as session:
        first = store_array(services, session, user, submission, key, units.now())
        return accepted(views(session, services.site_cache, user, [first])[0])


def _completed(services: Context, caller: SignedIn, submission: SlurmSubmission) -> JobSpec:
    """Returns the job with its script's id, its sign-in, and Allot's ids for what it names in Slurm's."""
    spec, record, user = submission.job, submission.record, caller.user
    notices = []
    why_clean = environments.why_not_inherited(services.vault, user)
    if why_clean and spec.inherited_env:
        notices.append(f"Your environment is not passed on, since {why_clean}.")
    # Its token is as safe on the node as an environment is.
    if why_not := why_clean if may_sign_a_job_in(caller.token.scope, record) else "your token has a scope":
        notices.append(f"Slurm's commands are not signed in inside the job, since {why_not}.")
    script = submission.script and scripts.id_of(user.name, submission.script)
    fields: dict[str, Any] = {"signed_in": not why_not}
    if submission.awaited or record.reservation:
        with services.database.reading() as session, in_slurms_words():
            fields["depends_on"] = [*spec.depends_on, *lookups.with_own_ids(session, submission.awaited)]
            if record.reservation:
                budgets = services.site_cache.budgets(session)
                booking = lookups.booking_named(session, budgets, user.name, record.reservation, now := units.now())
                fields |= lookups.fields_for_booking(budgets, spec, booking, now)
                notices.append(lookups.notice_of_booking(budgets, record, booking))
    fields["slurm"] = record.model_copy(update={"script": script or None, "notices": notices})
    return validated(spec.given | fields, JobSpec)


def _dry_run(services: Context, user: UserRow, submission: SlurmSubmission) -> SlurmDryRun:
    job = admitted_for_dry_run(services, user, submission.job, len(submission.indices))
    record, outcome = SlurmJob.model_validate(job.spec["slurm"]), rehearse(services, user, job)
    replicas = len(outcome.placement) or job.spec.get("min_replicas") or job.spec["replicas"]
    cpus = sum(cpus_on_nodes(record, replicas, job.spec["gpus"], 0))
    return SlurmDryRun(**vars(outcome), slurm=record, replicas=replicas, cpus=cpus)


@router.patch("/slurm/jobs/{job_id}")
def change_slurm_job(services: Services, user: Person, job_id: str, change: SlurmChange) -> Job:
    """Change a job's `slurm` record, as `scontrol update` does. Its clusters, budget and times follow."""
    with services.writing_with_outbox() as session, in_slurms_words():
        lock_site(session)
        row = find_own_job(session, user, job_id)
        limits = {row.id: None} | _members(session, user, row, change)
        for member_id, seconds in limits.items():
            asked = change.slurm.model_dump(exclude_unset=True) | ({"time_seconds": seconds} if seconds else {})
            its_change = change.model_copy(update={"slurm": validated(asked, SlurmRequest)})
            _store(services, session, user, session.get_one(JobRow, member_id), its_change)
        return views(session, services.site_cache, user, [row])[0]


def _members(session: Session, user: UserRow, row: JobRow, change: SlurmChange) -> dict[int, int | None]:
    """Returns the ids of the members that a change lists, each with any time limit of its own."""
    if len(change.members) > MOST_CHANGED_AT_ONCE:
        cause = f"One change takes at most {MOST_CHANGED_AT_ONCE:,} members of an array."
        raise ProblemError(422, cause, "Change a range at a time, as in `JobId=123_[0-999]`.", "members")
    limits = {}
    for each in change.members:
        member = find_own_job(session, user, each.id)
        if member.id != row.id and (row.group_id is None or member.group_id != row.group_id):
            raise ProblemError(422, f"Job {member.id} is not in the array of job {row.id}.", "Leave it out.", "members")
        limits[member.id] = each.time_seconds
    return limits


def _store(services: Context, session: Session, user: UserRow, row: JobRow, change: SlurmChange) -> None:
    if change.slurm.model_fields_set or change.awaited is not None:
        changes, record = changes_for(services, session, row, change)
        stored = {"slurm": record.model_dump(mode="json", exclude_defaults=True)}
        if changes:
            row.spec = row.spec | stored  # The new time limit is checked against the new partitions.
            store_change(services, session, user, str(row.id), validated(changes, JobChange))
        row.spec = row.spec | stored
        journal.audit(session, user.name, "job.change", f"jobs/{row.id}", slurm=sorted(change.slurm.model_fields_set))
        session.flush()
    if change.job:
        store_change(services, session, user, str(row.id), change.job)


@router.get("/slurm/names")
def read_slurm_names(services: Services, user: Person) -> SlurmNames:
    """Read the site's partitions, accounts, qualities of service and features, and what each stands for."""
    with services.database.reading() as session:
        return SiteNames(services.site_cache.inventory(session), services.site_cache.budgets(session)).view(user)


@router.get("/jobs/{job_id}/script", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
def read_script(services: Services, user: Person, job_id: str) -> Response:
    """Read the script of a job that came by sbatch, byte for byte. Only its owner and admins may."""
    with services.database.reading() as session:
        script = scripts.of_job(session, find_own_job(session, user, job_id))
    if script is None:
        raise ProblemError(404, f"Job {job_id} has no batch script.", "Its `command` says what it runs.")
    return Response(script, media_type="text/plain", headers={"X-Content-Type-Options": "nosniff"})
