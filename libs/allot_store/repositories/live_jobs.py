"""Finds the jobs that have not ended, whether or not the scheduler has seen them yet."""

from typing import Any

from sqlalchemy import ColumnElement, CompoundSelect, union
from sqlmodel import Session, col, func, select

from allot_core.api.model import LIVE_STATES
from allot_store.tables.api import JobRow
from allot_store.tables.scheduler import JobStatusRow
from allot_store.tables.shared import JobMoveRow, OutboxRow

CURRENT_BUDGET: ColumnElement[Any] = func.coalesce(JobMoveRow.budget_id, JobRow.budget_id)
"""Selects the budget that a job belongs to now. The query needs an outer join to `JobMoveRow`."""


def live_ids(owner: str | None = None) -> CompoundSelect[Any]:
    seen = select(JobStatusRow.job_id).where(col(JobStatusRow.state).in_(LIVE_STATES))
    status = select(JobStatusRow).where(JobStatusRow.job_id == OutboxRow.job_id)
    unseen = select(OutboxRow.job_id).where(col(OutboxRow.job_id).is_not(None), ~status.exists())
    if owner is not None:
        seen = seen.where(JobStatusRow.owner == owner)
        unseen = unseen.where(select(JobRow.owner).where(JobRow.id == OutboxRow.job_id).scalar_subquery() == owner)
    return union(seen, unseen)


def count_live(session: Session, owner: str) -> int:
    return session.exec(select(func.count()).select_from(live_ids(owner).subquery())).one()


def live_jobs_by_budget(session: Session) -> dict[str, list[int]]:
    """Returns the ids of the live jobs of each budget. Free jobs are left out, since no budget pays for them."""
    jobs = select(CURRENT_BUDGET, JobRow.id).select_from(JobRow).outerjoin(JobMoveRow)
    found: dict[str, list[int]] = {}
    for budget, job_id in session.exec(jobs.where(col(JobRow.id).in_(live_ids()), ~col(JobRow.free))):
        found.setdefault(budget, []).append(job_id)
    return found
