"""Applies the nodes' reports to the core: their health, their repair steps, and the state of each replica."""

from collections.abc import Mapping

from allot_core.api.events import advance_upkeep, attempts, health_checks, node_lifecycle, repairs
from allot_core.api.model import Attempt, Ending, Fault, Node, Replica, is_released
from allot_core.api.scheduling import Site
from allot_protocol.wire.messages import FaultReport, NodeReport, ReplicaReport


class ReportReader:
    """Applies reports, and remembers enough to recognise one that a newer report has overtaken."""

    def __init__(self, site: Site, kept_gpus: Mapping[str, frozenset[int]]) -> None:
        """`kept_gpus` holds each node's GPUs that belong to jobs which are set aside. They stay out of use."""
        self._site, self._kept_gpus = site, kept_gpus
        self._newest: dict[str, tuple[int, int]] = {}
        """Maps each node to the sequence number of the newest orders that it has answered."""
        for name in kept_gpus.keys() & site.nodes.keys():
            with site.changing(node := site.nodes[name]):
                node.withheld |= kept_gpus[name]

    def apply(self, node: Node, report: NodeReport, now: int) -> None:
        site = self._site
        if (health := report.health) and health.slate == node.health.slate:
            found = list(map(_as_fault, health.faults))
            health_checks.node_checked(site, node, found, health.foreign, now)
            if found:
                advance_upkeep(
                    site, now
                )  # Whether the node is drained for it decides whether it excuses an ending below.
        if task := report.task:
            repairs.task_reported(site, node, task.id, task.result, task.detail)
        self._note_the_unrecorded(node, report)
        leftovers = set(self._kept_gpus.get(node.name, ()))
        is_overtaken = self._is_overtaken(node, report)
        for seen in report.replicas:
            # An agent forgets a launch that never began, so after a restart it may have made that one since.
            is_outdated = is_overtaken and seen.ended and seen.started_ago_ms is None
            if (current := current_replica(site, node, seen)) and not is_outdated:
                _follow(site, *current, seen, now)
            if seen.ended.stuck if seen.ended else not current or is_released(current[1]):
                leftovers.update(gpu for gpu in seen.gpus if 0 <= gpu < node.device_count)
        stuck = any(seen.ended and seen.ended.stuck for seen in report.replicas)
        is_handing_over = any(seen.ended and seen.ended.hands_over for seen in report.replicas)
        node_lifecycle.set_agent_refusal(site, node, report.refusal, now)
        node_lifecycle.node_reported(
            site, node, now, leftovers=leftovers, stuck=stuck, leaving=report.leaving, is_handing_over=is_handing_over
        )

    def _is_overtaken(self, node: Node, report: NodeReport) -> bool:
        if report.seen is None:
            return False
        epoch, number = self._newest.get(node.name, report.seen)
        if not (is_overtaken := report.seen[0] == epoch and report.seen[1] < number):
            self._newest[node.name] = report.seen
        return is_overtaken

    def _note_the_unrecorded(self, node: Node, report: NodeReport) -> None:
        """Marks the replicas that their node has no record of.

        After a restore from a backup one may have ended long ago, and it is not charged for the time since.
        """
        is_after_a_gap = report.seen is None or (node.seen_at or 0) < self._site.listening_since
        recorded = {seen.id for seen in report.replicas if seen.gpus or seen.port or seen.started_ago_ms is not None}
        for attempt in node.attempts:
            for index, replica in enumerate(attempt.replicas):
                if replica.node == node.name and not replica.ending and (is_after_a_gap or replica.last_sign):
                    is_recorded = (attempt.job.id, attempt.number, index) in recorded
                    attempts.set_replica_missing(self._site, attempt, replica, None if is_recorded else node.seen_at)


def current_replica(site: Site, node: Node, seen: ReplicaReport) -> tuple[Attempt, Replica] | None:
    """Finds the replica that a report is about.

    Returns None if it has ended, was replaced, or was never on this node.
    """
    attempt = job.attempt if (job := site.jobs.get(seen.job_id)) else None
    if attempt is None or attempt.number != seen.attempt or not 0 <= seen.replica < len(attempt.replicas):
        return None
    replica = attempt.replicas[seen.replica]
    return (attempt, replica) if replica.node == node.name and replica.ending is None else None


def _as_fault(found: FaultReport) -> Fault:
    blame = tuple(found.culprits), tuple(found.suspects)
    return Fault(found.check, found.detail, found.cure, found.harm, tuple(found.gpus), *blame)


def _follow(site: Site, attempt: Attempt, replica: Replica, seen: ReplicaReport, now: int) -> None:
    attempts.replica_acknowledged(site, attempt, replica)
    if seen.started_ago_ms is not None:
        attempts.replica_started(site, attempt, replica, now - seen.started_ago_ms, now)
    if ended := seen.ended:
        facts = (ended.exit_code, ended.detail, ended.stuck, ended.log_size, ended.hands_over)
        at = min(now - ended.ago_ms, replica.last_sign or now)
        ending = Ending(ended.kind, at, *facts, ended.peak_memory, ended.signal, ended.out_of_memory)
        attempts.replica_ended(site, attempt, replica, ending, now)
    elif seen.idle_ms:
        attempts.replica_idled(site, attempt, seen.idle_ms, now)
