"""Works out why a queued job does not start, by the same tests that the scheduling pass applied to it."""

from enum import StrEnum
from typing import NamedTuple

from allot_core.filters.registry import filters_of, passes
from allot_core.model.jobs import Job, Promise
from allot_core.model.nodes import NextMaintenance, Node
from allot_core.placement.free_capacity import free_now
from allot_core.placement.idle import enough_gpus_idle
from allot_core.preemption import candidates
from allot_core.state import caps
from allot_core.state.cluster import Cluster
from allot_core.state.site import Site


class WaitReason(StrEnum):
    """The code for why a job waits. They are ordered from the furthest from starting to the nearest."""

    TOO_LARGE = "too_large"
    NODES_DOWN = "nodes_down"
    MAINTENANCE = "maintenance"
    CAP = "cap"
    NO_IDLE_GPUS = "no_idle_gpus"
    STANDING = "standing"
    RESERVED = "reserved"
    PROTECTED = "protected"


class Wait(NamedTuple):
    """Why a job waits in one cluster, with the figures that its explanation needs."""

    reason: WaitReason
    stoppable: int = 0
    """The GPUs of attempts that the job may stop now."""
    protected: int = 0
    """The GPUs of attempts that the job outranks, but may not stop yet."""
    capped: str = ""
    cap: int = 0
    truce_until: int = 0
    closing: NextMaintenance | None = None
    promises: tuple[Promise, ...] = ()
    """The promises that the job waits behind, in the order in which they fall due."""


def blocker(site: Site, cluster: Cluster, job: Job, now: int) -> Wait | None:
    """Returns what would keep a job waiting whoever held the GPUs: its size, a cap, or nodes that are down."""
    if not cluster.could_hold(job.shape):
        return Wait(WaitReason.TOO_LARGE)
    if site.tree.capped and (
        cap := caps.exceeded_alone(site, job) or caps.cap_saved_for_another(site, cluster, job, now)
    ):
        return Wait(WaitReason.CAP, capped=cap[0], cap=cap[1])
    if not cluster.could_hold_in_service(job.shape):
        return Wait(WaitReason.NODES_DOWN)
    return None


def diagnose(site: Site, cluster: Cluster, job: Job, now: int) -> Wait:
    """Works out why the first job of a line waits. The site must have been scheduled since it last changed."""
    if wait := blocker(site, cluster, job, now):
        return wait
    if excess := caps.excess_over_caps(site, job):
        budget = max(excess, key=excess.__getitem__)
        return Wait(WaitReason.CAP, capped=budget, cap=dict(site.tree.capped)[budget])
    if closing := _closing_in_the_way(site, cluster, job, now):
        return Wait(WaitReason.MAINTENANCE, closing=closing)
    ahead = _promises_ahead(site, cluster, job)
    on_idle = tuple(promise for promise in ahead if _keeps_idle_capacity_from(site, promise, job, now))
    if job.free:
        return Wait(WaitReason.NO_IDLE_GPUS, promises=on_idle)
    if now < job.truce_until:
        return Wait(WaitReason.STANDING, truce_until=job.truce_until)
    stoppable = cluster.gpus_for(job.shape, candidates.preemptible_by(cluster, job, now))
    protected = cluster.gpus_for(job.shape, candidates.outranked_by(cluster, job)) - stoppable
    if on_idle and job.size and not job.shape.topology and enough_gpus_idle(cluster, job.shape):
        return Wait(WaitReason.RESERVED, stoppable, protected, promises=on_idle)
    is_enough = protected and _unwanted(cluster, job) + stoppable + protected >= job.size
    reason = WaitReason.PROTECTED if is_enough else WaitReason.STANDING
    return Wait(reason, stoppable, protected, promises=on_idle or tuple(each for each in ahead if each.job.id))


def _promises_ahead(site: Site, cluster: Cluster, job: Job) -> list[Promise]:
    """Lists other jobs' promises, and the claims of bookings yet to begin, on nodes that the job may use."""
    slots = (slot for each in site.bookings.values() if each.cluster == cluster.name for slot in each.slots)
    promises = [*cluster.promises, *(slot.claim for slot in slots if slot.claim in site.nodes[slot.node].promises)]
    ahead = [each for each in promises if each.job is not job]
    if filters := filters_of(job.shape):
        ahead = [each for each in ahead if any(passes(filters, site.nodes[name]) for name in each.nodes)]
    return sorted(ahead, key=lambda promise: promise.start_by)


def _keeps_idle_capacity_from(site: Site, promise: Promise, job: Job, now: int) -> bool:
    def is_kept(node: Node) -> bool:
        shape = job.shape
        if not (idle := shape.places_in(node.idle, node.hardware, shape.replicas)) or not passes(
            filters_of(shape), node
        ):
            return False
        return shape.places_in(free_now(site, node, job, now, [promise]), node.hardware, idle) < idle

    return any(is_kept(site.nodes[name]) for name in promise.nodes)


def _closing_in_the_way(site: Site, cluster: Cluster, job: Job, now: int) -> NextMaintenance | None:
    """Returns the last maintenance window that the job would run into, if that is what holds it up.

    That is so if it cannot do without those nodes, or if they are the ones with idle GPUs.
    """
    gone_by = now + site.hold_time(job)
    if cluster.first_closing is None or gone_by < cluster.first_closing:
        return None
    nodes = cluster.nodes_for(job.shape)
    closing = [node for node in nodes if not node.is_open_until(gone_by)]
    could_do_without = job.shape.fits((node.hardware, 1) for node in nodes if node.is_open_until(gone_by))
    if could_do_without and not (enough_gpus_idle(cluster, job.shape) and any(node.idle.gpus for node in closing)):
        return None
    return max((node.closing for node in closing if node.closing), default=None)


def _unwanted(cluster: Cluster, job: Job) -> int:
    firm = sum(promise.gpu_map for promise in cluster.promises if promise.firm)
    return cluster.gpus_for(job.shape, cluster.unclaimed + firm)
