"""Why a queued job does not start, by the same tests that the pass applied to it."""

from enum import StrEnum
from typing import NamedTuple

from allot_core import caps, rivals
from allot_core.cluster import Cluster
from allot_core.jobs import Job
from allot_core.placement import enough_gpus_idle
from allot_core.site import Site


class WaitReason(StrEnum):
    """From the least hopeful to the most."""

    TOO_LARGE = "too_large"
    NODES_DOWN = "nodes_down"
    CAP = "cap"
    NO_IDLE_GPUS = "no_idle_gpus"
    STANDING = "standing"
    RESERVED = "reserved"
    PROTECTED = "protected"


class Wait(NamedTuple):
    """Counts are GPUs."""

    reason: WaitReason
    stoppable: int = 0
    protected: int = 0
    """Held by attempts that it outranks, but may not stop yet."""
    capped: str = ""
    cap: int = 0
    truce_until: int = 0


def obstacle(site: Site, cluster: Cluster, job: Job, now: int) -> Wait | None:
    """What would keep a job waiting whoever held the GPUs."""
    if not cluster.could_hold(job.shape):
        return Wait(WaitReason.TOO_LARGE)
    if site.tree.capped and (
        cap := caps.exceeded_alone(site, job) or caps.cap_saved_for_another(site, cluster, job, now)
    ):
        return Wait(WaitReason.CAP, capped=cap[0], cap=cap[1])
    if not cluster.could_hold_in_service(job.shape):
        return Wait(WaitReason.NODES_DOWN)
    return None


def wait_of(site: Site, cluster: Cluster, job: Job, now: int) -> Wait:
    """For the head of a line, in a site that has been scheduled since it last changed."""
    if wait := obstacle(site, cluster, job, now):
        return wait
    if excess := caps.excess_over_caps(site, job):
        budget = max(excess, key=excess.__getitem__)
        return Wait(WaitReason.CAP, capped=budget, cap=site.claimed[budget] + job.size - excess[budget])
    if job.free:
        return Wait(WaitReason.NO_IDLE_GPUS)
    if now < job.truce_until:
        return Wait(WaitReason.STANDING, truce_until=job.truce_until)
    stoppable, protected = map(
        cluster.layout.total, (rivals.exposed_to(cluster, job, now), rivals.outranked_by(cluster, job))
    )
    protected -= stoppable
    if cluster.promises and job.size and enough_gpus_idle(cluster, job.shape):
        return Wait(WaitReason.RESERVED, stoppable, protected)
    is_enough = protected and _unwanted(cluster) + stoppable + protected >= job.size
    return Wait(WaitReason.PROTECTED if is_enough else WaitReason.STANDING, stoppable, protected)


def _unwanted(cluster: Cluster) -> int:
    return cluster.layout.total(
        cluster.unclaimed + sum(promise.gpu_map for promise in cluster.promises if promise.firm)
    )
