"""Reads jobs from the database in the form that the learning library takes."""

import re
from functools import partial
from typing import Any, NamedTuple

from sqlmodel import Session, col, select

from allot_core.api.model import LIVE_STATES, JobState, Outcome
from allot_learning.api import EndedJob, JobTraits
from allot_protocol.base.units import millis, parse_duration, parse_size
from allot_protocol.jobs.forecasts import EARLY
from allot_store.db import AnyRow
from allot_store.snapshot import SPEC_TEXT, read_spec
from allot_store.tables import AttemptRow, JobRow, JobStatusRow

_LATEST = 30_000
_SCRIPT = re.compile(r"(?<=\s-m\s)[\w.]+|(?<![\w-])[\w-]+\.(?:py|sh|R|jl)\b")
_JOBS = select(JobRow.id, SPEC_TEXT, JobRow.group_id, JobRow.submitted_at).add_columns(
    *map(col, (JobRow.owner, JobRow.budget_id, JobStatusRow.state, JobStatusRow.ran_for, JobStatusRow.attempts))
)
_LIVE = _JOBS.join_from(JobStatusRow, JobRow).where(col(JobStatusRow.state).in_(LIVE_STATES))
_ENDED = (
    _JOBS.add_columns(*map(col, (AttemptRow.ended_at, AttemptRow.outcome, AttemptRow.replicas)))
    .join_from(AttemptRow, JobRow)
    .join(JobStatusRow)
    .where(col(AttemptRow.number) == JobStatusRow.last_attempt, col(JobStatusRow.ended_at).is_not(None))
    .order_by(col(AttemptRow.ended_at).desc())
    .limit(_LATEST)
)


class LiveJob(NamedTuple):
    """Describes a job that has not ended. Its traits are None if it cannot be forecast."""

    traits: JobTraits | None
    attempts: int


def live_jobs(session: Session) -> dict[int, LiveJob]:
    return {row.id: LiveJob(_traits(row), row.attempts) for row in session.connection().execute(_LIVE)}


def ended_jobs(session: Session, since: int) -> dict[int, EndedJob]:
    """Returns the latest jobs that ran and ended after `since`, in the order in which they ended."""
    rows = session.connection().execute(_ENDED.where(col(AttemptRow.ended_at) >= since))
    return dict(reversed([(row.id, _record(row, traits)) for row in rows if (traits := _traits(row))]))


def _traits(row: AnyRow) -> JobTraits | None:
    """Returns None for a session or a service, which lasts as long as its owner likes, and for a damaged spec."""
    return read_spec(row.id, row.spec_text, partial(_traits_in, row))


def _traits_in(row: AnyRow, spec: dict[str, Any]) -> JobTraits | None:
    """Reads the traits from the raw spec, since building a pydantic model for each job is slow."""
    if spec.get("session") or spec.get("service"):
        return None
    command = " ".join(spec["command"])
    script = _SCRIPT.search(command[:2000])
    return JobTraits(
        row.owner,
        row.budget_id or "",
        int(spec["gpus"]),
        int(spec["replicas"]),
        program=script[0] if script else spec["command"][0],
        task=str(hash(command)) if row.group_id is None else f"g{row.group_id}",
        min_runtime=millis(parse_duration(spec["min_runtime"])),
        timeout=millis(parse_duration(spec["timeout"] or 0)),
        estimate=millis(parse_duration(spec.get("estimate") or spec.get("time_limit") or 0)),
        memory=parse_size(spec["memory"]) if spec["memory"] else 0,
    )


def _record(row: AnyRow, traits: JobTraits) -> EndedJob:
    endings = [replica["ending"] or {} for replica in row.replicas]
    is_its_own_end = row.outcome in (Outcome.FINISHED, Outcome.FAILED, Outcome.TIMED_OUT)
    is_brief = row.ran_for < EARLY
    failed_early = (is_brief and row.outcome == Outcome.FAILED) if is_its_own_end or not is_brief else None
    # One that was preempted or lost for good would have run on for nobody knows how long.
    is_whole = is_its_own_end or (row.state == JobState.CANCELLED and row.ran_for > 0)
    # An early crash says little about the memory that a job needs, unless that was the cause.
    has_peaked = failed_early is False or any("ran out of memory" in each.get("detail", "") for each in endings)
    peak = max(each.get("peak_memory") or 0 for each in endings) if has_peaked else 0
    return EndedJob(
        traits, row.submitted_at, row.ended_at, row.ran_for if is_whole else None, peak or None, failed_early
    )
