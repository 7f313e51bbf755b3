"""Derives each day's GPU time from the scheduler's intervals. Past days are stored, and today is computed on demand."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from sqlalchemy import select as select_columns
from sqlmodel import Session, col, delete, func, insert, select

from allot_budget.accounting import footprints
from allot_core.api.model import Charge, Geography, Span, owed
from allot_core.api.units import DAY
from allot_store import journal
from allot_store.db import Database
from allot_store.repositories import ENTITLEMENT, load_charges, load_demand, load_levels, load_settings
from allot_store.tables import LedgerRow, ReopeningsRow, RevisionRow, SettledDayRow

_GPU = "gpu"


class LedgerEntry(NamedTuple):
    """Holds one day's GPU time for one cluster, budget and person, in thousandths of a GPU times milliseconds."""

    day: int
    cluster: str
    budget_id: str | None
    person: str | None
    used: int = 0
    free: int = 0
    entitled: int = 0
    owed: int = 0
    idle: int = 0
    footprint: Mapping[str, int] = MappingProxyType({})
    """This has the cost, energy and CO2 of the used and free time, as far as the cluster had rates for them."""

    @property
    def key(self) -> tuple[int, str, str | None, str | None]:
        return self[:4]


_STORED = [field for field in LedgerEntry._fields if field not in ("idle", "footprint")]


def entries(session: Session, first: int, last: int, now: int) -> list[LedgerEntry]:
    """Returns the entries of the days from `first` to `last`, counted from 1970, whether or not `settle` has run."""
    settled = _settled_days(session)
    found = [entry for entry in _stored(session, first, last) if entry.day in settled]
    if days := sorted(set(range(max(first, _first_day(session)), min(last, now // DAY) + 1)) - settled):
        geography = load_settings(session).geography()
        found += [entry for day in days for entry in _compute_day(session, geography, day, now)]
    return found


def settle(database: Database, now: int) -> None:
    """Stores the entries of past days, so that they are not computed for every question.

    Several services may do this at once.
    """
    _reopen(database)
    with database.reading() as session:
        unsettled = set(range(_first_day(session), now // DAY)) - _settled_days(session)
    for day in sorted(unsettled):
        with database.reading() as session:
            reopenings = session.exec(select(ReopeningsRow.so_far)).one()
            found = _compute_day(session, load_settings(session).geography(), day, now)
        with database.writing() as session:
            # A late ending that another service has dealt with meanwhile may be missing from what was found.
            if _lock(session).so_far != reopenings:
                return
            session.exec(delete(LedgerRow).where(col(LedgerRow.day) == day))
            session.merge(SettledDayRow(day=day))
            if found:
                session.connection().execute(insert(LedgerRow), [row for entry in found for row in _as_rows(entry)])


def _as_rows(entry: LedgerEntry) -> Iterator[dict[str, Any]]:
    yield dict(zip(_STORED, entry, strict=False), resource=_GPU)
    for resource, amount in entry.footprint.items():
        of_resource = LedgerEntry(*entry.key, used=amount) if entry.budget_id else LedgerEntry(*entry.key, free=amount)
        yield dict(zip(_STORED, of_resource, strict=False), resource=resource)


def _stored(session: Session, first: int, last: int) -> list[LedgerEntry]:
    columns = select_columns(*(getattr(LedgerRow, field) for field in _STORED))
    in_range, execute = columns.where(col(LedgerRow.day).between(first, last)), session.connection().execute
    resource, figures = col(LedgerRow.resource), defaultdict[tuple[Any, ...], dict[str, int]](dict)
    for row in execute(in_range.add_columns(resource).where(resource != _GPU)):
        figures[row[:4]][row.resource] = row.used + row.free
    found = [LedgerEntry(*row) for row in execute(in_range.where(resource == _GPU))]
    return [e._replace(footprint=figures[e.key]) if e.used + e.free else e for e in found] if figures else found


def _reopen(database: Database) -> None:
    """Marks days as unsettled again when an ending that was reported late has changed them."""
    with database.reading() as session:
        reopened = journal.unhandled(session, [journal.Topic.LEDGER])
    if reopened:
        with database.writing() as session:
            _lock(session).so_far += 1
            if reopened := journal.unhandled(session, [journal.Topic.LEDGER]):
                first = min(row.details["day"] for row in reopened)
                session.exec(delete(SettledDayRow).where(col(SettledDayRow.day) >= first))
                journal.mark_handled(session, reopened)


def _lock(session: Session) -> ReopeningsRow:
    return session.exec(select(ReopeningsRow).with_for_update()).one()


def _settled_days(session: Session) -> set[int]:
    """Returns the days whose entries are stored, without those that a late report has reopened."""
    reopened = [row.details["day"] for row in journal.unhandled(session, [journal.Topic.LEDGER])]
    return {day for day in session.exec(select(SettledDayRow.day)) if day < min(reopened, default=day + 1)}


def _first_day(session: Session) -> int:
    return session.exec(select(func.min(RevisionRow.at))).one() // DAY


def _compute_day(session: Session, geography: Geography, day: int, now: int) -> list[LedgerEntry]:
    start, end = day * DAY, min((day + 1) * DAY, now)
    held: defaultdict[tuple[str, str | None, str | None], list[Charge]] = defaultdict(list)
    for charge in load_charges(session, start, end):
        held[charge.cluster, charge.budget, charge.owner or None].append(charge)
    # On a day that was reopened, what the late ending did not touch keeps the figures that it was settled with.
    kept = {(entry.key, entry.used + entry.free): entry.footprint for entry in _stored(session, day, day)}
    found = []
    for (cluster, budget, person), charges in held.items():
        amount = sum(charge.within(start, end) for charge in charges)
        entry = LedgerEntry(day, cluster, budget, person, used=amount if budget else 0, free=0 if budget else amount)
        if (footprint := kept.get((entry.key, amount))) is None:
            footprint = footprints.footprint_of(geography.info_of(cluster), charges, start, end)
        found.append(entry._replace(footprint=footprint))
    demands = _by_leaf(load_demand(session, start, end))
    for leaf, spans in _by_leaf(load_levels(session, ENTITLEMENT, start, end)).items():
        entitled = sum(span.within(start, end) for span in spans)
        found.append(LedgerEntry(day, *leaf, None, entitled=entitled, owed=owed(spans, demands[leaf], start, end)))
    return found


def _by_leaf(spans: Sequence[Span]) -> defaultdict[tuple[str, str | None], list[Span]]:
    grouped = defaultdict(list)
    for span in spans:
        grouped[span.cluster, span.budget].append(span)
    return grouped
