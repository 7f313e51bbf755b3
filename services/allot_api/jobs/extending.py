"""Asks the scheduler to protect a running job for longer, and waits for its answer."""

import secrets
import time

from sqlmodel import Session

from allot_api.context import Context
from allot_api.views.jobs import find_own_job
from allot_core.api.model import JobState
from allot_protocol.base import units
from allot_protocol.base.problems import ProblemError
from allot_protocol.jobs.control import Extend
from allot_protocol.views.control import Protection
from allot_store import journal
from allot_store.repositories import digest
from allot_store.tables import AttemptRow, ExtensionRow, JobStatusRow, UserRow

_PATIENCE_SECONDS, _PAUSE_SECONDS = 10, 0.02


def extend(services: Context, user: UserRow, job_id: str, request: Extend, key: str | None) -> Protection:
    """Extends a job's protection. The same `key` with the same request gets the first answer again."""
    length = units.millis(request.duration)
    with services.writing_with_outbox() as session:
        number = find_own_job(session, user, job_id).id
        request_id = digest(f"{user.name} {number} {length} {key or secrets.token_hex()}")
        if session.get(ExtensionRow, request_id) is None:
            attempt = _running_attempt(session, number)
            until = max(attempt.protected_until, units.now()) + length
            journal.post(
                session, journal.Topic.EXTENSION, id=request_id, job=number, attempt=attempt.number, until=until
            )
            asked = {"duration": units.format_duration(request.duration), "attempt": attempt.number}
            journal.audit(session, user.name, "job.extend", f"jobs/{number}", **asked)
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        with services.database.reading() as session:
            if answer := session.get(ExtensionRow, request_id):
                return _protection(session, answer)
        time.sleep(_PAUSE_SECONDS)
    cause = f"The scheduler has not answered within {_PATIENCE_SECONDS}s, and will decide when it is back."
    raise ProblemError(503, cause, f"`allot why {number}` then shows until when the job is protected.")


def _running_attempt(session: Session, job_id: int) -> AttemptRow:
    status = session.get(JobStatusRow, job_id)
    if status and status.state == JobState.RUNNING:
        return session.get_one(AttemptRow, (job_id, status.last_attempt))
    state = status.state if status else JobState.QUEUED
    remedies: dict[str, str] = {
        JobState.QUEUED: f"`allot change {job_id} --min-runtime` sets how long it will be protected.",
        JobState.STARTING: "Ask again once it runs.",
    }
    remedy = remedies.get(state, f"`allot why {job_id}` says why.")
    raise ProblemError(409, f"Job {job_id} is not running: it is {state}.", remedy)


def _protection(session: Session, answer: ExtensionRow) -> Protection:
    if answer.refusal is not None:
        raise ProblemError(409, f"Job {answer.job_id} is not extended. {answer.refusal}", answer.remedy, "duration")
    until = session.get_one(AttemptRow, (answer.job_id, answer.attempt)).protected_until
    return Protection(job=str(answer.job_id), attempt=answer.attempt, protected_until=units.to_datetime(until))
