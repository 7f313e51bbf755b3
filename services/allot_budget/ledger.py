"""The ledger: each day's GPU time, derived from intervals. Past days are stored; today is worked out."""

from collections import defaultdict
from collections.abc import Sequence

from sqlmodel import Session, col, delete, func, select

from allot_core.policy import DAY
from allot_core.usage import Span, owed
from allot_store import journal
from allot_store.database import Database
from allot_store.spans import DEMAND, ENTITLEMENT, load_charges, load_levels
from allot_store.tables.budget import LedgerRow, RevisionRow, SettledDayRow

_GPU = "gpu"


def entries(session: Session, first: int, last: int, now: int) -> list[LedgerRow]:
    """For the days from `first` to `last`, counted from 1970. Right whether or not `settle` has run."""
    settled = _settled_days(session)
    in_range = select(LedgerRow).where(col(LedgerRow.day).between(first, last), LedgerRow.resource == _GPU)
    rows = [row for row in session.exec(in_range) if row.day in settled]
    for day in range(max(first, _first_day(session)), min(last, now // DAY) + 1):
        if day not in settled:
            rows += _work_out(session, day, now)
    return rows


def settle(database: Database, now: int) -> None:
    """Store the entries of past days, so that they are not worked out for every question."""
    with database.reading() as session:
        reopened = journal.unhandled(session, [journal.Topic.LEDGER])
    if reopened:
        with database.writing() as session:
            first = min(row.details["day"] for row in reopened)
            session.exec(delete(SettledDayRow).where(col(SettledDayRow.day) >= first))
            journal.mark_handled(session, reopened)
    with database.reading() as session:
        unsettled = set(range(_first_day(session), now // DAY)) - _settled_days(session)
    for day in sorted(unsettled):
        with database.reading() as session:
            rows = _work_out(session, day, now)
        with database.writing() as session:
            session.exec(delete(LedgerRow).where(col(LedgerRow.day) == day))
            session.merge(SettledDayRow(day=day))
            session.add_all(rows)


def _settled_days(session: Session) -> set[int]:
    """Less those that a late ending has reopened."""
    reopened = [row.details["day"] for row in journal.unhandled(session, [journal.Topic.LEDGER])]
    return {day for day in session.exec(select(SettledDayRow.day)) if day < min(reopened, default=day + 1)}


def _first_day(session: Session) -> int:
    return session.exec(select(func.min(RevisionRow.at))).one() // DAY


def _work_out(session: Session, day: int, now: int) -> list[LedgerRow]:
    start, end = day * DAY, min((day + 1) * DAY, now)
    rows: dict[tuple[str, str | None, str | None], LedgerRow] = {}

    def row(cluster: str, budget: str | None, person: str | None) -> LedgerRow:
        if (cluster, budget, person) not in rows:
            rows[cluster, budget, person] = LedgerRow(
                day=day,
                resource=_GPU,
                cluster=cluster,
                budget_id=budget,
                person=person,
                used=0,
                free=0,
                entitled=0,
                owed=0,
            )
        return rows[cluster, budget, person]

    for charge in load_charges(session, start, end):
        entry = row(charge.cluster, charge.budget, charge.owner)
        if charge.budget is None:
            entry.free += charge.within(start, end)
        else:
            entry.used += charge.within(start, end)
    demands = _by_leaf(load_levels(session, DEMAND, start, end))
    for leaf, spans in _by_leaf(load_levels(session, ENTITLEMENT, start, end)).items():
        entry = row(*leaf, None)
        entry.entitled = sum(span.within(start, end) for span in spans)
        entry.owed = owed(spans, demands[leaf], start, end)
    return list(rows.values())


def _by_leaf(spans: Sequence[Span]) -> defaultdict[tuple[str, str | None], list[Span]]:
    grouped = defaultdict(list)
    for span in spans:
        grouped[span.cluster, span.budget].append(span)
    return grouped
