"""The admin's list of all that needs a person."""

import shlex
from functools import partial
from typing import NamedTuple

from fastapi import Response

from allot_api.console.attention import of_site
from allot_api.console.attention.concerns import Urgency
from allot_api.console.attention.recorded import recorded_concerns
from allot_api.console.framework.effects import Effect
from allot_api.console.framework.serving import Action, shown_first
from allot_api.console.framework.visit import Visit
from allot_api.console.pages import node_actions, window_actions
from allot_api.context import as_admin
from allot_api.operations.doctor.examination import examine
from allot_api.routes.site import rollouts
from allot_api.routes.site.settings import prune_now
from allot_core.base.formatting import count
from allot_protocol.base import units
from allot_protocol.base.node_ranges import fold
from allot_protocol.models.checkups import Finding
from allot_protocol.models.nodes import Pruned

_EXAMINE_EVERY_SECONDS = 30
"""The doctor calls every node and writes to every store, which is too much for each update of the page."""


class Examination(NamedTuple):
    findings: list[Finding]
    at: int


def show(visit: Visit) -> Response:
    # What is shared between readers here is for admins alone.
    as_admin(visit.user)
    recorded = visit.recent(
        "concerns", partial(recorded_concerns, visit.services, visit.user, visit.budgets, visit.now)
    )
    examination = visit.recent("doctor", partial(_examine, visit), every=_EXAMINE_EVERY_SECONDS)
    concerns = [*of_site.of_findings(examination.findings if examination else []), *(recorded or [])]
    return visit.show(
        "attention.html",
        sections={urgency: [each for each in concerns if each.urgency is urgency] for urgency in Urgency},
        is_read=recorded is not None,
        examination=examination,
    )


def _examine(visit: Visit) -> Examination:
    began = units.now()
    return Examination(examine(visit.services), began)


def _examine_again(visit: Visit) -> Response:
    as_admin(visit.user)
    visit.forget("doctor")
    return visit.done()


def _sizes(pruned: Pruned) -> list[str]:
    return [f"{units.readable_size(size)} of {kind}" for kind, size in pruned if size]


def _effect_of_pruning(visit: Visit) -> Effect | None:
    sizes = _sizes(prune_now(visit.services, as_admin(visit.user), dry_run=True))
    return Effect("Prune", "This removes for good what `retention` no longer keeps.", sizes) if sizes else None


def _prune(visit: Visit) -> Response:
    sizes = _sizes(prune_now(visit.services, visit.user))
    visit.forget("doctor")
    return visit.done(f"Removed {', '.join(sizes)}." if sizes else "Nothing is older than site.yaml's retention.")


def _effect_of_continuing(visit: Visit) -> Effect:
    rest = rollouts.rest_of(visit.services, as_admin(visit.user), visit.form["subject"])
    step = " and ".join([f"runs `{shlex.join(rest.command or [])}`"] * bool(rest.command) + ["reboots"] * rest.reboot)
    summary = f"Each node is drained, {step}, and is verified, {rest.at_once:,} at a time."
    return Effect(f"Start a rollout on {count(len(rest.nodes), 'node')}", summary, [fold(rest.nodes)])


def _continue_rollout(visit: Visit) -> Response:
    rest = rollouts.rest_of(visit.services, visit.user, visit.form["subject"])
    return visit.done(f"Rollout {rollouts.start_rollout(visit.services, visit.user, rest).id} has begun.")


def _cancel_rollout(visit: Visit) -> Response:
    rollouts.cancel_rollout(visit.services, as_admin(visit.user), rollout := visit.form["subject"])
    return visit.done(f"Rollout {rollout} is cancelled.")


ACTIONS: dict[str, Action] = {
    **node_actions.ACTIONS,
    **window_actions.ACTIONS,
    "examine": _examine_again,
    "prune": shown_first(_effect_of_pruning, _prune),
    "continue_rollout": shown_first(_effect_of_continuing, _continue_rollout),
    "cancel_rollout": _cancel_rollout,
}
