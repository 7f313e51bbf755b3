"""Reading the intervals from which both the standings and the ledger are derived."""

from sqlalchemy import select
from sqlmodel import Session

from allot_core.usage import Charge, Lane, Span
from allot_store.tables.scheduler import ChargeRow, LevelRow

ENTITLEMENT, DEMAND, BOOKED = "entitlement", "demand", "booked"

_END_OF_TIME = 2**62


def load_charges(session: Session, start: int, end: int = _END_OF_TIME) -> list[Charge]:
    """Those for booked GPUs that no charged job used have no job and no owner."""
    unused = [
        Charge(span.cluster, span.budget, span.rate, span.since, span.until, "", 0, 0, "", Lane.ORDINARY, span.since)
        for span in load_levels(session, BOOKED, start, end)
    ]
    table = ChargeRow.metadata.tables["charges"].columns
    fields = (
        "cluster",
        "budget_id",
        "rate",
        "since",
        "until",
        "job_id",
        "attempt",
        "part",
        "owner",
        "lane",
        "granted_until",
    )
    # Two queries, since for `OR` SQLite would rather read the whole table than use the index twice.
    return unused + [
        Charge(cluster, budget, rate, since, until, str(job_id), attempt, part, owner, Lane(lane), granted_until)
        for lasts in (table.until.is_(None), table.until > start)
        for cluster, budget, rate, since, until, job_id, attempt, part, owner, lane, granted_until in (
            session.connection().execute(select(*table[fields]).where(lasts, table.since < end))
        )
    ]


def load_levels(session: Session, kind: str, start: int = _END_OF_TIME, end: int = _END_OF_TIME) -> list[Span]:
    """By default, only those that hold now."""
    table = LevelRow.metadata.tables["levels"].columns
    levels = select(*table["cluster", "budget_id", "rate", "since", "until"])
    return [
        Span(*row)
        for lasts in (table.until.is_(None), table.until > start)
        for row in session.connection().execute(levels.where(table.kind == kind, lasts, table.since < end))
    ]
