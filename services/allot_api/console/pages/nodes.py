from collections import Counter

from fastapi import Response

from allot_api.console.fleet import fleet
from allot_api.console.forms import validated
from allot_api.console.paging import Part
from allot_api.console.visit import Visit
from allot_api.context import as_admin
from allot_api.routes.nodes import drain_node, resume_node
from allot_protocol.nodes import Drain, NewNode

_ROWS = 50


def show(visit: Visit) -> Response:
    query, known = visit.query, fleet(visit)
    nodes = [node for node in known.of(visit.cluster) if query["q"].casefold() in node.name.casefold()] if known else []
    part = Part([node for node in nodes if query["state"] in ("", node.state)], query.page(), _ROWS)
    return visit.show("nodes.html", fleet=known, part=part, states=Counter(str(node.state) for node in nodes))


def _name(visit: Visit) -> str:
    return validated(NewNode, name=visit.form["subject"]).name


def _drain(visit: Visit) -> Response:
    admin, drain = as_admin(visit.user), validated(Drain, reason=visit.form["reason"], force="force" in visit.form)
    node = drain_node(visit.services, admin, _name(visit), drain)
    return visit.done(f"{node.name} takes no new work.", visit.url(drain=None))


def _resume(visit: Visit) -> Response:
    return visit.done(f"{resume_node(visit.services, as_admin(visit.user), _name(visit)).name} is resumed.")


ACTIONS = {"drain": _drain, "resume": _resume}
