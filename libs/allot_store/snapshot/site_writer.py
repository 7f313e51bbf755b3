"""Writes what a plan changed. The keys inside the JSON columns are a stored format, so they are spelt out."""

import functools
import hashlib
from collections.abc import Iterable
from typing import Any

from sqlalchemy import bindparam
from sqlmodel import Session, col, delete, insert, select

from allot_core.api.explain import what_is_awaited, why_gated, why_promised
from allot_core.api.model import (
    NO_WISHES,
    Attempt,
    BookedCharge,
    Charge,
    Extension,
    Job,
    JobState,
    Node,
    Promise,
    Replica,
    Signal,
    Span,
    Stop,
)
from allot_core.api.scheduling import Changes, LineKey, Site, line_key
from allot_core.api.units import DAY, MINUTE
from allot_store import journal
from allot_store.db.database import Values, batches, upsert
from allot_store.repositories.itineraries import stored_itinerary, stored_wishes
from allot_store.repositories.nodes import as_stored
from allot_store.repositories.spans import DEMAND, ENTITLEMENT
from allot_store.snapshot.booked_slots import booking_status
from allot_store.tables.scheduler import (
    AttemptRow,
    BarrierRow,
    BookedChargeRow,
    BookingStatusRow,
    ChargeRow,
    DemandCorrectionRow,
    ExtensionRow,
    JobStatusRow,
    LevelRow,
    NodeEventRow,
    NodeStatusRow,
    PromiseRow,
    RolloutStatusRow,
    WaitRow,
)

_DROP_PROMISES = delete(PromiseRow).where(col(PromiseRow.job_id).in_(bindparam("ids")))
_DROP_WAITS = delete(WaitRow).where(col(WaitRow.line).in_(bindparam("names")))
_LONGEST_COMMIT = 2 * MINUTE


def save_changes(session: Session, site: Site, changes: Changes, now: int) -> None:
    for jobs in batches(list(changes.jobs)):
        upsert(session, JobStatusRow, [_job_status(site, job) for job in jobs])
        session.connection().execute(_DROP_PROMISES, {"ids": [int(job.id) for job in jobs if not job.promise]})
    upsert(session, PromiseRow, [_promise(job.promise) for job in changes.jobs if job.promise])
    upsert(session, AttemptRow, [_attempt(attempt) for attempt in changes.attempts])
    upsert(session, BookingStatusRow, [booking_status(booking) for booking in changes.bookings])
    upsert(session, NodeStatusRow, [_node_status(site.nodes[name], now) for name in changes.nodes])
    upsert(session, ExtensionRow, [_extension(extension) for extension in changes.extensions])
    _save_upkeep(session, changes)
    _save_barriers(session, changes)
    _save_intervals(session, changes, now)
    for job in changes.jobs:
        if job.is_watched and _may_need_notifying(site, job):
            journal.post(session, journal.Topic.WATCHED_JOB, job=int(job.id))


