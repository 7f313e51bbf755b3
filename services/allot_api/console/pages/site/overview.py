"""Shows the front page: a cluster's occupancy, demand and queue, and what needs attention."""

from collections.abc import Iterator
from typing import NamedTuple

from fastapi import Response
from sqlmodel import col, func, select

from allot_api.console.framework.page_context import PageContext
from allot_api.console.framework.paging import ListPage
from allot_api.console.framework.rendering import link
from allot_api.console.parts import demand_summary
from allot_api.console.parts.charts import Chart, Series, TimeAxis
from allot_api.console.parts.fleet import Fleet, fleet
from allot_core.api.model import NodeState
from allot_core.api.units import DAY, SECOND, count
from allot_store.tables import DatedEditRow, LeaderRow, TimeRequestRow

_NODES_ON_THE_MAP = 128
_SILENT_SCHEDULER = 15 * SECOND
_NODES_AT_FAULT = {
    NodeState.NEEDS_HUMAN: "in need of a person",
    NodeState.UNREACHABLE: "out of reach",
    NodeState.DRAINED: "drained, and out of work",
}


class Concern(NamedTuple):
    """Holds one line of the front page's warnings, and the page that it links to."""

    text: str
    url: str


def show(ctx: PageContext) -> Response:
    database, cluster, nodes = ctx.services.database, ctx.cluster, fleet(ctx)

    def look() -> tuple[demand_summary.Queue, demand_summary.Trend]:
        with database.reading() as session:
            return demand_summary.queue(session, cluster, ctx.now), demand_summary.trend(session, cluster, ctx.now)

    queue, trend = ctx.cached(("pressure", cluster), look) or (None, None)
    return ctx.show(
        "overview.html",
        fleet=nodes,
        part=nodes and ListPage(nodes.of(cluster), ctx.query.page(), _NODES_ON_THE_MAP),
        queue=queue,
        trend=trend,
        chart=trend and _chart(ctx, trend),
        concerns=[*_of_the_site(ctx), *_of_the_cluster(cluster, nodes, queue)],
    )


def _chart(ctx: PageContext, trend: demand_summary.Trend) -> Chart:
    series = [
        Series("Free jobs", "spare", trend.held, is_area=True),
        Series("Charged", "used", trend.charged, is_area=True),
        Series("Charged demand", "owed", trend.demand),
        Series("Capacity", "entitled", trend.capacity),
    ]
    return Chart(TimeAxis(trend.held[0][0], trend.held[-1][0], ctx.zone), series, "GPUs")


def _of_the_site(ctx: PageContext) -> Iterator[Concern]:
    budgets, user = ctx.budgets, ctx.user
    with ctx.services.database.reading() as session:
        renewed_at = session.exec(select(func.max(LeaderRow.renewed_at))).one() or 0
        requests = session.exec(select(TimeRequestRow).where(TimeRequestRow.state == "open")).all()
        is_recent = func.coalesce(DatedEditRow.until, DatedEditRow.since) > ctx.now - 7 * DAY
        failed = session.exec(select(col(DatedEditRow.id)).where(DatedEditRow.state == "failed", is_recent)).all()
    if ctx.now - renewed_at > _SILENT_SCHEDULER:
        yield Concern("No scheduler is working: running jobs go on, but none starts. An admin should see its log.", "")
    known = (each for each in requests if each.budget_id in budgets.tree.budgets)
    mine = [
        each for each in known if user.admin or budgets.manages(user.name, budgets.tree.budgets[each.budget_id].parent)
    ]
    for each in mine[:3]:
        text = f"{each.requester} asks for {count(each.gpus, 'GPU')} for {budgets.tree.path(each.budget_id)}"
        yield Concern(text, f"/requests/{each.id}")
    if mine[3:]:
        yield Concern(f"{count(len(mine) - 3, 'more request')} for you to answer", "/requests")
    if failed:
        yield Concern(f"{count(len(failed), 'dated edit')} could not be carried out in full", "/history")


def _of_the_cluster(cluster: str, nodes: Fleet | None, queue: demand_summary.Queue | None) -> Iterator[Concern]:
    for state, fault in _NODES_AT_FAULT.items():
        if names := [node.name for node in (nodes.of(cluster) if nodes else []) if node.state == state]:
            who = f"{names[0]} is" if len(names) == 1 else f"{len(names):,} nodes are"
            yield Concern(f"{who} {fault}", link("/nodes", cluster=cluster, state=state.value))
    if ailing := [node.name for node in (nodes.of(cluster) if nodes else []) if node.faults and not node.repair]:
        yield Concern(f"A check fails on {count(len(ailing), 'node')}, with no repair under way", f"/nodes/{ailing[0]}")
    stuck = sum(jobs for why, jobs in (queue.reasons if queue else []) if why in ("too_large", "nodes_down"))
    if stuck:
        yield Concern(f"{count(stuck, 'job')} cannot start until nodes join or return", link("/jobs", state="queued"))
