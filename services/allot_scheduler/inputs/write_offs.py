"""Ends the records that were cancelled or removed while they were set aside.

The core fails on those records, so this changes their rows directly.
"""

from collections.abc import Iterable

from sqlalchemy import ColumnElement, case, null
from sqlmodel import Session, col, select, update

from allot_core.api.events import add_barrier, end_job
from allot_core.api.model import BARRIER_MARK, BookingState, Job, JobState, NodeState, Outcome, RolloutState, Shape
from allot_core.api.scheduling import Site
from allot_scheduler.inputs.outbox import record_of
from allot_store import journal
from allot_store.db import batches, upsert
from allot_store.repositories import awaited_by, group_number, load_results, load_starts
from allot_store.snapshot import RecordKey, RecordKind, SetAside
from allot_store.tables import (
    AttemptRow,
    BookedChargeRow,
    BookingRow,
    BookingStatusRow,
    ChargeRow,
    JobRow,
    JobStatusRow,
    NodeRow,
    NodeStatusRow,
    RolloutRow,
    RolloutStatusRow,
)


def write_off(session: Session, aside: SetAside, now: int) -> set[RecordKey]:
    """Ends the set-aside records that people have cancelled or removed, and returns them."""
    ended = {
        *(RecordKey(RecordKind.JOB, str(job_id)) for job_id in _end_jobs(session, aside, now)),
        *(RecordKey(RecordKind.BOOKING, str(number)) for number in _end_bookings(session, aside, now)),
        *(RecordKey(RecordKind.ROLLOUT, str(number)) for number in _end_rollouts(session, aside)),
    }
    events = journal.unhandled(session, journal.FOR_SCHEDULER) if ended else []
    journal.mark_handled(session, [row for row in events if record_of(row) in ended])
    return ended | {RecordKey(RecordKind.NODE, name) for name in _empty_removed_nodes(session, aside)}


def catch_up_with_write_offs(session: Session, site: Site, now: int) -> None:
    """Releases or cancels the jobs that still wait for one that was written off, by ending a stand-in for it."""
    awaited = {
        each
        for each in site.dependents.keys() - site.jobs.keys() - site.groups.keys()
        if each.isdecimal() or group_number(each)
    }
    for ended, result in load_results(session, awaited).items() if awaited else ():
        site.jobs[ended] = stand_in = Job(ended, "", None, Shape(0), (), 0, 0, now, 0, held=True)
        end_job(site, stand_in, result, "", now)
        del site.plan.changes.jobs[stand_in]
    # A barrier may have ended while a member that waits for it was set aside.
    for name in sorted(each for each in site.dependents.keys() - site.barriers.keys() if each.startswith(BARRIER_MARK)):
        after = awaited_by(session, name)
        add_barrier(
            site, name, after, load_results(session, (each.id for each in after)), now, load_starts(session, after)
        )


def _end_jobs(session: Session, aside: SetAside, now: int) -> list[int]:
    """Ends the cancelled jobs.

    An attempt is charged until now, since its GPUs were kept for it. Its node stops it once the orders no longer list
    it.
    """
    columns = select(JobRow.id, JobRow.owner, JobRow.cancelled_by, JobStatusRow.job_id).outerjoin(JobStatusRow)
    is_cancelled = aside.covers(RecordKind.JOB, JobRow.id), col(JobRow.cancelled_by).is_not(None)
    jobs = session.exec(columns.where(*is_cancelled)).all()
    counts = dict.fromkeys(("attempts", "retries_used", "launch_failures", "ran_for", "last_attempt"), 0)
    for job_id, owner, by, has_status in jobs:
        note = f"Cancelled by {by}, while it was set aside."
        end = {"state": JobState.CANCELLED, "cancelled": True, "ended_at": now, "note": note}
        end |= dict.fromkeys(("line", "truce", "terms", "gate", "gate_details", "itinerary"), null())
        if not has_status:
            first = {"job_id": job_id, "owner": owner, "state": JobState.QUEUED, "queued_at": now, "note": ""}
            upsert(session, JobStatusRow, [first | counts | {"held": False, "cancelled": False}])
        session.exec(update(JobStatusRow).where(col(JobStatusRow.job_id) == job_id).values(end))
        attempt = update(AttemptRow).where(col(AttemptRow.job_id) == job_id, col(AttemptRow.ended_at).is_(None))
        session.exec(attempt.values(ended_at=now, outcome=Outcome.CANCELLED, end_reason=note))
    ids = [job[0] for job in jobs]
    for some in batches(ids):
        _close(session, ChargeRow, col(ChargeRow.job_id).in_(some), now)
        _close(session, BookedChargeRow, col(BookedChargeRow.credit_for).in_(list(map(str, some))), now)
    return ids


def _close(session: Session, table: type[ChargeRow | BookedChargeRow], which: ColumnElement[bool], now: int) -> None:
    still_open = update(table).where(which, col(table.until).is_(None))
    session.exec(still_open.values(until=case((col(table.since) > now, table.since), else_=now)))


def _end_bookings(session: Session, aside: SetAside, now: int) -> Iterable[int]:
    has_ended = col(BookingRow.cancelled_by).is_not(None) | (col(BookingRow.until) <= now)
    ended = select(BookingRow.id, BookingRow.cancelled_by).where(
        aside.covers(RecordKind.BOOKING, BookingRow.id), has_ended
    )
    for number, by in session.exec(ended).all():
        state, message = (BookingState.CANCELLED, f"{by} cancelled it.") if by else (BookingState.OVER, "It is over.")
        status = {"booking_id": number, "state": state, "message": message, "held_gpus": 0, "stakes": []}
        upsert(session, BookingStatusRow, [status])
        yield number


def _end_rollouts(session: Session, aside: SetAside) -> Iterable[int]:
    is_cancelled = aside.covers(RecordKind.ROLLOUT, RolloutRow.id), col(RolloutRow.cancelled_by).is_not(None)
    for number, by in session.exec(select(RolloutRow.id, RolloutRow.cancelled_by).where(*is_cancelled)).all():
        status = {"rollout_id": number, "state": RolloutState.CANCELLED, "message": f"{by} cancelled it.", "done": []}
        upsert(session, RolloutStatusRow, [status])
        yield number


def _empty_removed_nodes(session: Session, aside: SetAside) -> Iterable[str]:
    """Clears the status of removed nodes. The core then reads each as having no hardware, and loses its attempts."""
    removed = select(NodeRow.name).where(
        aside.covers(RecordKind.NODE, NodeRow.name), col(NodeRow.token_digest).is_(None)
    )
    blank: dict[str, object] = dict.fromkeys(("gpus", "millicpus", "memory"), 0) | {
        "drains": {},
        "withheld": [],
        "jobs": [],
    }
    blank |= {"health": null(), "devices": null(), "state": NodeState.UNREACHABLE}
    has_contents = (
        (col(NodeStatusRow.millicpus) != 0)
        | col(NodeStatusRow.health).is_not(None)
        | col(NodeStatusRow.devices).is_not(None)
    )
    for name in session.exec(removed.join(NodeStatusRow).where(has_contents)).all():
        session.exec(update(NodeStatusRow).where(col(NodeStatusRow.name) == name).values(blank))
        yield name
