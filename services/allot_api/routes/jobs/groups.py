"""Defines the routes that submit sweeps, and that list, change, cancel and retry their groups."""

from typing import Annotated

from fastapi import APIRouter, Header, Query
from sqlmodel import col, select

from allot_api.context import Caller, Person, Services
from allot_api.infra.scopes import check_may_sign_a_job_in
from allot_api.jobs import groups, retrying
from allot_api.jobs.cancelling import CancelBlocker, cancel_blocker, jobs_where
from allot_api.jobs.holding import set_members_held
from allot_core.api.model import JobState
from allot_protocol.base import units
from allot_protocol.base.fields import Label
from allot_protocol.base.paging import Page
from allot_protocol.base.problems import ProblemError
from allot_protocol.jobs.control import Cancel
from allot_protocol.jobs.groups import GroupChange, GroupFilter, Retry, Sweep
from allot_protocol.views.groups import Group
from allot_store import journal
from allot_store.db import page_of
from allot_store.repositories import IS_CURRENT
from allot_store.tables import BookingRow, GroupRow, JobRow

router = APIRouter(prefix="/groups", tags=["groups"])


@router.post("", status_code=201)
def submit_sweep(
    services: Services,
    caller: Caller,
    sweep: Sweep,
    idempotency_key: Annotated[Label | None, Header(description="Repeating it gives the same group.")] = None,
) -> Group:
    """Submit a sweep. All its members are stored, or none, and `/jobs?group=` lists them."""
    if sweep.job.signed_in:
        check_may_sign_a_job_in(caller.token.scope)
    with services.writing_with_outbox() as session:
        row = groups.store_sweep(services, session, caller.user, sweep, idempotency_key or None, units.now())
        return groups.group_views(session, [row])[0]


@router.get("")
def list_groups(services: Services, _: Person, wanted: Annotated[GroupFilter, Query()]) -> Page[Group]:
    """List everybody's groups, newest first."""
    query = select(GroupRow).where(*([GroupRow.owner == wanted.owner] if wanted.owner else []))
    with services.database.reading() as session:
        rows, cursor = page_of(session, query, col(GroupRow.id), wanted)
        return Page(items=groups.group_views(session, rows), next=cursor)


@router.get("/{group_id}")
def read_group(services: Services, _: Person, group_id: str) -> Group:
    """Read one group, with the number of its members in each state."""
    with services.database.reading() as session:
        return groups.group_views(session, [groups.find_group(session, group_id)])[0]


@router.patch("/{group_id}")
def change_group(services: Services, user: Person, group_id: str, change: GroupChange) -> Group:
    """Change how many of a group's members may be in line or running at once. Those that run go on."""
    with services.writing_with_outbox() as session:
        row = groups.find_own_group(session, user, group_id)
        if session.exec(select(BookingRow.id).where(BookingRow.group_id == row.id)).first():
            raise ProblemError(
                409, f"Group {group_id} is a service, which has no limit.", "Stop it, and start another."
            )
        if row.limit != change.limit:
            row.limit = change.limit
            journal.post(session, journal.Topic.GROUP, id=row.id)
            journal.audit(session, user.name, "group.change", f"groups/{group_id}", limit=change.limit)
        return groups.group_views(session, [row])[0]


@router.post("/{group_id}/cancel", status_code=202)
def cancel_group(services: Services, user: Person, group_id: str, request: Cancel | None = None) -> Group:
    """Cancel every member of a group that has not ended. The request may be repeated."""
    force = request is not None and request.force
    with services.writing_with_outbox() as session:
        row, budgets, now = groups.find_group(session, group_id), services.site_cache.budgets(session), units.now()
        members = jobs_where(session, col(JobRow.group_id) == row.id, IS_CURRENT) if row.owner != user.name else []
        bars = {cancel_blocker(job, user, budgets, now, force=force) for job in members}
        if CancelBlocker.NOT_PERMITTED in bars:
            remedy = "Ask them, a manager of its budget, or an admin."
            raise ProblemError(403, f"Group {group_id} belongs to {row.owner}.", remedy)
        if CancelBlocker.PROTECTED in bars:
            cause = f"Group {group_id} belongs to {row.owner}, and some of it is protected."
            rest = f"`allot cancel --group {group_id}` cancels the rest{', and --force all of it' * user.admin}."
            raise ProblemError(409, cause, rest, "force")
        if jobs := groups.cancel_members(session, user, row):
            journal.audit(session, user.name, "group.cancel", f"groups/{group_id}", force=force, jobs=jobs)
        return groups.group_views(session, [row])[0]


@router.post("/{group_id}/hold", status_code=202)
def hold_group(services: Services, user: Person, group_id: str) -> Group:
    """Hold every member of a group that has not ended. Those that run go on, and are held if they are requeued."""
    with services.writing_with_outbox() as session:
        return groups.group_views(session, [set_members_held(session, user, group_id, held=True)])[0]


@router.post("/{group_id}/release", status_code=202)
def release_group(services: Services, user: Person, group_id: str) -> Group:
    """Let the held members of a group start. If an admin has held any of them, only an admin may."""
    with services.writing_with_outbox() as session:
        return groups.group_views(session, [set_members_held(session, user, group_id, held=False)])[0]


@router.post("/{group_id}/retry", status_code=202)
def retry_group(services: Services, caller: Caller, group_id: str, request: Retry | None = None) -> Group:
    """Run each member of a group again that has failed, or that was preempted and is not resumable."""
    request = request or Retry()
    states = [JobState.FAILED, JobState.PREEMPTED, *([JobState.CANCELLED] if request.cancelled else [])]
    with services.writing_with_outbox() as session:
        row = groups.find_own_group(session, user := caller.user, group_id)
        retry = retrying.Retry(services, session, row.owner, caller.token.scope, units.now())
        if jobs := retry.members(row, states, from_scratch=request.from_scratch):
            journal.audit(session, user.name, "group.retry", f"groups/{group_id}", jobs=jobs)
        return groups.group_views(session, [row])[0]
