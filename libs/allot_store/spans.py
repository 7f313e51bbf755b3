"""Reading the intervals from which both the standings and the ledger are derived."""

from sqlmodel import Session, col, or_, select

from allot_core.usage import Charge, Lane, Span
from allot_store.tables.scheduler import ChargeRow, LevelRow

ENTITLEMENT, DEMAND = "entitlement", "demand"

_END_OF_TIME = 2**62


def load_charges(session: Session, start: int, end: int = _END_OF_TIME) -> list[Charge]:
    lasts = or_(col(ChargeRow.until).is_(None), col(ChargeRow.until) > start)
    return [
        Charge(
            cluster=row.cluster,
            budget=row.budget_id,
            rate=row.rate,
            since=row.since,
            until=row.until,
            job_id=str(row.job_id),
            attempt=row.attempt,
            part=row.part,
            owner=row.owner,
            lane=Lane(row.lane),
            granted_until=row.granted_until,
        )
        for row in session.exec(select(ChargeRow).where(lasts, ChargeRow.since < end))
    ]


def load_levels(session: Session, kind: str, start: int = _END_OF_TIME, end: int = _END_OF_TIME) -> list[Span]:
    """By default, only those that hold now."""
    lasts = or_(col(LevelRow.until).is_(None), col(LevelRow.until) > start)
    rows = session.exec(select(LevelRow).where(LevelRow.kind == kind, lasts, LevelRow.since < end))
    return [Span(row.cluster, row.budget_id, row.rate, row.since, row.until) for row in rows]
