from collections import Counter

from fastapi import Response

from allot_api.console.fleet import fleet
from allot_api.console.forms import given, validated
from allot_api.console.paging import Part
from allot_api.console.visit import Visit
from allot_api.context import as_admin
from allot_api.routes.maintenance import cancel_window, list_windows
from allot_api.routes.nodes import drain_node, list_node_events, read_node, repair_node, resume_node
from allot_protocol.node_ranges import expand
from allot_protocol.nodes import Drain, NewNode, Node
from allot_protocol.paging import Paging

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
    return visit.show("node.html", node=read_node(services, user, name), events=events, windows=windows)


def _matching(nodes: list[Node], wanted: str) -> list[Node]:
    """By a part of the name, or by a range."""
    try:
        named = set(expand([wanted]))
    except ValueError:
        named = set()
    return [node for node in nodes if wanted.casefold() in node.name.casefold() or node.name in named]


def _name(visit: Visit) -> str:
    return validated(NewNode, name=visit.form["subject"]).name


def _drain(visit: Visit) -> Response:
    admin, drain = as_admin(visit.user), validated(Drain, reason=visit.form["reason"], force="force" in visit.form)
    node = drain_node(visit.services, admin, _name(visit), drain)
    return visit.done(f"{node.name} takes no new work.", visit.url(drain=None))


def _resume(visit: Visit) -> Response:
    return visit.done(f"{resume_node(visit.services, as_admin(visit.user), _name(visit)).name} is resumed.")


def _repair(visit: Visit) -> Response:
    return visit.done(f"{repair_node(visit.services, as_admin(visit.user), _name(visit)).name} is being verified.")


def _cancel_window(visit: Visit) -> Response:
    cancel_window(visit.services, as_admin(visit.user), visit.form["subject"])
    return visit.done("The window is cancelled.")


ACTIONS = {"drain": _drain, "resume": _resume, "cancel_window": _cancel_window}
TENDING = {"repair": _repair, "resume": _resume, "cancel_window": _cancel_window}