def _save_intervals(session: Session, changes: Changes, now: int) -> None:
    upsert(session, ChargeRow, [_charge(charge) for charge in changes.charges if charge.job_id])
    upsert(session, BookedChargeRow, [_booked(each) for each in changes.charges if isinstance(each, BookedCharge)])
    levels = [_span(span) | {"kind": ENTITLEMENT, "cap": span.cap} for span in changes.entitlements]
    upsert(session, LevelRow, levels + [_span(span) | {"kind": DEMAND, "cap": None} for span in changes.demands])
    if changes.corrections:
        session.connection().execute(insert(DemandCorrectionRow), [_span(span) for span in changes.corrections])

    # A late event changes days that the ledger may have settled, or may settle before this is committed.
    times = [charge.until for charge in changes.charges if charge.until is not None]
    times += [*changes.backdated, *(span.since for span in changes.corrections)]
    if times and min(times) < now and min(times) // DAY < (now + _LONGEST_COMMIT) // DAY:
        journal.post(session, journal.Topic.LEDGER, day=min(times) // DAY)


def _may_need_notifying(site: Site, job: Job) -> bool:
    """Says whether a watched job may need a notification.

    A group is reported as a whole, so there only its end and a late member matter.
    """
    has_moved_on = job.ended_at and job.group not in site.groups if job.group else job.attempts or job.ended_at
    return bool(has_moved_on or (job.itinerary and job.itinerary.warning))


def _save_barriers(session: Session, changes: Changes) -> None:
    for each in changes.barriers.values():
        if each.awaited:
            upsert(session, BarrierRow, [{"id": each.id, "awaited": each.awaited, "message": what_is_awaited(each)}])
        else:
            session.exec(delete(BarrierRow).where(col(BarrierRow.id) == each.id))


def _save_upkeep(session: Session, changes: Changes) -> None:
    for each in changes.rollouts:
        status = {"rollout_id": int(each.id), "state": each.state, "message": each.message, "done": list(each.done)}
        upsert(session, RolloutStatusRow, [status])
    for event in changes.events:
        row = {"node": event.node, "at": event.at, "kind": event.kind.value, "text": event.text}
        session.connection().execute(insert(NodeEventRow), row)
        if event.calls_a_person:
            journal.post(session, journal.Topic.ALERT, None, **row)


Waits = dict[LineKey, tuple[str, str]]
"""Maps each line of the queue to the reason and the message for its wait."""


def save_waits(session: Session, waits: Waits, gone: Iterable[LineKey]) -> None:
    for names in batches([line_name(key) for key in gone]):
        session.connection().execute(_DROP_WAITS, {"names": names})
    rows = [{"line": line_name(key), "reason": reason, "message": message} for key, (reason, message) in waits.items()]
    upsert(session, WaitRow, rows)


def drop_waits_except(session: Session, lines: Iterable[LineKey]) -> None:
    for names in batches(sorted(set(session.exec(select(WaitRow.line))).difference(map(line_name, lines)))):
        session.connection().execute(_DROP_WAITS, {"names": names})


def line_of(site: Site, job: Job) -> str | None:
    return line_name(line_key(job, site.policy)) if job.state is JobState.QUEUED and not job.gate else None


@functools.lru_cache(maxsize=2**15)
def line_name(key: LineKey) -> str:
    return hashlib.blake2b(repr(key).encode(), digest_size=12).hexdigest()


def _job_status(site: Site, job: Job) -> Values:
    return {
        "job_id": int(job.id),
        "owner": job.owner,
        "budget_id": job.budget,
        "state": job.state,
        "line": line_of(site, job),
        "held": job.held,
        "cancelled": job.cancelled,
        "queued_at": job.queued_at,
        "waiting_since": job.waiting_since,
        "requeued_at": job.requeued_at,
        "attempts": job.attempts,
        "last_attempt": job.last_attempt,
        "retries_used": job.retries_used,
        "launch_failures": job.launch_failures,
        "disk_suspect_in": job.disk_suspect_in,
        "ran_for": job.ran_for,
        "truce": {"until": job.truce_until} if job.truce_until else None,
        "exit_code": job.exit_code,
        "ended_at": job.ended_at,
        "note": job.note,
        "terms": None if job.ended_at else _terms(job),
        "gate": job.gate,
        "gate_details": job.gate and {"message": why_gated(site, job), "awaited": job.awaited, "until": job.retry_at},
        "itinerary": job.itinerary and stored_itinerary(job.itinerary),
    }


def _terms(job: Job) -> dict[str, Any]:
    lengths = {"min_runtime": job.min_runtime, "grace": job.grace}
    wishes = {} if job.wishes == NO_WISHES else {"wishes": stored_wishes(job.wishes)}
    return {"priority": job.priority, "clusters": job.clusters, "after": job.after, **lengths, **wishes}


def _attempt(attempt: Attempt) -> Values:
    return {
        "job_id": int(attempt.job.id),
        "number": attempt.number,
        "cluster": attempt.cluster,
        "replicas": [_replica(replica) for replica in attempt.replicas],
        "rate": attempt.charge.rate,
        "started_at": attempt.started_at,
        "running_at": attempt.running_at,
        "protected_until": attempt.protected_until,
        "start_reason": attempt.reason,
        "stop": _stop(attempt.stop) if attempt.stop else None,
        "ended_at": attempt.ended_at,
        "outcome": attempt.outcome,
        "exit_code": attempt.exit_code,
        "end_reason": attempt.end_reason,
        "requeued_by": attempt.requeued_by,
        "signals": [_signal(signal) for signal in attempt.signals] or None,
    }


def _replica(replica: Replica) -> dict[str, Any]:
    need, ending = replica.need, replica.ending
    return {
        "node": replica.node,
        "gpus": list(replica.gpus),
        "need": {"gpus": need.gpus, "millicpus": need.millicpus, "memory": need.memory},
        **({"mig": list(need.named[0][0])} if need.named else {}),
        "acknowledged": replica.acknowledged,
        "started_at": replica.started_at,
        **({} if replica.last_sign is None else {"last_sign": replica.last_sign}),
        "ending": ending
        and {
            "kind": ending.kind,
            "at": ending.at,
            "exit_code": ending.exit_code,
            "detail": ending.detail,
            "stuck": ending.stuck,
            "log_size": ending.log_size,
            "hands_over": ending.hands_over,
            "peak_memory": ending.peak_memory,
            "signal": ending.signal,
            "out_of_memory": ending.out_of_memory,
        },
    }


def _stop(stop: Stop) -> dict[str, Any]:
    by = stop.displacer
    displacer = by and {
        "job_id": by.job_id,
        "budget": by.budget,
        "owner": by.owner,
        "min_runtime": by.min_runtime,
    }
    return {"cause": stop.cause, "at": stop.at, "reason": stop.reason, "displacer": displacer}


def _signal(signal: Signal) -> dict[str, Any]:
    return {"id": signal.id, "name": signal.name, "to": signal.to, "step": signal.step, "number": signal.number}


def _promise(promise: Promise) -> Values:
    reason, message = why_promised(promise)
    return {
        "job_id": int(promise.job.id),
        "cluster": promise.cluster,
        "nodes": list(promise.nodes),
        "start_by": promise.start_by,
        "made_at": promise.made_at,
        "firm": promise.firm,
        "lane": promise.lane,
        "basis": promise.reason,
        "reason": reason,
        "message": message,
    }


def _extension(extension: Extension) -> Values:
    return {
        "id": extension.id,
        "job_id": int(extension.job_id),
        "attempt": extension.attempt,
        "until": extension.until,
        "refusal": extension.refusal,
        "remedy": extension.remedy,
    }


def _charge(charge: Charge) -> Values:
    return {
        "job_id": int(charge.job_id),
        "attempt": charge.attempt,
        "part": charge.part,
        "cluster": charge.cluster,
        "budget_id": charge.budget,
        "owner": charge.owner,
        "lane": charge.lane,
        "rate": charge.rate,
        "since": charge.since,
        "granted_until": charge.granted_until,
        "until": charge.until,
    }


def _booked(charge: BookedCharge) -> Values:
    return _span(charge) | {"booking": charge.booking, "node": charge.node, "credit_for": charge.credit_for}


def _span(span: Span) -> dict[str, Any]:
    assert span.budget is not None
    return {
        "cluster": span.cluster,
        "budget_id": span.budget,
        "since": span.since,
        "until": span.until,
        "rate": span.rate,
    }


def _node_status(node: Node, now: int) -> Values:
    return {
        "name": node.name,
        "gpus": node.hardware.gpus,
        "millicpus": node.hardware.millicpus,
        "memory": node.hardware.memory,
        "reachable": node.reachable,
        "seen_at": node.seen_at,
        "drains": dict(node.drains),
        "withheld": sorted(node.withheld),
        "state": node.state,
        "idle_gpus": node.idle.gpus,
        "jobs": [attempt.job.id for attempt in sorted(node.attempts, key=lambda attempt: attempt.job.serial)],
        "drained_by": node.drained_by(now),
        "health": as_stored(node.health),
        "devices": {"instances": node.devices.instances, "groups": node.devices.groups} if any(node.devices) else None,
    }
