"""Shows and exports GPU usage by budget, person or month."""

import itertools
from datetime import UTC, date, datetime, time
from typing import Any, NamedTuple

from fastapi import Response

from allot_api.console.framework.forms import given, validated
from allot_api.console.framework.page_context import PageContext, parse_response
from allot_api.console.framework.paging import ListPage
from allot_api.console.parts.charts import Chart, Series, TimeAxis
from allot_api.routes.site.usage import read_usage
from allot_core.api.units import DAY
from allot_protocol.base.units import from_datetime
from allot_protocol.models.budgets import StandingCurve
from allot_protocol.models.usage import Usage, UsageQuery, UsageRow

_ROWS = 50


class Line(NamedTuple):
    """Holds a row of the table, with its place in the tree if it is about a budget."""

    row: UsageRow
    depth: int = 0
    is_sum: bool = False
    was_a_leaf: bool = False


def show(ctx: PageContext) -> Response:
    values: dict[str, Any] = dict.fromkeys(("days", "part", "curve", "chart", "curve_chart"))
    by = ctx.query["by"] if ctx.query["by"] in ("person", "month") else "budget"
    has_standing = ctx.query["budget"].strip("/") in ctx.budgets.by_path
    with ctx.query.catching_field_errors():
        groups = _usage(ctx, by, totals=True)
        # Months have a longer period by default, and the chart shows the same.
        if days := _usage(ctx, "day") if by != "month" else groups and _usage(ctx, "day", since=groups.since):
            values |= {"days": days, "chart": _daily(ctx, days)}
        if groups:
            lines = _lines(groups, by)
            most = max((_longest_bar(line.row) for line in lines), default=0)
            values |= {"part": ListPage(lines, ctx.query.page(), _ROWS), "most": most, "total": groups.total}
            values |= {"footprint": groups.footprint, "estimates": groups.estimates}
        if has_standing and (curve := _curve(ctx)):
            values |= {"curve": curve, "curve_chart": _standing(ctx, curve)}
    return ctx.show("usage.html", by=by, has_standing=has_standing, archived=_archived(ctx), **values)


def _archived(ctx: PageContext) -> list[str]:
    tree = ctx.budgets.tree
    paths = {tree.path(key) for key, budget in tree.budgets.items() if budget.archived}
    return sorted(paths - ctx.budgets.by_path.keys())


def _lines(usage: Usage, by: str) -> list[Line]:
    """Orders the rows with the latest month or the largest use first.

    A parent's sum comes before the budgets below it.
    """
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
    """Returns a row's use as a negative number, so that the largest sorts first."""
    return -row.used_gpu_seconds - row.free_gpu_seconds


def export(ctx: PageContext) -> Response:
    period = "month" if ctx.query["by"] == "month" else "day"
    query = _query(ctx, [period, "cluster", "budget", *(["person"] if ctx.query["by"] == "person" else [])])
    usage = parse_response(Usage, read_usage(ctx.services, ctx.user, query))
    return ctx.download(f"usage-{usage.since}-to-{usage.until}.csv", usage.as_csv())


def _query(ctx: PageContext, by: list[str], **fixed: object) -> UsageQuery:
    named = {name: ctx.query[name] for name in ("since", "until", "budget", "person", "cluster")}
    return validated(UsageQuery, by=by, **given(**named) | fixed)


def _usage(ctx: PageContext, by: str, **fixed: object) -> Usage | None:
    services, user, query = ctx.services, ctx.user, _query(ctx, [by], **fixed)
    return ctx.cached(
        ("usage", query.model_dump_json()), lambda: parse_response(Usage, read_usage(services, user, query))
    )


def _curve(ctx: PageContext) -> StandingCurve | None:
    budgets, user, wanted = (
        ctx.services.budgets,
        ctx.user,
        {"budget": ctx.query["budget"], "cluster": ctx.cluster},
    )
    return ctx.cached(
        ("curve", *wanted.values()),
        lambda: parse_response(StandingCurve, budgets.ask(user, "GET", "/budgets/curve", None, **wanted)),
    )


def _longest_bar(row: Any) -> float:
    return float(max(row.used_gpu_seconds + row.free_gpu_seconds, row.entitled_gpu_seconds or 0))


def _daily(ctx: PageContext, days: Usage) -> Chart:
    """Charts each day's use as an average number of GPUs, so that a day which is not over does not look like a drop."""
    start, end = _midnight(days.since), min(ctx.now, _midnight(days.until) + DAY)

    def points(*figures: str) -> list[tuple[int, float]]:
        steps = [(start, 0.0)]
        for row in days.items:
            since = _midnight(row.day or days.since)
            until = max(since + 1, min(since + DAY, ctx.now))
            gpus = sum(getattr(row, f"{name}_gpu_seconds") or 0 for name in figures) * 1000 / (until - since)
            steps += [(steps[-1][0], 0), (since, 0)] if since > steps[-1][0] else []
            steps += [(since, gpus), (until, gpus)]
        return steps[1:]

    series = [Series("Free jobs", "spare", points("used", "free"), True), Series("Used", "used", points("used"), True)]
    series = series[bool(ctx.query["budget"]) :]
    if not ctx.query["person"]:
        series += [Series("Owed", "owed", points("owed")), Series("Entitled", "entitled", points("entitled"))]
    return Chart(TimeAxis(start, max(end, start + 1), UTC, is_daily=True), series, "GPUs")


def _standing(ctx: PageContext, curve: StandingCurve) -> Chart:
    points, now = [(from_datetime(at), standing) for at, standing in curve.points], from_datetime(curve.now)
    start, end = points[0][0], points[-1][0]
    series = [
        Series("Its share", "entitled", [(start, 1), (end, 1)]),
        Series("So far", "standing", [point for point in points if point[0] <= now]),
        Series("If it stops now", "ahead", [point for point in points if point[0] >= now]),
    ]
    return Chart(TimeAxis(start, end, ctx.zone), series)


def _midnight(day: date) -> int:
    return from_datetime(datetime.combine(day, time(), UTC))
