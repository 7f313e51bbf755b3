"""Decides who may hold and release a job, and holds or releases all members of a group at once."""

from sqlmodel import Session, col, select, update

from allot_api.jobs.groups import find_own_group
from allot_protocol.base.problems import ProblemError
from allot_store import journal
from allot_store.db import batches
from allot_store.repositories import HELD_BY_DISABLING, lock_enabled
from allot_store.tables import GroupRow, JobRow, JobStatusRow, UserRow


def check_may_replace_hold(user: UserRow, job_id: object, held_by: str | None) -> None:
    """Refuses an owner who would lift an admin's hold, or make it their own."""
    if held_by not in (None, user.name, HELD_BY_DISABLING) and not user.admin:
        raise ProblemError(403, f"Job {job_id} was held by {held_by}.", "Ask an admin to release it.")


def set_members_held(session: Session, user: UserRow, written: str, *, held: bool) -> GroupRow:
    """Holds or releases all of a group's members that have not ended, or else none of them."""
    group, holder = find_own_group(session, user, written), user.name if held else None
    if not held:
        lock_enabled(session, group.owner)
    members = select(JobRow.id, JobRow.held_by).outerjoin(JobStatusRow).where(JobRow.group_id == group.id)
    live = session.exec(members.where(col(JobStatusRow.ended_at).is_(None)).order_by(col(JobRow.id))).all()
    for job_id, held_by in live:
        check_may_replace_hold(user, job_id, held_by)
    # A hold goes to the last first, so that the scheduler starts none in the place of one that it has just held.
    if ids := [job_id for job_id, held_by in (reversed(live) if held else live) if held_by != holder]:
        for some in batches(ids):
            session.exec(update(JobRow).where(col(JobRow.id).in_(some)).values(held_by=holder))
        journal.post_jobs(session, ids)
        journal.audit(session, user.name, "group.hold" if held else "group.release", f"groups/{written}", jobs=len(ids))
    return group
