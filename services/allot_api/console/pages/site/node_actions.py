"""Defines an admin's actions on a node, for every page that shows one."""

from fastapi import Response

from allot_api.console.framework.confirmations import Confirmation
from allot_api.console.framework.forms import validated
from allot_api.console.framework.page_context import PageContext
from allot_api.console.framework.serving import Action, with_confirmation
from allot_api.console.parts.fleet import running_allocations
from allot_api.context import as_admin
from allot_api.routes.site.nodes import drain_node, remove_node, repair_node, resume_node
from allot_core.api.units import count, moment
from allot_protocol.models.nodes import Drain, NewNode


def _name(ctx: PageContext) -> str:
    """Returns the name of the node that the form is about, and refuses anyone but an admin."""
    as_admin(ctx.user)
    return validated(NewNode, name=ctx.form["subject"]).name


def _asked_drain(ctx: PageContext) -> Drain:
    return validated(Drain, reason=ctx.form["reason"], force="force" in ctx.form)


def _confirm_draining(ctx: PageContext) -> Confirmation | None:
    name = _name(ctx)
    allocations = running_allocations(ctx, name) if _asked_drain(ctx).force else []
    if not (
        protected := {allocation.job_id: allocation for allocation in allocations if allocation.is_protected(ctx.now)}
    ):
        return None
    summary = f"This stops {count(len(protected), 'protected job')} now, with all replicas on other nodes."
    lines = [f"Job {key} of {h.owner}, protected until {moment(h.protected_until)}" for key, h in protected.items()]
    return Confirmation(f"Empty {name} by force", summary, sorted(lines))


def _drain(ctx: PageContext) -> Response:
    node = drain_node(ctx.services, ctx.user, _name(ctx), _asked_drain(ctx))
    return ctx.done(f"{node.name} takes no new work.", ctx.url(drain=None))


def _resume(ctx: PageContext) -> Response:
    return ctx.done(resume_node(ctx.services, ctx.user, _name(ctx)).message)


def _confirm_repairing(ctx: PageContext) -> Confirmation:
    summary = "It is drained, checked and burnt in. If that fails, it climbs the ladder, which may reset or reboot it."
    return Confirmation(f"Verify and repair {_name(ctx)}", summary)


def _repair(ctx: PageContext) -> Response:
    node = repair_node(ctx.services, ctx.user, _name(ctx))
    return ctx.done(f"{node.name} is verified as soon as it is empty.")


def _confirm_removing(ctx: PageContext) -> Confirmation:
    summary = "Its token stops working, and its GPUs no longer count in anyone's share. To return, it must join again."
    return Confirmation(f"Remove {_name(ctx)}", summary)


def _remove(ctx: PageContext) -> Response:
    remove_node(ctx.services, ctx.user, name := _name(ctx))
    return ctx.done(f"{name} is removed.", "/nodes" if "name" in ctx.request.path_params else None)


ACTIONS: dict[str, Action] = {
    "drain": with_confirmation(_confirm_draining, _drain),
    "resume": _resume,
    "repair": with_confirmation(_confirm_repairing, _repair),
    "remove": with_confirmation(_confirm_removing, _remove),
}
