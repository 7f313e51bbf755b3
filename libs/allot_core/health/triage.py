"""Decides which of the nodes that fail a check are drained for repair.

It drains only a few at once, and none for an outbreak, in which many nodes begin to fail the same check together.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator

from allot_core.base.formatting import count, duration, listed
from allot_core.health.repairs import begin_repair, end_repair, keeps_coming_back, repair_limit
from allot_core.model.faults import CANNOT_LAUNCH, describe_faults
from allot_core.model.health_records import NodeEventKind, Repair
from allot_core.model.nodes import ADMIN, MAINTENANCE, Node
from allot_core.state.cluster import Cluster
from allot_core.state.site import Site

_MEANWHILE = ("They stay in service.", "They take no work until their checks recover, or `allot nodes resume`.")


def triage(site: Site, cluster: Cluster, now: int) -> None:
    # In a window, people pull cables on purpose.
    nodes = [node for node in site.unhealthy if node.cluster == cluster.name and MAINTENANCE not in node.drains]
    if not nodes:
        return
    nodes.sort(key=lambda node: (not node.unusable, min(node.health.failing.values(), default=0), node.name))
    size = cluster.size
    _follow_outbreaks(site, nodes, max(site.policy.outbreak_nodes, site.policy.outbreak_part * size), now)
    for node in nodes:
        _spare_if_needless(site, node, now)

    limit = repair_limit(site, cluster.name)
    out = sum(1 for node in nodes if (r := node.health.repair) and not r.rollout and ADMIN not in node.drains)
    for node in nodes:
        health = node.health
        is_due = not health.repair and bool(health.own_faults)
        # A node that takes no work anyway costs nothing more.
        if is_due and limit and (out < limit or node.eviction_reasons):
            begin_repair(site, node, Repair(now, describe_faults(health.faults)), now)
            if out >= limit and ADMIN not in node.drains:
                most = f"at most {count(limit, 'node')} of {cluster.name} may be repaired at once"
                site.note(node, NodeEventKind.OVER_LIMIT, f"Its steps wait for their turn, since {most}.", now)
            out, is_due = out + (ADMIN not in node.drains), False
        if is_due != health.is_over_limit:
            health.is_over_limit, site.plan.changes.nodes[node.name] = is_due, None
            if is_due:
                most = f"at most {count(limit, 'node')} of {cluster.name} may be drained for repair"
                site.note(node, NodeEventKind.OVER_LIMIT, f"It waits in service, since {most}.", now)


def _spare_if_needless(site: Site, node: Node, now: int) -> None:
    repair = node.health.repair
    if not repair or repair.asked_by or repair.task or repair.tasks or repair.gave_up or node.health.own_faults:
        return
    if node.health.failing:
        end_repair(site, node, "It is not repaired, since many nodes fail the same check.", now)
    elif not keeps_coming_back(site, node, now):
        end_repair(site, node, "Its fault went away by itself.", now, counts=ADMIN not in node.drains)


def _follow_outbreaks(site: Site, nodes: list[Node], enough: float, now: int) -> None:
    window, known = site.policy.outbreak_window, {check for node in nodes for check in node.health.outbreaks}
    together = dict(_failing_together(nodes, enough, window))
    for node in nodes:
        health, before = node.health, node.health.outbreaks
        # The last to recover from an outbreak are given time to.
        lapsing = {check: now + window if until is None else until for check, until in before.items()}
        health.outbreaks = {check: until for check, until in lapsing.items() if check in health.failing and until > now}
        health.outbreaks |= {check: None for check in health.failing if node in together.get(check, ())}
        if health.outbreaks != before:
            site.plan.changes.nodes[node.name] = None
        for check in sorted(health.outbreaks.keys() - before.keys()):
            names, seen = sorted(each.name for each in together[check]), [f for f in health.faults if f.check == check]
            text = (
                f"{len(names)} nodes of {node.cluster} began to fail the check {check} within {duration(window)}, "
                f"so none is repaired for it. They are {listed(names)}. On {node.name}, {describe_faults(seen)}. "
                f"{_MEANWHILE[check == CANNOT_LAUNCH]} Look for one cause, or use `allot nodes repair`."
            )
            site.note(node, NodeEventKind.OUTBREAK, text, now, calls_a_person=check not in known)
            known.add(check)


def _failing_together(nodes: list[Node], enough: float, window: int) -> Iterator[tuple[str, set[Node]]]:
    """Yields each check with the nodes in its outbreak: enough that began to fail within one window, and all since."""
    by_check: defaultdict[str, dict[Node, int]] = defaultdict(dict)
    for node in nodes:
        for check, since in node.health.failing.items():
            by_check[check][node] = since
    for check, onsets in by_check.items():
        times = sorted(onsets.values())
        first = next((at for i, at in enumerate(times) if bisect_right(times, at + window) - i >= enough), None)
        yield check, {node for node, at in onsets.items() if first is not None and at >= first}
