"""Narrows a search to the nodes whose GPU counts could suffice. It never rules out a placement that would work."""

from bisect import bisect_right

from allot_core.base.resources import Shape
from allot_core.filters.registry import filters_of
from allot_core.model.jobs import Job
from allot_core.state.cluster import Cluster
from allot_core.state.gpu_map import GpuMap, NodeSet
from allot_core.state.site import Site


def nodes_now(site: Site, cluster: Cluster, job: Job, stoppable: GpuMap, now: int) -> NodeSet:
    """Returns the nodes worth trying if the `stoppable` GPUs were freed at once, or none if they are too few."""
    free = cluster.unclaimed + stoppable
    if not (nodes := nodes_with(cluster, job.shape, free)) or not (reserved := cluster.reserved).due:
        return nodes
    binding = reserved.gpus_of_first[bisect_right(reserved.due, now + site.hold_time(job))]
    if not binding:
        return nodes
    unpromised = cluster.capacity - binding + _own_promise(cluster, job)
    return nodes_with(cluster, job.shape, cluster.layout.least(free, unpromised))


def nodes_later(cluster: Cluster, job: Job, reservable: GpuMap) -> NodeSet:
    """Returns the nodes worth trying for a promise, if the `reservable` GPUs were freed in time."""
    promised_to_others = cluster.reserved.gpus - _own_promise(cluster, job) if job.promise else cluster.reserved.gpus
    return nodes_with(cluster, job.shape, cluster.unclaimed + reservable - promised_to_others)


def nodes_with(cluster: Cluster, shape: Shape, free: GpuMap) -> NodeSet:
    """Returns the nodes that pass the filters and have `free` GPUs for a replica, or none if not all replicas fit."""
    gpus, replicas, nodes = shape[0], shape[1], cluster.in_service
    # This is the hottest path of a pass, and mostly finds nothing, so the counts go before the filters.
    if gpus and not (nodes := nodes & (free + cluster.layout.bias[gpus])):
        return 0
    if filters := filters_of(shape):
        nodes &= cluster.layout.passing(filters)
    if replicas == 1:
        return nodes
    if shape.is_spread:
        return nodes if nodes.bit_count() >= replicas else 0
    return nodes if not gpus or cluster.layout.places(gpus, free, nodes, replicas) >= replicas else 0


def _own_promise(cluster: Cluster, job: Job) -> GpuMap:
    return job.promise.gpu_map if job.promise and job.promise.cluster == cluster.name else 0
