"""Measures the demand on a cluster, and how long jobs wait for it."""

import itertools
from collections import Counter
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, case, literal_column, select
from sqlmodel import Session, col, func

from allot_core.api.model import MILLI, Gate, JobState
from allot_core.api.units import DAY, HOUR, SECOND
from allot_store.repositories import DEMAND, ENTITLEMENT
from allot_store.tables import (
    AttemptRow,
    ChargeRow,
    DemandCorrectionRow,
    JobRow,
    JobStatusRow,
    LevelRow,
    PromiseRow,
    WaitRow,
)

PERIOD, _SAMPLES = 7 * DAY, 168

Levels = list[tuple[int, float]]


class Trend(NamedTuple):
    """Holds a cluster's capacity, demand and use in GPUs over time."""

    capacity: Levels
    demand: Levels
    charged: Levels
    held: Levels


class Queue(NamedTuple):
    """Summarises the jobs that wait for a cluster."""

    jobs: int
    gpus: int
    oldest: int | None
    """This is when the longest wait began. Held jobs count, but not those that wait for a time or for other jobs."""
    reasons: list[tuple[str, int]]
    median_wait: float | None
    p90_wait: float | None
    """The waits are in seconds, and are those of the jobs that first started in the last day."""


def trend(session: Session, cluster: str, now: int) -> Trend:
    first = session.scalar(select(func.min(LevelRow.since)).where(col(LevelRow.kind) == ENTITLEMENT)) or now
    step = min(PERIOD, max(HOUR, now - first)) // _SAMPLES + 1
    levels, charges = col(LevelRow.cluster) == cluster, col(ChargeRow.cluster) == cluster
    demand = _sampled(session, LevelRow, levels & (col(LevelRow.kind) == DEMAND), now, step)
    corrections = _sampled(session, DemandCorrectionRow, col(DemandCorrectionRow.cluster) == cluster, now, step)
    return Trend(
        _sampled(session, LevelRow, levels & (col(LevelRow.kind) == ENTITLEMENT), now, step),
        [(time, max(0, gpus + late)) for (time, gpus), (_, late) in zip(demand, corrections, strict=True)],
        _sampled(session, ChargeRow, charges & col(ChargeRow.budget_id).is_not(None), now, step),
        _sampled(session, ChargeRow, charges, now, step),
    )


def queue(session: Session, cluster: str, now: int) -> Queue:
    """Summarises the cluster's queue. A job counts for the first cluster that it names."""
    spec: Any = col(JobRow.spec)
    reason = case(
        (col(JobStatusRow.held), "held"),
        else_=func.coalesce(JobStatusRow.gate, PromiseRow.reason, WaitRow.reason, "new"),
    )
    since = func.coalesce(JobStatusRow.waiting_since, JobStatusRow.queued_at)
    waiting = (
        select(reason.label("why"), func.count(), func.sum(spec["gpus"].as_integer() * spec["replicas"].as_integer()))
        .add_columns(func.min(case((col(JobStatusRow.gate).is_(None), since))))
        .select_from(JobStatusRow)
        .join(JobRow)
        .outerjoin(PromiseRow, col(PromiseRow.job_id) == JobStatusRow.job_id)
        .outerjoin(WaitRow, col(WaitRow.line) == JobStatusRow.line)
        .where(col(JobStatusRow.state) == JobState.QUEUED, spec["clusters"][0].as_string() == cluster)
        .where(*(col(JobStatusRow.gate).is_distinct_from(gate) for gate in (Gate.PARKED, Gate.SERVICE)))
        .group_by(literal_column("why"))
    )
    groups = session.connection().execute(waiting).all()
    started = (
        select(col(AttemptRow.started_at) - col(JobRow.submitted_at))
        .select_from(AttemptRow)
        .join(JobRow)
        .where(col(AttemptRow.number) == 1, col(AttemptRow.cluster) == cluster, col(AttemptRow.started_at) > now - DAY)
    )
    lasting = (col(AttemptRow.ended_at).is_(None), col(AttemptRow.ended_at) > now - DAY)
    waits = sorted(wait / SECOND for lasts in lasting for wait in session.scalars(started.where(lasts)))
    return Queue(
        sum(jobs for _, jobs, _, _ in groups),
        sum(gpus for _, _, gpus, _ in groups),
        min((oldest for *_, oldest in groups if oldest is not None), default=None),
        Counter({why: jobs for why, jobs, _, _ in groups}).most_common(),
        *(waits[int(len(waits) * part)] if waits else None for part in (0.5, 0.9)),
    )


def _sampled(session: Session, table: Any, wanted: ColumnElement[bool], now: int, step: int) -> Levels:
    """Samples the summed rate of a table's intervals.

    The database sums those that begin, and those that end, between one sample and the next.
    """
    start, changes = now - step * _SAMPLES, [0] * (_SAMPLES + 1)
    for edge, sign, lasts in (
        (table.since, 1, table.until.is_(None)),
        (table.since, 1, table.until > start),
        (table.until, -1, table.until > start),
    ):
        sample = ((edge - start + step - 1) // step).label("sample")
        sums = select(sample, func.sum(table.rate)).where(wanted, lasts).group_by(literal_column("sample"))
        for index, rate in session.connection().execute(sums):
            changes[min(max(0, int(index)), _SAMPLES)] += sign * int(rate)
    return [(start + index * step, rate / MILLI) for index, rate in enumerate(itertools.accumulate(changes))]
