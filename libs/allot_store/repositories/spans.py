"""Reads the intervals of use, entitlement and demand, from which both the standings and the ledger are derived."""

from sqlalchemy import ColumnElement, select
from sqlmodel import Session

from allot_core.api.events import booked_charge
from allot_core.api.model import BookedCharge, Charge, Lane, Span
from allot_store.tables.scheduler import BookedChargeRow, ChargeRow, DemandCorrectionRow, LevelRow

ENTITLEMENT, DEMAND = "entitlement", "demand"

END_OF_TIME = 2**62


def load_charges(
    session: Session, start: int, end: int = END_OF_TIME, *conditions: ColumnElement[bool]
) -> list[Charge]:
    """Loads the charges that overlap a period. Those of bookings come first, and have no job and no owner."""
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
    of_attempts = [
        Charge(cluster, budget, rate, since, until, str(job_id), attempt, part, owner, Lane(lane), granted_until)
        for lasts in (table.until.is_(None), table.until > start)
        for cluster, budget, rate, since, until, job_id, attempt, part, owner, lane, granted_until in (
            session.connection().execute(select(*table[fields]).where(lasts, table.since < end, *conditions))
        )
    ]
    return [*_booked_charges(session, start, end), *of_attempts]


def load_levels(session: Session, kind: str, start: int = END_OF_TIME, end: int = END_OF_TIME) -> list[Span]:
    """Loads the intervals of entitlement or demand that overlap a period. By default it loads only the open ones."""
    table = LevelRow.metadata.tables["levels"].columns
    levels = select(*table["cluster", "budget_id", "rate", "since", "until", "cap"])
    return [
        Span(*row[:5], cap=row.cap)
        for lasts in (table.until.is_(None), table.until > start)
        for row in session.connection().execute(levels.where(table.kind == kind, lasts, table.since < end))
    ]


def load_demand(session: Session, start: int, end: int) -> list[Span]:
    """Loads the demand in a period with its corrections, which overlap it and may be negative."""
    table = DemandCorrectionRow.metadata.tables["demand_corrections"].columns
    corrections = select(*table["cluster", "budget_id", "rate", "since", "until"])
    rows = session.connection().execute(corrections.where(table.until > start, table.since < end))
    return load_levels(session, DEMAND, start, end) + [Span(*row) for row in rows]


def _booked_charges(session: Session, start: int, end: int) -> list[BookedCharge]:
    table = BookedChargeRow.metadata.tables["booked_charges"].columns
    charges = select(*table["cluster", "budget_id", "rate", "since", "until", "booking", "node", "credit_for"])
    return [
        booked_charge(Span(*row[:5]), *row[5:])
        for lasts in (table.until.is_(None), table.until > start)
        for row in session.connection().execute(charges.where(lasts, table.since < end))
    ]
