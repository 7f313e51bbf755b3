"""Shows an admin everything on the site that needs a person."""

import shlex
from functools import partial
from typing import NamedTuple

from fastapi import Response

from allot_api.console.attention import of_site
from allot_api.console.attention.concerns import Urgency
from allot_api.console.attention.recorded import recorded_concerns
from allot_api.console.framework.confirmations import Confirmation
from allot_api.console.framework.page_context import PageContext
from allot_api.console.framework.serving import Action, with_confirmation
from allot_api.console.pages.site import node_actions, window_actions
from allot_api.context import as_admin
from allot_api.operations.doctor.examination import examine
from allot_api.routes.site import rollouts
from allot_api.routes.site.settings import prune_now
from allot_core.api.units import count
from allot_protocol.base import units
from allot_protocol.base.node_ranges import fold
from allot_protocol.models.doctor import Finding
from allot_protocol.models.nodes import Pruned

_EXAMINE_EVERY_SECONDS = 30
"""The doctor calls every node and writes to every store, which is too much for each update of the page."""


class DoctorReport(NamedTuple):
    """Holds the doctor's findings, and the time when it began to look."""

    findings: list[Finding]
    at: int


def show(ctx: PageContext) -> Response:
    # What is shared between readers here is for admins alone.
    as_admin(ctx.user)
    recorded = ctx.cached("concerns", partial(recorded_concerns, ctx.services, ctx.user, ctx.budgets, ctx.now))
    examination = ctx.cached("doctor", partial(_examine, ctx), every=_EXAMINE_EVERY_SECONDS)
    concerns = [*of_site.of_findings(examination.findings if examination else []), *(recorded or [])]
    return ctx.show(
        "attention.html",
        sections={urgency: [each for each in concerns if each.urgency is urgency] for urgency in Urgency},
        is_read=recorded is not None,
        examination=examination,
    )


def _examine(ctx: PageContext) -> DoctorReport:
    began = units.now()
    return DoctorReport(examine(ctx.services), began)


def _examine_again(ctx: PageContext) -> Response:
    as_admin(ctx.user)
    ctx.forget("doctor")
    return ctx.done()


def _sizes(pruned: Pruned) -> list[str]:
    return [f"{units.readable_size(size)} of {kind}" for kind, size in pruned if size]


def _confirm_pruning(ctx: PageContext) -> Confirmation | None:
    sizes = _sizes(prune_now(ctx.services, as_admin(ctx.user), dry_run=True))
    return Confirmation("Prune", "This removes for good what `retention` no longer keeps.", sizes) if sizes else None


def _prune(ctx: PageContext) -> Response:
    sizes = _sizes(prune_now(ctx.services, ctx.user))
    ctx.forget("doctor")
    return ctx.done(f"Removed {', '.join(sizes)}." if sizes else "Nothing is older than site.yaml's retention.")


def _confirm_continuing(ctx: PageContext) -> Confirmation:
    rest = rollouts.rest_of(ctx.services, as_admin(ctx.user), ctx.form["subject"])
    step = " and ".join([f"runs `{shlex.join(rest.command or [])}`"] * bool(rest.command) + ["reboots"] * rest.reboot)
    summary = f"Each node is drained, {step}, and is verified, {rest.at_once:,} at a time."
    return Confirmation(f"Start a rollout on {count(len(rest.nodes), 'node')}", summary, [fold(rest.nodes)])


def _continue_rollout(ctx: PageContext) -> Response:
    rest = rollouts.rest_of(ctx.services, ctx.user, ctx.form["subject"])
    return ctx.done(f"Rollout {rollouts.start_rollout(ctx.services, ctx.user, rest).id} has begun.")


def _cancel_rollout(ctx: PageContext) -> Response:
    rollouts.cancel_rollout(ctx.services, as_admin(ctx.user), rollout := ctx.form["subject"])
    return ctx.done(f"Rollout {rollout} is cancelled.")


ACTIONS: dict[str, Action] = {
    **node_actions.ACTIONS,
    **window_actions.ACTIONS,
    "examine": _examine_again,
    "prune": with_confirmation(_confirm_pruning, _prune),
    "continue_rollout": with_confirmation(_confirm_continuing, _continue_rollout),
    "cancel_rollout": _cancel_rollout,
}
