"""Lists and stops the work that a disabled user still has."""

from sqlmodel import Session, col, func, select

from allot_api.jobs import services as replica_sets
from allot_core.api.model import JobState
from allot_protocol.views.users import RunningJob, RunningService, Work
from allot_store import journal
from allot_store.budget_edits import is_live_booking
from allot_store.repositories import HELD_BY_DISABLING, is_live_job_of
from allot_store.tables import BookingRow, GroupRow, JobRow, JobStatusRow, UserRow


def work_of(session: Session, owner: str, now: int) -> Work:
    held = select(func.count()).where(is_live_job_of(owner), JobRow.held_by == HELD_BY_DISABLING)
    jobs = [
        RunningJob(id=str(row.id), name=row.name, is_session=row.wanted_attempts is not None)
        for row, _ in _running_jobs(session, owner)
    ]
    services = [
        RunningService(id=str(row.id), name=session.get_one(GroupRow, row.group_id).name, gpus=row.gpus)
        for row in _services(session, owner, now)
    ]
    return Work(held=session.exec(held).one(), jobs=jobs, services=services)


def stop_work(session: Session, admin: UserRow, owner: str, now: int) -> None:
    """Stops a user's jobs and services, protected or not.

    A session is parked and not cancelled, which keeps its files.
    """
    for row, attempts in _running_jobs(session, owner):
        if row.wanted_attempts is None:
            row.cancelled_by, action = admin.name, "job.cancel"
        else:
            row.wanted_attempts, action = attempts - 1, "session.park"
        journal.post(session, journal.Topic.JOB, row.id)
        journal.audit(session, admin.name, action, f"jobs/{row.id}", force=True)
    for service in _services(session, owner, now):
        replica_sets.stop(session, admin, service, force=True)


def _running_jobs(session: Session, owner: str) -> list[tuple[JobRow, int]]:
    """Returns a user's running jobs, each with the number of its attempt. A service's replicas are left out."""
    under_way = select(JobRow, JobStatusRow.attempts).join(JobStatusRow).order_by(col(JobRow.id))
    states = col(JobStatusRow.state).in_([JobState.STARTING, JobState.RUNNING])
    found = session.exec(under_way.where(states, JobStatusRow.owner == owner, col(JobRow.cancelled_by).is_(None)))
    return [(row, attempts) for row, attempts in found if not row.spec.get("service")]


def _services(session: Session, owner: str, now: int) -> list[BookingRow]:
    theirs = select(BookingRow).where(BookingRow.author == owner, col(BookingRow.group_id).is_not(None))
    return list(session.exec(theirs.where(is_live_booking(now)).order_by(col(BookingRow.id))))
