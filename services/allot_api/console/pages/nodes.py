from collections import Counter

from fastapi import Response

from allot_api.console.framework.forms import given, validated
from allot_api.console.framework.paging import Part
from allot_api.console.framework.visit import Visit
from allot_api.console.pages import node_actions, window_actions
from allot_api.console.parts.fleet import fleet, running_holds
from allot_api.routes.site.maintenance import list_windows
from allot_api.routes.site.nodes import list_node_events, read_node
from allot_protocol.base.node_ranges import expand
from allot_protocol.base.paging import Paging
from allot_protocol.models.nodes import NewNode, Node

_ROWS = 50


def show(visit: Visit) -> Response:
    query, known = visit.query, fleet(visit)
    nodes = _matching(known.of(visit.cluster), query["q"]) if known else []
    part = Part([node for node in nodes if query["state"] in ("", node.state)], query.page(), _ROWS)
    states, windows = Counter(str(node.state) for node in nodes), list_windows(visit.services, visit.user).items
    return visit.show("nodes.html", fleet=known, part=part, states=states, windows=windows)


def show_one(visit: Visit) -> Response:
    services, user, name = visit.services, visit.user, validated(NewNode, name=visit.request.path_params["name"]).name
    events = list_node_events(
        services, user, name, validated(Paging, limit=_ROWS, **given(cursor=visit.query["cursor"]))
    )
    windows = list_windows(services, user, name).items
    holds = running_holds(visit, name) if visit.query["drain"] else []
    return visit.show("node.html", node=read_node(services, user, name), events=events, windows=windows, holds=holds)


def _matching(nodes: list[Node], wanted: str) -> list[Node]:
    """By a part of the name, or by a range."""
    try:
        named = set(expand([wanted]))
    except ValueError:
        named = set()
    return [node for node in nodes if wanted.casefold() in node.name.casefold() or node.name in named]


ACTIONS = node_actions.ACTIONS | window_actions.ACTIONS
