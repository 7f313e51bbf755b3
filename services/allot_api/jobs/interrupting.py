"""Checks the requests to requeue a job and to signal it, and passes them on to the scheduler."""

import secrets

from sqlmodel import Session

from allot_api.admission.admit import check_is_no_replica
from allot_api.views.jobs import find_own_job
from allot_core.api.model import Cause, JobState
from allot_protocol.base import units
from allot_protocol.base.problems import ProblemError
from allot_protocol.jobs.control import Requeue, SendSignal
from allot_store import journal
from allot_store.repositories import digest
from allot_store.tables import AttemptRow, JobRow, JobStatusRow, UserRow

_ENDS_FOR_GOOD = (Cause.CANCELLED, Cause.TIMED_OUT, Cause.FILLED_DISK)


def requeue(session: Session, user: UserRow, job_id: str, request: Requeue) -> JobRow:
    """Has a job's attempt stopped and the job queued again. For one that is queued already, it does nothing."""
    row = find_own_job(session, user, job_id)
    check_is_no_replica(row.spec.get("service", False))
    if row.wanted_attempts is not None:
        raise ProblemError(409, f"Job {row.id} is a session.", "Park it, and wake it again.")
    # With the lock, a scheduler that is ending the job either has done so, or will see this request before it commits.
    status = session.get(JobStatusRow, row.id, with_for_update={"read": True})
    if status and status.ended_at is not None:
        remedy = f"`allot retry {row.id}` runs it again, as a new job."
        raise ProblemError(409, f"Job {row.id} has ended as {status.state}.", remedy, "state")
    if not row.spec.get("resumable"):
        cause = f"Job {row.id} is not resumable, so it is never requeued."
        raise ProblemError(409, cause, "Cancel it, and submit it again.", "resumable")
    attempt = _present_attempt(session, status)
    if row.cancelled_by or (attempt and attempt.stop and attempt.stop["cause"] in _ENDS_FOR_GOOD):
        why = f"Cancelled by {row.cancelled_by}." if row.cancelled_by else attempt and (attempt.stop or {})["reason"]
        remedy = f"Once it has ended, `allot retry {row.id}` runs it again, as a new job."
        raise ProblemError(409, f"Job {row.id} is ending for good. {why}", remedy, "state")
    if attempt and request.attempt in (None, attempt.number):
        _check_may_interrupt(user, row, attempt, force=request.force)
        asked = {"attempt": attempt.number, "held": request.held}
        journal.post(session, journal.Topic.REQUEUE, None, job=row.id, by=user.name, **asked)
        journal.audit(session, user.name, "job.requeue", f"jobs/{row.id}", force=request.force, **asked)
    return row


def send_signal(session: Session, user: UserRow, job_id: str, request: SendSignal, key: str | None) -> JobRow:
    """Has a signal sent to a job's processes. The same `key` with the same request sends no second one."""
    row = find_own_job(session, user, job_id)
    status = session.get(JobStatusRow, row.id)
    if (attempt := _present_attempt(session, status)) is None or attempt.running_at is None:
        cause = f"Job {row.id} is not running: it is {status.state if status else JobState.QUEUED}."
        raise ProblemError(409, cause, "Only a job that runs has processes to signal.", "state")
    _check_may_interrupt(user, row, attempt, force=request.force)
    to = request.to if request.step is None else "steps"
    asked = {"attempt": attempt.number, "signal": request.signal, "to": to, "step": request.step}
    request_id = digest(f"{user.name} {asked} {key or secrets.token_hex()}")[:16]
    journal.post(session, journal.Topic.SIGNAL, None, job=row.id, id=request_id, **asked)
    journal.audit(session, user.name, "job.signal", f"jobs/{row.id}", force=request.force, **asked)
    return row


def _present_attempt(session: Session, status: JobStatusRow | None) -> AttemptRow | None:
    if status is None or status.state == JobState.QUEUED or status.ended_at is not None:
        return None
    return session.get_one(AttemptRow, (status.job_id, status.last_attempt))


def _check_may_interrupt(user: UserRow, row: JobRow, attempt: AttemptRow, *, force: bool) -> None:
    """Refuses an admin who would break someone else's protection without saying so."""
    if row.owner != user.name and not force and attempt.stop is None and units.now() < attempt.protected_until:
        cause = f"Job {row.id} belongs to {row.owner}, and is protected."
        raise ProblemError(409, cause, "Wait until it is not, or do it with --force.", "force")
