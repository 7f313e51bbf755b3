"""What an admin does to a node, from whichever page shows it."""

from fastapi import Response

from allot_api.console.framework.effects import Effect
from allot_api.console.framework.forms import validated
from allot_api.console.framework.serving import Action, shown_first
from allot_api.console.framework.visit import Visit
from allot_api.console.parts.fleet import running_holds
from allot_api.context import as_admin
from allot_api.routes.site.nodes import drain_node, remove_node, repair_node, resume_node
from allot_core.base.formatting import count, moment
from allot_protocol.models.nodes import Drain, NewNode


def _name(visit: Visit) -> str:
    """Of the node that an admin's form is about."""
    as_admin(visit.user)
    return validated(NewNode, name=visit.form["subject"]).name


def _asked_drain(visit: Visit) -> Drain:
    return validated(Drain, reason=visit.form["reason"], force="force" in visit.form)


def _effect_of_draining(visit: Visit) -> Effect | None:
    name = _name(visit)
    holds = running_holds(visit, name) if _asked_drain(visit).force else []
    if not (protected := {hold.job_id: hold for hold in holds if hold.is_protected(visit.now)}):
        return None
    summary = f"This stops {count(len(protected), 'protected job')} now, with all replicas on other nodes."
    lines = [f"Job {key} of {h.owner}, protected until {moment(h.protected_until)}" for key, h in protected.items()]
    return Effect(f"Empty {name} by force", summary, sorted(lines))


def _drain(visit: Visit) -> Response:
    node = drain_node(visit.services, visit.user, _name(visit), _asked_drain(visit))
    return visit.done(f"{node.name} takes no new work.", visit.url(drain=None))


def _resume(visit: Visit) -> Response:
    return visit.done(resume_node(visit.services, visit.user, _name(visit)).message)


def _effect_of_repairing(visit: Visit) -> Effect:
    summary = "It is drained, checked and burnt in. If that fails, it climbs the ladder, which may reset or reboot it."
    return Effect(f"Verify and repair {_name(visit)}", summary)


def _repair(visit: Visit) -> Response:
    node = repair_node(visit.services, visit.user, _name(visit))
    return visit.done(f"{node.name} is verified as soon as it is empty.")


def _effect_of_removing(visit: Visit) -> Effect:
    summary = "Its token stops working, and its GPUs no longer count in anyone's share. To return, it must join again."
    return Effect(f"Remove {_name(visit)}", summary)


def _remove(visit: Visit) -> Response:
    remove_node(visit.services, visit.user, name := _name(visit))
    return visit.done(f"{name} is removed.", "/nodes" if "name" in visit.request.path_params else None)


ACTIONS: dict[str, Action] = {
    "drain": shown_first(_effect_of_draining, _drain),
    "resume": _resume,
    "repair": shown_first(_effect_of_repairing, _repair),
    "remove": shown_first(_effect_of_removing, _remove),
}
