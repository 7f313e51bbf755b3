"""Nodes against time."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from fastapi import Response
from sqlmodel import Session, col, select

from allot_api.console.framework.paging import Part
from allot_api.console.framework.visit import Visit
from allot_api.console.parts.booked import booked_in
from allot_api.console.parts.charts import TimeAxis, runs_of
from allot_api.console.parts.fleet import Hold, fleet, past_holds
from allot_core.base.policy import DAY, HOUR, MINUTE
from allot_protocol.base.units import from_datetime, millis
from allot_protocol.models.nodes import Node
from allot_store.repositories import PUBLIC_NAME, StoredSpec
from allot_store.tables import AuditRow, JobRow, PromiseRow

_SPANS = {"1h": HOUR, "6h": 6 * HOUR, "1d": DAY, "7d": 7 * DAY}
_NODES, _MOST_BARS = 16, 300
_LATELY, _MOST_NAMED = 15 * MINUTE, 12
_THINNEST_LATELY, _THINNEST = 1 / 120, 1 / 3000
"""Parts of the axis. A recent attempt is widened to the first, and an earlier one is left out below the second."""


class Bar(NamedTuple):
    """A hold's GPUs that lie next to one another."""

    hold: Hold
    drawn_from: int
    first: int
    gpus: int


class Promised(NamedTuple):
    job_id: int
    name: str | None
    gpus: int
    start_by: int
    until: int
    mig: str | None


class Lane(NamedTuple):
    node: Node
    bars: list[Bar]
    promises: list[Promised]
    drains: list[tuple[int, int]]
    is_cut: bool


def show(visit: Visit) -> Response:
    query, nodes = visit.query, fleet(visit)
    span_name = query["span"] if query["span"] in _SPANS else "1d"
    back = int(query["back"]) if query["back"].isascii() and query["back"].isdecimal() and len(query["back"]) < 4 else 0
    span = _SPANS[span_name]
    end = visit.now + min(span // 3, 12 * HOUR) - back * span // 2
    axis = TimeAxis(end - span, end, visit.zone)
    values: dict[str, Any] = {"axis": axis, "spans": list(_SPANS), "span": span_name, "back": back}
    if nodes is None:
        return visit.show("schedule.html", part=None, lanes=None, **values)

    matching = [node for node in nodes.of(visit.cluster) if query["node"].casefold() in node.name.casefold()]
    part = Part([node for node in matching if node.name == query["node"]] or matching, query.page(), _NODES)
    names, database = tuple(node.name for node in part.items), visit.services.database

    def look() -> dict[str, list[Hold]]:
        with database.reading() as session:
            return past_holds(session, names, axis.start, axis.end)

    if (past := visit.recent(("past", names, span, back), look)) is None:
        return visit.show("schedule.html", part=part, lanes=None, **values)
    with database.reading() as session:
        promises, drains = _promises(session), _drains(session, part.items, axis)
        bookings = booked_in(session, visit.cluster, axis)
    lanes = [
        Lane(node, bars[-_MOST_BARS:], promises[node.name], drains[node.name], len(bars) > _MOST_BARS)
        for node in part.items
        for bars in [list(_bars([*past[node.name], *nodes.holds.get(node.name, ())], axis, visit.now))]
    ]
    latest = [] if back else _latest(lanes, visit.now)
    return visit.show("schedule.html", part=part, lanes=lanes, bookings=bookings, latest=latest, **values)


def _bars(holds: list[Hold], axis: TimeAxis, now: int) -> Iterator[Bar]:
    span = axis.end - axis.start
    for hold in sorted(holds, key=lambda hold: hold.ended_at or 2**62):
        since, until = hold.started_at, hold.ended_at or now
        if until > now - _LATELY:
            since = min(since, until - int(span * _THINNEST_LATELY))
        if until - since > span * _THINNEST:
            yield from (Bar(hold, since, *run) for run in runs_of(hold.gpus))


def _latest(lanes: list[Lane], now: int) -> list[Hold]:
    """The jobs that have just started, whose bars are too thin for a label and may hide one another."""
    holds = sorted((bar.hold for lane in lanes for bar in lane.bars), key=lambda hold: hold.started_at)
    jobs = {hold.job_id: hold for hold in holds if hold.started_at > now - _LATELY}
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
    """An admin's are known from the audit log. One that a node brought on itself is shown only while it lasts."""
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
