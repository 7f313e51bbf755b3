"""Moves every repair and rollout on as far as it can go at this instant."""

from allot_core.health.repairs import advance
from allot_core.health.rollouts import advance_rollout
from allot_core.health.triage import triage
from allot_core.state.site import Site
from allot_core.state.timers import SiteTimer


def is_upkeep_due(site: Site) -> bool:
    changes = site.plan.changes
    if site.rollouts:
        return bool(changes.nodes or changes.rollouts)
    return bool(site.unhealthy) and any(site.nodes[name] in site.unhealthy for name in changes.nodes)


def advance_upkeep(site: Site, now: int) -> None:
    events, alarms = site.plan.changes.events, list[int | None]()
    happened = -1
    while happened != (happened := len(events)):
        for cluster in site.clusters.values():
            triage(site, cluster, now)
        for rollout in list(site.rollouts.values()):
            advance_rollout(site, rollout, now)
        alarms = [advance(site, node, now) for node in sorted(site.unhealthy, key=lambda node: node.name)]
    site.unhealthy = {node: None for node in site.unhealthy if node.health.needs_attention}
    alarms += [until for node in site.unhealthy for until in node.health.outbreaks.values()]
    alarms += [now + site.policy.silence] if site.rollouts else []
    site.timers.set(SiteTimer.UPKEEP, min((time for time in alarms if time is not None and time > now), default=None))
