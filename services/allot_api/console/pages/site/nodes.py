"""Shows the list of nodes, and the page of one node."""

from collections import Counter

from fastapi import Response

from allot_api.console.framework.forms import given, validated
from allot_api.console.framework.page_context import PageContext
from allot_api.console.framework.paging import ListPage
from allot_api.console.pages.site import node_actions, window_actions
from allot_api.console.parts.fleet import fleet, running_allocations
from allot_api.routes.site.maintenance import list_windows
from allot_api.routes.site.nodes import list_node_events, read_node
from allot_protocol.base.node_ranges import expand
from allot_protocol.base.paging import Paging
from allot_protocol.models.nodes import NewNode, Node

_ROWS = 50


def show(ctx: PageContext) -> Response:
    query, known = ctx.query, fleet(ctx)
    nodes = _matching(known.of(ctx.cluster), query["q"]) if known else []
    part = ListPage([node for node in nodes if query["state"] in ("", node.state)], query.page(), _ROWS)
    states, windows = Counter(str(node.state) for node in nodes), list_windows(ctx.services, ctx.user).items
    return ctx.show("nodes.html", fleet=known, part=part, states=states, windows=windows)


def show_one(ctx: PageContext) -> Response:
    services, user, name = ctx.services, ctx.user, validated(NewNode, name=ctx.request.path_params["name"]).name
    events = list_node_events(services, user, name, validated(Paging, limit=_ROWS, **given(cursor=ctx.query["cursor"])))
    windows = list_windows(services, user, name).items
    allocations = running_allocations(ctx, name) if ctx.query["drain"] else []
    return ctx.show(
        "node.html", node=read_node(services, user, name), events=events, windows=windows, allocations=allocations
    )


def _matching(nodes: list[Node], wanted: str) -> list[Node]:
    """Returns the nodes whose name contains the text, or that it names as a range."""
    try:
        named = set(expand([wanted]))
    except ValueError:
        named = set()
    return [node for node in nodes if wanted.casefold() in node.name.casefold() or node.name in named]


ACTIONS = node_actions.ACTIONS | window_actions.ACTIONS
