"""Places a job on GPUs that are idle now, without stopping anyone or breaking a promise."""

from collections.abc import Iterator
from itertools import chain

from allot_core.base.resources import Shape
from allot_core.model.jobs import Job
from allot_core.model.nodes import Node
from allot_core.placement.free_capacity import free_now
from allot_core.placement.prefilter import nodes_with
from allot_core.placement.request import Purpose, Request
from allot_core.placement.scorers import SCORERS, tightest_fit
from allot_core.placement.search import best_first, fill
from allot_core.state.caps import most_replicas
from allot_core.state.cluster import Cluster
from allot_core.state.site import Site


def enough_gpus_idle(cluster: Cluster, shape: Shape) -> bool:
    """Says whether the job would fit by the counts of idle GPUs alone, ignoring promises, CPUs and memory."""
    return cluster.idle_gpus >= shape.gpus * shape.replicas and bool(nodes_with(cluster, shape, cluster.idle))


def place(site: Site, cluster: Cluster, job: Job, now: int) -> list[Node] | None:
    """Returns a node for each replica, or None if the job does not fit on idle GPUs."""
    if not enough_gpus_idle(cluster, job.shape):
        return None
    request = Request(cluster, job.shape, Purpose.START, now, job.min_runtime)
    most = most_replicas(site, job) if job.replica_range else job.shape.replicas
    return fill(request, most, _idle_nodes(request), lambda node: free_now(site, node, job, now, node.promises))


def _idle_nodes(request: Request) -> Iterator[Node]:
    """Yields the nodes with enough idle GPUs for a replica, the best first."""
    groups = request.cluster.nodes_by_idle_gpus[request.shape.gpus :]
    # The cluster already groups its nodes by this scorer, so only the groups that the search reaches need sorting.
    for group in groups if SCORERS[0] is tightest_fit else [set(chain(*groups))]:
        yield from best_first(request, group, lambda node: node.idle.gpus) if len(group) > 1 else group
