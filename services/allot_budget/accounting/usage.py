"""Answers usage queries from the ledger, grouped by any of month, day, cluster, budget and person."""

from collections import defaultdict
from datetime import date, timedelta
from itertools import chain
from typing import Any

from sqlmodel import Session, col, select

from allot_budget.accounting import footprints, ledger
from allot_budget.accounting.ledger import LedgerEntry
from allot_core.api.model import GPU_SECOND
from allot_protocol.base.problems import ProblemError
from allot_protocol.base.units import to_datetime
from allot_protocol.models.usage import EARLIEST_DAY, Usage, UsageQuery, UsageRow
from allot_store.budget_edits import Budgets, load_budgets
from allot_store.repositories import known_cluster, load_settings
from allot_store.tables import IdleTimeRow, UserRow

_EPOCH = date(1970, 1, 1)

_Groups = dict[tuple[Any, ...], list[LedgerEntry]]
"""This maps the labels of a row, in the order of the query's `by`, to its ledger entries."""


def validate_query(session: Session, query: UsageQuery, now: int) -> UsageQuery:
    """Validates a query, and returns it with its first and last day filled in."""
    until = query.until or to_datetime(now).date()
    since = query.since or (_first_of_twelve_months(until) if "month" in query.by else until - timedelta(days=6))
    if since > until:
        raise ProblemError(422, f"The first day, {since}, is after the last, {until}.", "Swap them.", "since")
    if query.budget is not None:
        _at_or_below(load_budgets(session), query.budget)
    if query.cluster is not None:
        known_cluster(load_settings(session), query.cluster, "cluster")
    if query.person is not None and session.get(UserRow, query.person) is None:
        raise ProblemError(422, f"There is no user '{query.person}'.", "`allot users` lists them.", "person")
    return query.model_copy(update={"since": since, "until": until, "by": list(dict.fromkeys(query.by))})


def _at_or_below(budgets: Budgets, path: str) -> set[str]:
    """Returns the ids of the budgets at or below a path.

    That includes archived ones, even where a new budget has taken the path, since rows are labelled by path.
    """
    tree, stem = budgets.tree, f"{path.strip('/')}/"
    return {key for key in tree.budgets if f"{tree.path(key)}/".startswith(stem)} or {budgets.find(path, "budget")}


def _first_of_twelve_months(last_day: date) -> date:
    year, month = divmod(last_day.year * 12 + last_day.month - 12, 12)
    return max(date(year, month + 1, 1), EARLIEST_DAY)


def usage(session: Session, query: UsageQuery, now: int) -> Usage:
    query = validate_query(session, query, now)
    assert query.since
    assert query.until
    budgets = load_budgets(session)
    wanted = None if query.budget is None else _at_or_below(budgets, query.budget)
    about_people = query.person is not None or "person" in query.by

    paths = {key: budgets.tree.path(key) for key in budgets.tree.budgets}
    groups: defaultdict[tuple[Any, ...], list[LedgerEntry]] = defaultdict(list)
    days = (query.since - _EPOCH).days, (query.until - _EPOCH).days
    for entry in (*ledger.entries(session, *days, now), *_idle_entries(session, *days)):
        if (
            (wanted is None or entry.budget_id in wanted)
            and query.cluster in (None, entry.cluster)
            and query.person in (None, entry.person)
            # Booked GPUs that no job used belong to no person, and have a row of their own.
            and (entry.person is not None or entry.used or not about_people)
        ):
            labels = _labels(paths, entry)
            groups[tuple(labels[dimension] for dimension in query.by)].append(entry)
    footprint_totals = footprints.FootprintTotals(load_settings(session).clusters)

    def row(labels: dict[Any, Any], entries: list[LedgerEntry]) -> UsageRow:
        figures = footprint_totals.add_row(
            (entry.cluster, entry.used + entry.free, entry.footprint) for entry in entries
        )
        return UsageRow(**labels, **_sums(entries, about_people), **figures)

    def rows(grouped: _Groups) -> list[UsageRow]:
        keys = sorted(grouped, key=lambda key: [(label is None, label) for label in key])
        return [row(dict(zip(query.by, key, strict=True)), grouped[key]) for key in keys]

    items, totals = rows(groups), dict[str, Any]()
    if query.totals:
        totals = {"parents": rows(_by_parent(groups, query)), "total": row({}, [*chain(*groups.values())])}
    return Usage(
        items=items,
        since=query.since,
        until=query.until,
        by=list(query.by),
        estimates=footprint_totals.estimates(),
        **totals,
    )


def _by_parent(groups: _Groups, query: UsageQuery) -> _Groups:
    """Groups the entries by each budget that has children, from the budget that was asked for downward."""
    if "budget" not in query.by:
        return {}
    at, parents = query.by.index("budget"), defaultdict[tuple[Any, ...], list[LedgerEntry]](list)
    top = len(query.budget.strip("/").split("/")) if query.budget else 1
    for key, entries in groups.items():
        names = (key[at] or "").split("/")
        for depth in range(top, len(names)):
            parents[(*key[:at], "/".join(names[:depth]), *key[at + 1 :])] += entries
    # A parent has entries of its own from when it was a leaf.
    return {key: entries + groups.get(key, []) for key, entries in parents.items()}


def _idle_entries(session: Session, first: int, last: int) -> list[LedgerEntry]:
    """Returns the time that jobs left their GPUs idle. The nodes measure it, so it is not part of the ledger."""
    rows = session.connection().execute(select(IdleTimeRow).where(col(IdleTimeRow.day).between(first, last)))
    return [LedgerEntry(row.day, row.cluster, row.budget_id or None, row.person, idle=row.amount) for row in rows]


def _labels(paths: dict[str, str], entry: LedgerEntry) -> dict[str, Any]:
    day = _EPOCH + timedelta(days=entry.day)
    return {
        "month": day.isoformat()[:7],
        "day": day,
        "cluster": entry.cluster,
        "budget": entry.budget_id and paths[entry.budget_id],
        "person": entry.person,
    }


def _sums(entries: list[LedgerEntry], about_people: bool) -> dict[str, Any]:
    used: defaultdict[tuple[str, str | None], int] = defaultdict(int)
    owed: defaultdict[tuple[str, str | None], int] = defaultdict(int)
    for entry in entries:
        used[entry.cluster, entry.budget_id] += entry.used
        owed[entry.cluster, entry.budget_id] += entry.owed
    of_budgets = {
        "entitled_gpu_seconds": sum(entry.entitled for entry in entries),
        "owed_gpu_seconds": sum(owed.values()),
        "delivered_gpu_seconds": sum(min(used[leaf], owed[leaf]) for leaf in owed),
    }
    return {
        "used_gpu_seconds": sum(used.values()) / GPU_SECOND,
        "free_gpu_seconds": sum(entry.free for entry in entries) / GPU_SECOND,
        "idle_gpu_seconds": sum(entry.idle for entry in entries) / GPU_SECOND,
        **{name: None if about_people else amount / GPU_SECOND for name, amount in of_budgets.items()},
    }
