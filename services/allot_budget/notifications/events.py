"""Turns events of watched jobs and of nodes into notifications. An event that is seen twice makes only one."""

import hashlib
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from sqlmodel import Session, col, delete, func, select

from allot_core.api.model import JobState, Outcome, Policy
from allot_core.api.units import DAY, duration, moment
from allot_store import journal
from allot_store.db import Database
from allot_store.repositories import (
    IS_CURRENT,
    StoredSpec,
    count_states,
    group_id,
    load_settings,
    lock_site,
    result_if_ended,
)
from allot_store.snapshot import SPEC_TEXT, WITHOUT_SPEC, read_spec
from allot_store.tables import AttemptRow, GpuUseRow, GroupRow, JobRow, JobStatusRow, NotificationRow

PENDING, SENT, FAILED, DROPPED = "pending", "sent", "failed", "dropped"
PROTECTION_ENDING = "protection_ending"
NODE_MARK, RECORD_MARK = "nodes/", "records/"

_DEFAULT_EVENTS = ("failed", "finished", "idle", "late")
_BATCH_SIZE, _ATTEMPTS = 1000, 20
_STALE, _KEPT = 7 * DAY, 30 * DAY
_JOBS = select(JobRow, SPEC_TEXT).options(WITHOUT_SPEC)


class _Event(NamedTuple):
    name: str
    attempt: int
    at: int
    text: str


def record_job_events(database: Database, now: int) -> None:
    """Stores the notifications for the watched jobs that the outbox says have changed."""
    with database.reading() as session:
        outbox = journal.unhandled(session, [journal.Topic.WATCHED_JOB], _BATCH_SIZE)
        if not outbox:
            return
        jobs = session.exec(_JOBS.where(col(JobRow.id).in_({row.details["job"] for row in outbox})))
        specs = ((job, read_spec(job.id, text, StoredSpec.model_validate)) for job, text in jobs)
        policy, subjects = (
            load_settings(session).core_policy(),
            {_subject(job): (job, spec) for job, spec in specs if spec},
        )
        rows = [row for each in subjects.values() for row in _rows(session, *each, policy) if row.at > now - _STALE]
    with database.writing() as session:
        lock_site(session)  # Against another budget service that has noticed the same.
        session.add_all([row for row in rows if session.get(NotificationRow, row.id) is None])
        journal.mark_handled(session, outbox)
        is_over = col(NotificationRow.state).in_([SENT, FAILED, DROPPED])
        session.exec(delete(NotificationRow).where(is_over, col(NotificationRow.due_at) < now - _KEPT))


def record_alerts(database: Database) -> None:
    """Stores a notification of each alert in the outbox, for each of the operator's destinations."""
    with database.reading() as session:
        if not journal.unhandled(session, [journal.Topic.ALERT], 1):
            return
    with database.writing() as session:
        destinations = dict.fromkeys(lock_site(session).repair.notify)
        outbox = journal.unhandled(session, [journal.Topic.ALERT], _BATCH_SIZE)
        for alert, destination in itertools.product((row.details for row in outbox), destinations):
            event = _Event(alert["kind"], 0, alert["at"], alert["text"])
            subject = f"{NODE_MARK}{alert['node']}" if "node" in alert else f"{RECORD_MARK}{alert['about']}"
            session.merge(_row(subject, 0, event, destination))
        journal.mark_handled(session, outbox)


def _subject(job: JobRow) -> str:
    return str(job.id) if job.group_id is None else group_id(job.group_id)


def _rows(session: Session, job: JobRow, spec: StoredSpec, policy: Policy) -> Iterator[NotificationRow]:
    if not spec.notify:
        return
    for event in _of_job(session, job, policy) if job.group_id is None else _of_group(session, job.group_id):
        for destination in dict.fromkeys(spec.notify) if event.name in (spec.notify_on or _DEFAULT_EVENTS) else ():
            yield _row(_subject(job), job.id, event, destination)


def _row(subject: str, job_id: int, event: _Event, destination: str) -> NotificationRow:
    return NotificationRow(
        id=hashlib.sha256(repr((subject, event[:3], destination)).encode()).hexdigest()[:32],
        subject=subject,
        job_id=job_id,
        attempt=event.attempt,
        destination=destination,
        event=event.name,
        text=event.text,
        at=event.at,
        due_at=event.at,
        state=PENDING,
        tries=0,
    )


