"""Shows a timeline of each node's attempts, promises, bookings and drains."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from fastapi import Response
from sqlmodel import Session, col, select

from allot_api.console.framework.page_context import PageContext
from allot_api.console.framework.paging import ListPage
from allot_api.console.parts.booked import booked_in
from allot_api.console.parts.charts import TimeAxis, runs_of
from allot_api.console.parts.fleet import Allocation, fleet, past_allocations
from allot_core.api.units import DAY, HOUR, MINUTE
from allot_protocol.base.units import from_datetime, millis
from allot_protocol.models.nodes import Node
from allot_store.repositories import PUBLIC_NAME, StoredSpec
from allot_store.tables import AuditRow, JobRow, PromiseRow

_SPANS = {"1h": HOUR, "6h": 6 * HOUR, "1d": DAY, "7d": 7 * DAY}
_NODES, _MOST_BARS = 16, 300
_LATELY, _MOST_NAMED = 15 * MINUTE, 12
_THINNEST_LATELY, _THINNEST = 1 / 120, 1 / 3000
"""These are parts of the axis.

A recent attempt is widened to the first, and an older one below the second is left out.
"""


class Bar(NamedTuple):
    """A bar draws those of an attempt's GPUs that have consecutive numbers."""

    allocation: Allocation
    drawn_from: int
    first: int
    gpus: int


class Promised(NamedTuple):
    """Describes the GPUs on one node that are promised to a waiting job."""

    job_id: int
    name: str | None
    gpus: int
    start_by: int
    until: int
    mig: str | None


class Lane(NamedTuple):
    """Holds everything that is drawn in one node's row of the timeline."""

    node: Node
    bars: list[Bar]
    promises: list[Promised]
    drains: list[tuple[int, int]]
    is_cut: bool


def show(ctx: PageContext) -> Response:
    query, nodes = ctx.query, fleet(ctx)
    span_name = query["span"] if query["span"] in _SPANS else "1d"
    back = int(query["back"]) if query["back"].isascii() and query["back"].isdecimal() and len(query["back"]) < 4 else 0
    span = _SPANS[span_name]
    end = ctx.now + min(span // 3, 12 * HOUR) - back * span // 2
    axis = TimeAxis(end - span, end, ctx.zone)
    values: dict[str, Any] = {"axis": axis, "spans": list(_SPANS), "span": span_name, "back": back}
    if nodes is None:
        return ctx.show("schedule.html", part=None, lanes=None, **values)

    matching = [node for node in nodes.of(ctx.cluster) if query["node"].casefold() in node.name.casefold()]
    part = ListPage([node for node in matching if node.name == query["node"]] or matching, query.page(), _NODES)
    names, database = tuple(node.name for node in part.items), ctx.services.database

    def look() -> dict[str, list[Allocation]]:
        with database.reading() as session:
            return past_allocations(session, names, axis.start, axis.end)

    if (past := ctx.cached(("past", names, span, back), look)) is None:
        return ctx.show("schedule.html", part=part, lanes=None, **values)
    with database.reading() as session:
        promises, drains = _promises(session), _drains(session, part.items, axis)
        bookings = booked_in(session, ctx.cluster, axis)
    lanes = [
        Lane(node, bars[-_MOST_BARS:], promises[node.name], drains[node.name], len(bars) > _MOST_BARS)
        for node in part.items
        for bars in [list(_bars([*past[node.name], *nodes.allocations.get(node.name, ())], axis, ctx.now))]
    ]
    latest = [] if back else _latest(lanes, ctx.now)
    return ctx.show("schedule.html", part=part, lanes=lanes, bookings=bookings, latest=latest, **values)


def _bars(allocations: list[Allocation], axis: TimeAxis, now: int) -> Iterator[Bar]:
    span = axis.end - axis.start
    for allocation in sorted(allocations, key=lambda allocation: allocation.ended_at or 2**62):
        since, until = allocation.started_at, allocation.ended_at or now
        if until > now - _LATELY:
            since = min(since, until - int(span * _THINNEST_LATELY))
        if until - since > span * _THINNEST:
            yield from (Bar(allocation, since, *run) for run in runs_of(allocation.gpus))


def _latest(lanes: list[Lane], now: int) -> list[Allocation]:
    """Returns the jobs that have just started, whose bars are too thin for a label and may hide one another."""
    allocations = sorted(
        (bar.allocation for lane in lanes for bar in lane.bars), key=lambda allocation: allocation.started_at
    )
    jobs = {allocation.job_id: allocation for allocation in allocations if allocation.started_at > now - _LATELY}
    return list(reversed(jobs.values()))[:_MOST_NAMED]


def _promises(session: Session) -> defaultdict[str, list[Promised]]:
    found = defaultdict(list)
    for promise, name, stored in session.exec(select(PromiseRow, PUBLIC_NAME, JobRow.spec).join(JobRow)):
        spec = StoredSpec.model_validate(stored)
        for node in set(promise.nodes):
            gpus = (1 if spec.mig else spec.gpus) * promise.nodes.count(node)
            until = promise.start_by + millis(spec.min_runtime)
            found[node].append(
                Promised(promise.job_id, name, gpus, promise.start_by, max(until, promise.start_by + 1), spec.mig)
            )
    return found


def _drains(session: Session, nodes: Any, axis: TimeAxis) -> dict[str, list[tuple[int, int]]]:
    """Returns the periods in which each node was drained.

    An admin's drains are known from the audit log, and an automatic one is shown only while it lasts.
    """
    subjects = {f"nodes/{node.name}": node.name for node in nodes}
    entries = select(AuditRow.subject, AuditRow.action, AuditRow.at).where(col(AuditRow.subject).in_(subjects))
    began: dict[str, int] = {}
    drains: dict[str, list[tuple[int, int]]] = {node.name: [] for node in nodes}
    for subject, action, at in session.exec(entries.order_by(col(AuditRow.id))):
        if action == "node.drain":
            began.setdefault(subjects[subject], at)
        elif action in ("node.resume", "node.remove") and subjects[subject] in began:
            drains[subjects[subject]].append((began.pop(subjects[subject]), at))
    for node in nodes:
        if node.state != "ready":
            last_sign = from_datetime(node.seen_at) if node.seen_at else axis.start
            drains[node.name].append((began.get(node.name, last_sign), axis.end))
    return drains
