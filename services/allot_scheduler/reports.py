"""Tells the core what a node has reported."""

from allot_core import checkups, drain, lifecycle, repairs
from allot_core.faults import Fault
from allot_core.jobs import Attempt, Ending, Replica
from allot_core.nodes import Node
from allot_core.site import Site
from allot_core.upkeep import keep_up
from allot_protocol.messages import NodeReport, ReplicaReport


def apply_report(site: Site, node: Node, report: NodeReport, now: int) -> None:
    if (health := report.health) and health.slate == node.health.slate:
        found = [Fault(each.check, each.detail, each.cure, each.harm, tuple(each.gpus)) for each in health.faults]
        checkups.node_checked(site, node, found, health.foreign, now)
        if found:
            keep_up(site, now)  # Whether the node is drained for it decides whether it excuses an ending below.
    if task := report.task:
        repairs.task_reported(site, node, task.id, task.result, task.detail)
    leftovers: set[int] = set()
    for seen in report.replicas:
        if current := current_replica(site, node, seen):
            _follow(site, *current, seen, now)
        if seen.ended.stuck if seen.ended else not current:
            leftovers.update(gpu for gpu in seen.gpus if 0 <= gpu < node.device_count)
    stuck = any(seen.ended and seen.ended.stuck for seen in report.replicas)
    is_handing_over = any(seen.ended and seen.ended.hands_over for seen in report.replicas)
    drain.node_reported(
        site, node, now, leftovers=leftovers, stuck=stuck, leaving=report.leaving, is_handing_over=is_handing_over
    )


def current_replica(site: Site, node: Node, seen: ReplicaReport) -> tuple[Attempt, Replica] | None:
    """None for a replica that has ended or been replaced, or that was never this node's."""
    attempt = job.attempt if (job := site.jobs.get(seen.job_id)) else None
    if attempt is None or attempt.number != seen.attempt or not 0 <= seen.replica < len(attempt.replicas):
        return None
    replica = attempt.replicas[seen.replica]
    return (attempt, replica) if replica.node == node.name and replica.ending is None else None


def _follow(site: Site, attempt: Attempt, replica: Replica, seen: ReplicaReport, now: int) -> None:
    lifecycle.replica_acknowledged(site, attempt, replica)
    if seen.started_ago_ms is not None:
        lifecycle.replica_started(site, attempt, replica, now - seen.started_ago_ms, now)
    if ended := seen.ended:
        facts = (ended.exit_code, ended.detail, ended.stuck, ended.log_size, ended.hands_over)
        ending = Ending(ended.kind, now - ended.ago_ms, *facts, peak_memory=ended.peak_memory)
        lifecycle.replica_ended(site, attempt, replica, ending, now)
    elif seen.idle_ms:
        lifecycle.replica_idled(site, attempt, seen.idle_ms, now)
