"""Decides when a silent host counts as dead, and when it is safe to cycle its power."""

from allot_core.base.formatting import duration
from allot_core.health import health_checks
from allot_core.model.faults import UNREACHABLE, Fault
from allot_core.model.health_records import Action, Result, Task
from allot_core.model.nodes import Node
from allot_core.state.site import Site


def may_be_dead(site: Site, node: Node) -> bool:
    """Says whether a host is silent for no known reason, on a site that has a repair step to cycle its power."""
    is_silent = not node.reachable and node.seen_at is not None and node.hardware.millicpus > 0
    return is_silent and not node.health.is_shut_down and any(step.action is Action.POWER for step in site.ladder.steps)


def is_dead(node: Node) -> bool:
    return UNREACHABLE in node.health.suspected


def note_if_dead(site: Site, node: Node, now: int) -> None:
    """Records a fault for a host that has been silent too long.

    One that is in the middle of a step, such as a reboot, is given that step's time.
    """
    is_in_a_step = bool(node.health.repair and node.health.repair.task)
    if may_be_dead(site, node) and not (is_in_a_step or node.is_held_by_operator) and is_lost(site, node, now):
        health_checks.suspect(
            site, node, Fault(UNREACHABLE, f"it has been silent for {duration(site.policy.lost_after)}"), now
        )


def is_lost(site: Site, node: Node, now: int) -> bool:
    return now >= max(node.last_sign(now), site.listening_since) + site.policy.lost_after


def vanished_with_many(site: Site, node: Node, now: int) -> bool:
    """Says whether many hosts fell silent at about the same time, in which case a switch or a circuit is the likelier
    cause. The others need not have been silent for as long.
    """
    policy, fleet = site.policy, [each for each in site.nodes.values() if each.cluster == node.cluster]
    silent = sum(
        may_be_dead(site, each) and abs(each.last_sign(now) - node.last_sign(now)) <= policy.outbreak_window
        for each in fleet
    )
    size = site.clusters[node.cluster].size
    return silent >= max(policy.outbreak_nodes, policy.outbreak_part * size) or silent > max(1, size / 2)


def power_task(node: Node) -> Task | None:
    """Returns the node's power step if one is under way. The scheduler runs such a step, since the node cannot."""
    task = node.health.repair.task if node.health.repair else None
    return task if task and task.step.action is Action.POWER and not task.result else None


def power_command_ended(site: Site, node: Node, trouble: str | None) -> None:
    """Records the end of a power command. If it has worked, the step goes on until the host answers."""
    if task := power_task(node):
        task.has_run, site.plan.changes.nodes[node.name] = True, None
        if trouble:
            task.result, task.detail = Result.FAILED, trouble


def host_answered(site: Site, node: Node, now: int) -> None:
    """Clears the fault of a host that answers again.

    An answer proves nothing while the power command still runs, since the power may go the next moment.
    """
    if task := power_task(node):
        if task.is_accepted and not task.has_run:
            return
        assert node.health.repair
        task.result, site.plan.changes.nodes[node.name] = Result.SUCCEEDED, None
        node.health.repair.task = task if task.is_accepted else None
    health_checks.clear_suspicion(site, node, UNREACHABLE, now)
