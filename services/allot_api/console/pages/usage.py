import itertools
from datetime import UTC, date, datetime, time
from typing import Any, NamedTuple

from fastapi import Response

from allot_api.console.framework.forms import given, validated
from allot_api.console.framework.paging import Part
from allot_api.console.framework.visit import Visit, answer
from allot_api.console.parts.charts import Chart, Series, TimeAxis
from allot_api.routes.site.usage import read_usage
from allot_core.base.policy import DAY
from allot_protocol.base.units import from_datetime
from allot_protocol.models.budgets import StandingCurve
from allot_protocol.models.usage import Usage, UsageQuery, UsageRow

_ROWS = 50


class Line(NamedTuple):
    """A row of the table, with its place in the tree if it is about a budget."""

    row: UsageRow
    depth: int = 0
    is_sum: bool = False
    was_a_leaf: bool = False


def show(visit: Visit) -> Response:
    values: dict[str, Any] = dict.fromkeys(("days", "part", "curve", "chart", "curve_chart"))
    by = visit.query["by"] if visit.query["by"] in ("person", "month") else "budget"
    has_standing = visit.query["budget"].strip("/") in visit.budgets.by_path
    with visit.query.marking_mistakes():
        groups = _usage(visit, by, totals=True)
        # Months have a longer period by default, and the chart shows the same.
        if days := _usage(visit, "day") if by != "month" else groups and _usage(visit, "day", since=groups.since):
            values |= {"days": days, "chart": _daily(visit, days)}
        if groups:
            lines = _lines(groups, by)
            most = max((_longest_bar(line.row) for line in lines), default=0)
            values |= {"part": Part(lines, visit.query.page(), _ROWS), "most": most, "total": groups.total}
            values |= {"footprint": groups.footprint, "estimates": groups.estimates}
        if has_standing and (curve := _curve(visit)):
            values |= {"curve": curve, "curve_chart": _standing(visit, curve)}
    return visit.show("usage.html", by=by, has_standing=has_standing, archived=_archived(visit), **values)


def _archived(visit: Visit) -> list[str]:
    tree = visit.budgets.tree
    paths = {tree.path(key) for key, budget in tree.budgets.items() if budget.archived}
    return sorted(paths - visit.budgets.by_path.keys())


def _lines(usage: Usage, by: str) -> list[Line]:
    """The latest month first, or else the largest row. A parent's sum comes before the budgets below it."""
    if by != "budget":
        return [Line(row) for row in (usage.items[::-1] if by == "month" else sorted(usage.items, key=_size))]
    parents = {row.budget: row for row in usage.parents}
    sizes = {row.budget: _size(row) for row in (*usage.items, *usage.parents)}

    def lineage(row: UsageRow) -> list[str]:
        paths = itertools.accumulate((row.budget or "").split("/"), lambda above, name: f"{above}/{name}")
        return [path for path in paths if path in parents or path == row.budget]

    def place(line: Line) -> list[tuple[float, str]]:
        return [(sizes[path], path) for path in lineage(line.row)] or [(_size(line.row), "")]

    sums = [Line(row, len(lineage(row)) - 1, is_sum=True) for row in usage.parents]
    own = [
        Line(row, sum(path in parents for path in lineage(row)), was_a_leaf=row.budget in parents)
        for row in usage.items
    ]
    return sorted([*sums, *own], key=place)


def _size(row: UsageRow) -> float:
    """Negative, so that the largest sorts first."""
    return -row.used_gpu_seconds - row.free_gpu_seconds


def export(visit: Visit) -> Response:
    period = "month" if visit.query["by"] == "month" else "day"
    query = _query(visit, [period, "cluster", "budget", *(["person"] if visit.query["by"] == "person" else [])])
    usage = answer(Usage, read_usage(visit.services, visit.user, query))
    return visit.download(f"usage-{usage.since}-to-{usage.until}.csv", usage.as_csv())


def _query(visit: Visit, by: list[str], **fixed: object) -> UsageQuery:
    named = {name: visit.query[name] for name in ("since", "until", "budget", "person", "cluster")}
    return validated(UsageQuery, by=by, **given(**named) | fixed)


def _usage(visit: Visit, by: str, **fixed: object) -> Usage | None:
    services, user, query = visit.services, visit.user, _query(visit, [by], **fixed)
    return visit.recent(("usage", query.model_dump_json()), lambda: answer(Usage, read_usage(services, user, query)))


def _curve(visit: Visit) -> StandingCurve | None:
    budgets, user, wanted = (
        visit.services.budgets,
        visit.user,
        {"budget": visit.query["budget"], "cluster": visit.cluster},
    )
    return visit.recent(
        ("curve", *wanted.values()),
        lambda: answer(StandingCurve, budgets.ask(user, "GET", "/budgets/curve", None, **wanted)),
    )


def _longest_bar(row: Any) -> float:
    return float(max(row.used_gpu_seconds + row.free_gpu_seconds, row.entitled_gpu_seconds or 0))


def _daily(visit: Visit, days: Usage) -> Chart:
    """In GPUs on average, so that a day which is not over does not look like a drop."""
    start, end = _midnight(days.since), min(visit.now, _midnight(days.until) + DAY)

    def points(*figures: str) -> list[tuple[int, float]]:
        steps = [(start, 0.0)]
        for row in days.items:
            since = _midnight(row.day or days.since)
            until = max(since + 1, min(since + DAY, visit.now))
            gpus = sum(getattr(row, f"{name}_gpu_seconds") or 0 for name in figures) * 1000 / (until - since)
            steps += [(steps[-1][0], 0), (since, 0)] if since > steps[-1][0] else []
            steps += [(since, gpus), (until, gpus)]
        return steps[1:]

    series = [Series("Free jobs", "spare", points("used", "free"), True), Series("Used", "used", points("used"), True)]
    series = series[bool(visit.query["budget"]) :]
    if not visit.query["person"]:
        series += [Series("Owed", "owed", points("owed")), Series("Entitled", "entitled", points("entitled"))]
    return Chart(TimeAxis(start, max(end, start + 1), UTC, is_daily=True), series, "GPUs")


def _standing(visit: Visit, curve: StandingCurve) -> Chart:
    points, now = [(from_datetime(at), standing) for at, standing in curve.points], from_datetime(curve.now)
    start, end = points[0][0], points[-1][0]
    series = [
        Series("Its share", "entitled", [(start, 1), (end, 1)]),
        Series("So far", "standing", [point for point in points if point[0] <= now]),
        Series("If it stops now", "ahead", [point for point in points if point[0] >= now]),
    ]
    return Chart(TimeAxis(start, end, visit.zone), series)


def _midnight(day: date) -> int:
    return from_datetime(datetime.combine(day, time(), UTC))
