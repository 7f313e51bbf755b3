"""Records and shows how busy replicas' GPUs are, as a curve for each replica and as the idle time of each day."""

from typing import Any

from sqlalchemy.dialects import postgresql, sqlite
from sqlmodel import Session, col, select

from allot_core.api.model import MILLI, Policy
from allot_core.api.units import DAY
from allot_protocol.base.units import maybe_datetime, to_datetime
from allot_protocol.views.jobs import GpuSample, GpuUse
from allot_protocol.wire.replicas import Sample
from allot_store import journal
from allot_store.tables import AttemptRow, GpuUseRow, IdleTimeRow, JobStatusRow

_MOST_SAMPLES = 240
_MOST_CURVES = 64


def record(session: Session, node: str, sample: Sample, policy: Policy, now: int) -> None:
    """Stores a sample. One that is not about this node's replica, or was sent before, is ignored."""
    key = {"job_id": int(sample.job_id), "attempt": sample.attempt, "replica": sample.replica}
    attempt = session.get(AttemptRow, (key["job_id"], sample.attempt))
    if not attempt or sample.replica >= len(attempt.replicas) or attempt.replicas[sample.replica]["node"] != node:
        return
    row = session.get(GpuUseRow, key, with_for_update=True) or GpuUseRow(**key, samples=[], last_mark=-1)
    until = min(now - sample.ago_ms, attempt.ended_at or now)
    since = max(now - sample.ago_ms - sample.length_ms, attempt.started_at)
    if sample.mark <= row.last_mark or until <= since:
        return
    row.samples, row.last_mark = (
        _thinned([*row.samples, [since, until, sample.utilisation, sample.memory]]),
        sample.mark,
    )
    if sample.idle_ms < sample.length_ms or row.idle_since is None:
        row.idle_since = until - sample.idle_ms if sample.idle_ms else None
    session.add(row)
    if sample.idle_ms - sample.length_ms < policy.idle_after <= sample.idle_ms:
        journal.post(session, journal.Topic.WATCHED_JOB, job=key["job_id"])
    if gpus := min(sample.idle_gpus, len(attempt.replicas[sample.replica]["gpus"])):
        _add_idle_time(session, attempt, gpus, since, until)


def curves(session: Session, job_id: int, attempt: int | None = None, replica: int | None = None) -> list[GpuUse]:
    wanted = {"job_id": job_id, "attempt": attempt, "replica": replica}
    query = select(GpuUseRow).filter_by(**{name: value for name, value in wanted.items() if value is not None})
    rows = session.exec(query.order_by(col(GpuUseRow.attempt).desc(), col(GpuUseRow.replica)).limit(_MOST_CURVES))
    return [
        GpuUse(
            attempt=row.attempt,
            replica=row.replica,
            samples=[
                GpuSample(since=to_datetime(since), until=to_datetime(until), utilisation=busy, memory=memory)
                for since, until, busy, memory in row.samples
            ],
            idle_since=maybe_datetime(row.idle_since),
        )
        for row in rows
    ]


def _thinned(samples: list[list[Any]]) -> list[list[Any]]:
    """Keeps a curve within its limit by merging the two neighbouring samples that span the least time."""
    if len(samples) <= _MOST_SAMPLES:
        return samples
    index = min(range(len(samples) - 1), key=lambda index: samples[index + 1][1] - samples[index][0])
    pair = samples[index : index + 2]
    known = [(until - since, busy) for since, until, busy, _ in pair if busy is not None]
    mean = round(sum(time * busy for time, busy in known) / sum(time for time, _ in known), 1) if known else None
    memory = max((sample[3] for sample in pair if sample[3] is not None), default=None)
    return [*samples[:index], [pair[0][0], pair[1][1], mean, memory], *samples[index + 2 :]]


def _add_idle_time(session: Session, attempt: AttemptRow, gpus: int, since: int, until: int) -> None:
    status = session.get_one(JobStatusRow, attempt.job_id)
    whose = {"cluster": attempt.cluster, "budget_id": status.budget_id or "", "person": status.owner}
    insert = (sqlite if session.get_bind().dialect.name == "sqlite" else postgresql).insert(IdleTimeRow)
    for day in range(since // DAY, until // DAY + 1):
        amount = gpus * MILLI * (min(until, (day + 1) * DAY) - max(since, day * DAY))
        adding = insert.values(day=day, amount=amount, **whose)
        session.exec(
            adding.on_conflict_do_update(index_elements=["day", *whose], set_={"amount": IdleTimeRow.amount + amount})
        )