def _of_job(session: Session, job: JobRow, policy: Policy) -> Iterator[_Event]:
    status, it = session.get_one(JobStatusRow, job.id), f"Job {job.id}{f' ({job.name})' if job.name else ''}"
    latest = select(AttemptRow).where(AttemptRow.job_id == job.id).order_by(col(AttemptRow.number).desc())
    for attempt in session.exec(latest.limit(_ATTEMPTS)).all():
        yield from _of_attempt(session, attempt, it, policy, is_session=job.wanted_attempts is not None)
    if status.itinerary and (late_since := status.itinerary.get("late_since")):
        yield _Event("late", 0, late_since, f"{it} is late. {status.itinerary['warning']}")
    if status.ended_at and status.state == JobState.SUCCEEDED:
        yield _Event("finished", status.attempts, status.ended_at, f"{it} succeeded.")
    elif status.ended_at and not status.cancelled:
        yield _Event("failed", status.attempts, status.ended_at, f"{it} has ended as {status.state}. {status.note}")


def _of_attempt(
    session: Session, attempt: AttemptRow, it: str, policy: Policy, *, is_session: bool
) -> Iterator[_Event]:
    if attempt.running_at is None:
        return
    number, until = attempt.number, attempt.protected_until
    yield _Event(
        "started", number, attempt.running_at, f"{it} started on {attempt.replicas[0]['node']}, attempt {number}."
    )
    if attempt.ended_at is not None:
        if attempt.outcome in (Outcome.PREEMPTED, Outcome.DRAINED, Outcome.LOST):
            yield _Event("preempted", number, attempt.ended_at, f"{it} was {attempt.outcome}. {attempt.end_reason}")
        return
    if early := policy.warning_before(until - attempt.running_at):
        text = f"{it} is protected until {moment(until)}. After that it may have to give way."
        yield _Event(PROTECTION_ENDING, number, until - early, text)
    uses = session.exec(select(GpuUseRow).where(GpuUseRow.job_id == attempt.job_id, GpuUseRow.attempt == number)).all()
    since = [
        use.idle_since for use in uses if use.idle_since and use.samples[-1][1] >= use.idle_since + policy.idle_after
    ]
    if len(since) == len(attempt.replicas):
        fate = f" It is parked in {duration(policy.warning)}, or when its protection ends." if is_session else ""
        text = f"{it} has left its GPUs idle since {moment(max(since))}.{fate}"
        yield _Event("idle", number, max(since) + policy.idle_after, text)


def _of_group(session: Session, number: int) -> Iterator[_Event]:
    states, group = count_states(session, [number])[number], session.get_one(GroupRow, number)
    it = f"Group {group_id(number)}{f' ({group.name})' if group.name else ''}"
    yield from _first_to_be_late(session, number, it)
    if (result := result_if_ended(states)) in (JobState.SUCCEEDED, JobState.FAILED):
        ended_at = session.exec(
            select(func.max(JobStatusRow.ended_at)).join(JobRow).where(JobRow.group_id == number)
        ).one()
        counts = ", ".join(f"{jobs:,} {state}" for state, jobs in sorted(states.items()))
        text = f"{it} has ended: {counts}."
        yield _Event("finished" if result is JobState.SUCCEEDED else "failed", 0, ended_at or 0, text)


def _first_to_be_late(session: Session, number: int, it: str) -> Iterator[_Event]:
    """Yields one event for a group's first late member, and none for the members that are late after it."""
    told = select(NotificationRow.id).where(
        NotificationRow.subject == group_id(number), NotificationRow.event == "late"
    )
    if session.exec(told.limit(1)).first():
        return
    itinerary: Any = col(JobStatusRow.itinerary)
    late = select(JobStatusRow).join(JobRow).where(JobRow.group_id == number, IS_CURRENT, ~col(JobStatusRow.cancelled))
    late = late.where(itinerary["warning"].as_string() != "").order_by(col(JobRow.id))
    if (status := session.exec(late.limit(1)).first()) and status.itinerary:
        text = f"{it} has a member that is late, job {status.job_id}. {status.itinerary['warning']}"
        yield _Event("late", 0, status.itinerary["late_since"], text)
