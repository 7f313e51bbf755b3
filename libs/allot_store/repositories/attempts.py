"""Reads which of a job's stored attempts may have run, and so may have left files."""

from collections.abc import Iterable
from typing import Any

from sqlmodel import Session, col, select

from allot_core.api.model import EndingKind
from allot_store.repositories.settings import load_attempt_floor
from allot_store.tables.scheduler import AttemptRow


def may_have_run(replicas: Iterable[dict[str, Any]]) -> bool:
    """Says whether an attempt with these stored replicas may have run.

    A lost one may have, without our hearing of it.
    """
    return any(
        each["started_at"] is not None or (each["ending"] or {}).get("kind") == EndingKind.LOST for each in replicas
    )


def skipped_attempts(session: Session, job_id: int) -> list[tuple[int, int]]:
    """Returns the first and last number of each range of attempts that a restore has skipped.

    A range begins at 0 if nothing ran before it.
    """
    if not (floor := load_attempt_floor(session).of(job_id)):
        return []
    known = select(AttemptRow.number, AttemptRow.replicas).where(AttemptRow.job_id == job_id)
    skipped, last, has_run = [], 0, False
    for number, replicas in [*session.exec(known.order_by(col(AttemptRow.number))), (floor + 1, [])]:
        if number > last + 1:
            skipped.append((last + 1 if has_run else 0, number - 1))
        last, has_run = number, has_run or may_have_run(replicas)
    return skipped
