"""Finds nodes that will not come back by themselves, and maintenance or rollouts that are not going as planned."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from allot_api.console.attention.concerns import Button, Concern, Link, Urgency, truncated
from allot_api.console.framework.rendering import link
from allot_core.api.model import ADMIN, AGENT_VERSION, MAINTENANCE, NodeState, RolloutState
from allot_core.api.units import DAY, count, listed, moment
from allot_protocol.base.node_ranges import fold
from allot_protocol.base.units import from_datetime
from allot_protocol.models.maintenance import Rollout, Window
from allot_protocol.models.nodes import Node

_HALTED_FOR = 7 * DAY


def of_nodes(nodes: Sequence[Node], set_aside: Collection[str]) -> Iterator[Concern]:
    """Yields the concerns about nodes. A node is listed once, for the worst thing that is wrong with it."""
    if not nodes:
        yield Concern(Urgency.FAILING, "No node has joined", "Run `allot join` on each host.")
    yield from _outbreaks(nodes)
    alike = defaultdict[tuple[str, str], list[tuple[Node, Concern]]](list)
    for node in nodes:
        if node.name not in set_aside and (found := _of_one(node)):
            alike[found[0], node.cluster].append((node, found[1]))
    for (what, cluster), pairs in alike.items():
        everyone = Link("Show them", link("/nodes", cluster=cluster, q=fold([node.name for node, _ in pairs])))
        yield from truncated([concern for _, concern in pairs], len(pairs), f"nodes of {cluster} {what}", [everyone])


def _of_one(node: Node) -> tuple[str, Concern] | None:
    """Returns the words that describe a group of such nodes, and the node's concern, if it has one."""
    name, faults = node.name, [fault for fault in node.faults if not fault.is_outbreak]
    page, verify = [Link("Open", f"/nodes/{name}")], Button("Verify…", "repair", name)
    if (repair := node.repair) and repair.gave_up:
        detail = f"It was drained since {repair.reason}, and {repair.gave_up}. "
        detail += f"Tried: {'; '.join(repair.tried) or 'nothing'}. Mend it, and then have it verified."
        buttons = [verify, Button("Resume unverified", "resume", name)]
        return "that need a person", Concern(
            Urgency.FAILING, f"{name} could not be repaired", detail, repair.since, buttons, page
        )
    if MAINTENANCE in node.drained_for or node.state == NodeState.REPAIRING:
        return None
    # Also with a repair, since no step of one begins by itself on a node that an admin has drained.
    if ADMIN in node.drained_for and node.state != NodeState.DRAINING:
        detail = f"Why: {'; '.join(node.drain_reasons)[:300]}. Its {count(node.gpus, 'GPU')} do no work."
        detail += " Its agent does not answer." * (node.state == NodeState.UNREACHABLE)
        buttons = [Button("Resume", "resume", name), verify]
        return "that are drained", Concern(Urgency.TO_DECIDE, f"{name} is drained", detail, None, buttons, page)
    if repair:
        return None
    if node.state == NodeState.UNREACHABLE:
        title = f"{name} does not answer" if node.seen_at else f"{name} has never joined"
        detail = "Check its power and network, and then read `journalctl -u allot-agent` there."
        remove = [Button("Remove…", "remove", name)]
        return "that do not answer", Concern(Urgency.FAILING, title, detail, node.seen_at, remove, page)
    if AGENT_VERSION in node.drained_for:
        detail = "Its jobs go on, and it gets no new ones. Install the site's release there, and restart the agent."
        title = f"The agent of {name} speaks another protocol version"
        return "whose agent speaks another protocol version", Concern(Urgency.FAILING, title, detail, links=page)
    if faults:
        why = "Too many others are in repair, so it stays in service." if node.is_over_limit else "No repair has begun."
        detail = f"It was found that {'; '.join(fault.detail for fault in faults)}. {why}"
        since = min(fault.since for fault in faults)
        return "with a fault", Concern(Urgency.FAILING, f"{name} fails a check", detail, since, [verify], page)
    if node.foreign_gpus:
        detail = f"It keeps GPU {listed([*map(str, node.foreign_gpus)])} out of use. `nvidia-smi` there names it."
        title = f"{name} has a process that belongs to no job"
        return "with such a process", Concern(Urgency.TO_LOOK_AT, title, detail, links=page)
    return None


def _outbreaks(nodes: Sequence[Node]) -> Iterator[Concern]:
    failing = defaultdict[tuple[str, str], list[str]](list)
    for node in nodes:
        for fault in node.faults:
            if fault.is_outbreak:
                failing[node.cluster, fault.check].append(node.name)
    for (cluster, check), names in failing.items():
        yield Concern(
            Urgency.FAILING,
            f"{count(len(names), 'node')} of {cluster} fail the check {check} together",
            "None is drained for it. Look for one cause: a file server, a switch, cooling, or the check itself.",
            links=[Link("Show them", link("/nodes", cluster=cluster, q=fold(names)))],
        )


def of_windows(windows: Sequence[Window]) -> list[Concern]:
    concerns = [
        Concern(
            Urgency.TO_DECIDE,
            f"Maintenance window {window.id} opens on nodes that are not empty",
            f"Protected beyond {moment(from_datetime(window.opens_at))}: "
            f"{listed([f'job {job}' for job in window.late_jobs])}. Only a drain by force would stop them.",
            buttons=[Button("Cancel one…", "cancel_occurrence", window.id)]
            if window.repeat
            else [Button("Cancel…", "cancel_window", window.id)],
            links=[Link("Show its nodes", link("/nodes", cluster=window.cluster, q=fold(window.nodes)))],
        )
        for window in windows
        if window.late_jobs
    ]
    return truncated(concerns, len(concerns), "such windows", [Link("Show them", "/nodes#windows")])


def of_rollouts(newest_first: Sequence[Rollout], now: int) -> Iterator[Concern]:
    """Yields the rollouts that have halted.

    Each is listed for a week, or until a later one has taken any of the nodes that it left.
    """
    taken_later = set[str]()
    for each in newest_first:
        is_recent = from_datetime(each.created_at) > now - _HALTED_FOR
        if each.state == RolloutState.HALTED and is_recent and each.left and taken_later.isdisjoint(each.left):
            detail = f"{each.message} Left: {fold(each.left)[:200]}."
            again = [Button("Start it again for those…", "continue_rollout", each.id)]
            yield Concern(Urgency.TO_DECIDE, f"Rollout {each.id} of {each.author} has halted", detail, buttons=again)
        taken_later.update(each.done, each.in_hand, each.left)
