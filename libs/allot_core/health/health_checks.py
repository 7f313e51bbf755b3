"""Records the faults that are found on a node, and stops the attempts that they have killed or that caused them.

The modules `triage` and `repairs` decide what is then done about the node.
"""

from collections.abc import Sequence

from allot_core.base.formatting import count
from allot_core.model.endings import Cause, Stop
from allot_core.model.faults import CANNOT_LAUNCH, LAUNCHES, Fault, Harm, describe_faults
from allot_core.model.health_records import NodeEventKind
from allot_core.model.jobs import Attempt, Job, Replica
from allot_core.model.nodes import Node
from allot_core.state.site import Site

_MAY_RUN_AGAIN = (Cause.REPLICA_FAILED, Cause.REPLICA_LOST, Cause.DRAINED, Cause.PREEMPTED)


def node_checked(site: Site, node: Node, found: Sequence[Fault], foreign: Sequence[int], now: int) -> None:
    """Records the results of a node's health checks.

    Call it before applying the endings in the same report, so that no job is blamed for the hardware.
    """
    health = node.health
    if (tuple(found), tuple(foreign)) == (health.found, health.foreign):
        return
    if health.found and not found:
        forget_launch_failures(site, node, now)  # What the checks saw was most likely the cause.
    health.found, health.foreign = tuple(found), tuple(foreign)
    _faults_changed(site, node, now)
    for attempt in list(node.attempts):
        here = (replica for replica in attempt.replicas if replica.node == node.name and not replica.ending)
        gpus = [gpu for replica in here for gpu in replica.gpus]
        if filled := [fault for fault in found if _is_to_blame(site, attempt, fault)]:
            _stop_for_filling(site, attempt, node, filled[0], now)
        elif fatal := [fault for fault in found if fault.harm is Harm.CERTAIN and set(fault.gpus) & set(gpus)]:
            site.stop(attempt, Stop(Cause.REPLICA_LOST, now, f"It was hit on {node.name}: {excuse(fatal)}."))


def _is_to_blame(site: Site, attempt: Attempt, fault: Fault) -> bool:
    """Says whether an attempt is to blame for a full disk. A job that is only suspected is excused the first time."""
    job = attempt.job
    if (job.id, attempt.number) not in fault.suspects:
        return (job.id, attempt.number) in fault.culprits
    job.disk_suspect_in = job.disk_suspect_in or attempt.number
    site.touch(job)
    return job.disk_suspect_in != attempt.number


def _stop_for_filling(site: Site, attempt: Attempt, node: Node, fault: Fault, now: int) -> None:
    first = attempt.job.disk_suspect_in or attempt.number
    again = f", as its attempt {first} had filled one" if first != attempt.number else ""
    reason = f"It filled a disk of {node.name}{again}: {fault.detail}. Write less there, or use other storage."
    site.stop(attempt, Stop(Cause.FILLED_DISK, now, reason))
    if attempt.stop and attempt.stop.cause in _MAY_RUN_AGAIN:
        # The full disk has drained the node or failed another replica first, or it was filled during the grace.
        attempt.stop = attempt.stop._replace(cause=Cause.FILLED_DISK, reason=reason)
        site.touch_attempt(attempt)


def faults_to_blame(node: Node, replica: Replica) -> list[Fault]:
    """Returns the faults that excuse a replica's failure.

    A fault that only may have done harm counts if the node is under repair, since the job will then not be sent back to
    it.
    """
    harms = (Harm.CERTAIN, Harm.POSSIBLE) if node.health.repair else (Harm.CERTAIN,)
    own = {(attempt.job.id, attempt.number) for attempt in node.attempts if replica in attempt.replicas}
    of_others = (fault for fault in node.health.found if own.isdisjoint(fault.culprits))
    return [fault for fault in of_others if fault.harm in harms and fault.touches(replica.gpus)]


def excuse(faults: Sequence[Fault]) -> str:
    return f"{describe_faults(faults)}. That is the node's fault, not the job's"


def suspect(site: Site, node: Node, fault: Fault, now: int) -> None:
    """Records a fault that the scheduler has inferred, as opposed to one that the node has reported."""
    if fault.check not in node.health.suspected:
        node.health.suspected[fault.check] = fault
        _faults_changed(site, node, now)


def clear_suspicion(site: Site, node: Node, check: str, now: int) -> None:
    if node.health.suspected.pop(check, None):
        _faults_changed(site, node, now)


def forget_launch_failures(site: Site, node: Node, now: int) -> None:
    site.resume(node, CANNOT_LAUNCH)
    clear_suspicion(site, node, CANNOT_LAUNCH, now)
    launch_worked(site, node, now)


def launch_failed(site: Site, node: Node, job: Job, now: int) -> None:
    """Counts a failed launch, and suspects the node once several people's launches have failed in a row.

    One person's failures are most likely their own. Everyone can see a fault, so its text leaves the cause to `allot
    why`.
    """
    policy, health, owner = site.policy, node.health, job.owner
    recent = [each for each in health.failed_launches if each[0] > now - policy.suspect_window]
    if sum(person == owner for _, person in recent) >= policy.suspect_failures:
        recent.remove(next(each for each in recent if each[1] == owner))  # A broken sweep must not fill the list.
    health.failed_launches = failures = [*recent, (now, owner)]
    site.plan.changes.nodes[node.name] = None
    people = len({person for _, person in failures})
    if people >= policy.suspect_people and len(failures) >= policy.suspect_failures:
        what = (
            f"{count(len(failures), 'job')} of {people} people in a row failed to launch, the last being job {job.id}"
        )
        suspect(site, node, Fault(LAUNCHES, what), now)


def launch_worked(site: Site, node: Node, now: int) -> None:
    if node.health.failed_launches:
        node.health.failed_launches, site.plan.changes.nodes[node.name] = [], None
        clear_suspicion(site, node, LAUNCHES, now)


def _faults_changed(site: Site, node: Node, now: int) -> None:
    health = node.health
    before, health.failing = health.failing, {each.check: health.failing.get(each.check, now) for each in health.faults}
    if new := [fault for fault in health.faults if fault.check not in before]:
        site.note(node, NodeEventKind.FAULT, f"It was found that {describe_faults(new)}.", now)
    unusable = node.unusable
    with site.changing(node):
        site.unhealthy[node] = None
    if node.unusable - unusable:
        site.withdraw_promises_on(node, "has GPUs that cannot be used")
