"""Handles nodes that join, change their hardware, drain, fall silent or are removed."""

from collections.abc import Iterable

from allot_core.base.formatting import duration
from allot_core.base.resources import NOTHING, Resources
from allot_core.bookings import booked_charges
from allot_core.health import dead_hosts, health_checks
from allot_core.health.repairs import forget_health
from allot_core.lifecycle.attempts import replica_ended
from allot_core.model.endings import Cause, Ending, EndingKind, Stop
from allot_core.model.faults import STUCK, Fault
from allot_core.model.nodes import AGENT, NO_DEVICES, Devices, Node
from allot_core.state.site import Site
from allot_core.state.timers import SiteTimer


def add_node(site: Site, node: Node) -> None:
    site.nodes[node.name] = node
    node.labels = site.geography.info_of(node.cluster).node_labels.get(node.name, {})
    site.clusters[node.cluster].add_node(node)
    site.plan.changes.nodes[node.name] = None
    site.stale_shares = True
    if node.seen_at is not None:
        site.timers.set(node, 0)
    if node.health.needs_attention:
        site.unhealthy[node] = None
        site.timers.set(SiteTimer.UPKEEP, 0)
    if site.windows:
        site.timers.set(SiteTimer.WINDOWS, 0)


def set_hardware(site: Site, node: Node, hardware: Resources, devices: Devices = NO_DEVICES) -> None:
    """Changes a node's hardware. An attempt whose devices are gone is lost, and the others go on."""
    if (hardware, devices.instances) == (node.hardware, node.devices.instances):
        if devices != node.devices:
            node.devices, site.plan.changes.nodes[node.name] = devices, None
        return
    site.withdraw_promises_on(node, "changed its hardware")
    changed = Node(node.name, node.cluster, hardware, devices=devices)
    hit = [a for a in node.attempts if any(r.node == node.name and changed.lacks_devices_of(r) for r in a.replicas)]
    for attempt in hit:
        site.remove_attempt(attempt)
    with site.changing(node):
        node.hardware, node.devices = hardware, devices
    site.stale_shares = site.stale_itineraries = True
    for attempt in hit:
        site.add_attempt(attempt)
        site.timers.set(attempt, 0)


def remove_node(site: Site, node: Node, now: int) -> None:
    """Removes a node. Its record stays, with no hardware, since a gang that is still stopping elsewhere may name it."""
    mark_unreachable(site, node, "was removed")
    _lose_replicas(site, node, "the node was removed", now)
    set_hardware(site, node, NOTHING)
    forget_health(site, node)


def force_drain(site: Site, node: Node, by: str, now: int) -> None:
    for attempt in list(node.attempts):
        site.stop(attempt, Stop(Cause.DRAINED, now, f"{by} emptied node {node.name} by force."))


def node_reported(
    site: Site,
    node: Node,
    now: int,
    *,
    leftovers: Iterable[int] = (),
    stuck: bool = False,
    leaving: bool = False,
    is_handing_over: bool = False,
) -> None:
    """Records that a node is alive. `leftovers` are the GPUs that attempts which have ended still hold there."""
    node.seen_at = now
    site.timers.set(node, now + site.policy.silence)
    withheld = frozenset(leftovers)
    if withheld != node.withheld:
        with site.changing(node):
            node.withheld = withheld
    if is_handing_over != node.is_handing_over:
        node.is_handing_over, site.plan.changes.nodes[node.name] = is_handing_over, None
    if stuck:
        health_checks.suspect(site, node, Fault(STUCK, "a process survived SIGKILL"), now)
    else:
        health_checks.clear_suspicion(site, node, STUCK, now)
    if node.health.failing:
        dead_hosts.host_answered(site, node, now)
    if leaving != node.health.is_shut_down:
        node.health.is_shut_down, site.plan.changes.nodes[node.name] = leaving, None
    if leaving:
        mark_unreachable(site, node, "was shut down")
    elif not node.reachable:
        with site.changing(node):
            node.reachable = True


def set_agent_refusal(site: Site, node: Node, reason: str | None, now: int) -> None:
    """Drains a node for as long as its agent gives a reason to take no work. This starts no repair."""
    if reason:
        site.drain(node, AGENT, reason, now)
    else:
        site.resume(node, AGENT)


def review_node(site: Site, node: Node, now: int) -> None:
    """Marks a silent node as unreachable, and later its replicas as lost. It sets the timer for the next of those."""
    assert node.seen_at is not None
    policy = site.policy
    silent_since = max(node.seen_at, site.listening_since)
    if now >= silent_since + policy.silence:
        mark_unreachable(site, node, "stopped answering")
    if now >= silent_since + policy.lost_after:
        _lose_replicas(site, node, f"the node was silent for {duration(policy.lost_after)}", now)
        dead_hosts.note_if_dead(site, node, now)
    deadlines = (silent_since + policy.silence, silent_since + policy.lost_after)
    # Its power may be cycled later, when a drain or a window is over, or when the ladder has got a step for that.
    again = None if node.health.is_shut_down or not node.hardware.millicpus else now + policy.lost_after
    site.timers.set(node, min((time for time in deadlines if time > now), default=again))


def mark_unreachable(site: Site, node: Node, what_happened: str) -> None:
    if node.reachable:
        with site.changing(node):
            node.reachable = False
        site.withdraw_promises_on(node, what_happened)


def _lose_replicas(site: Site, node: Node, detail: str, now: int) -> None:
    ending = Ending(EndingKind.LOST, node.last_sign(now), detail=detail)
    booked_charges.node_lost(site, node, ending.at, now)
    for attempt in list(node.attempts):
        for replica in attempt.replicas:
            if replica.node == node.name:
                replica_ended(site, attempt, replica, ending, now)
