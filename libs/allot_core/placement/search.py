"""Where a job goes when idle GPUs are enough."""

from collections.abc import Callable, Iterable

from allot_core.base.resources import Resources, Shape
from allot_core.model.jobs import Job
from allot_core.model.nodes import Node
from allot_core.model.topology import search_domains
from allot_core.placement.free_capacity import free_now
from allot_core.placement.prefilter import nodes_with
from allot_core.state.caps import most_replicas
from allot_core.state.cluster import Cluster
from allot_core.state.site import Site


def enough_gpus_idle(cluster: Cluster, shape: Shape) -> bool:
    """Judged by GPU counts alone, whatever is promised."""
    if cluster.idle_gpus < shape.gpus * shape.replicas:
        return False
    if shape.filters:
        return bool(nodes_with(cluster, shape, cluster.idle))
    alike = enumerate(cluster.nodes_by_idle_gpus)
    return not shape.gpus or sum(len(nodes) * (idle // shape.gpus) for idle, nodes in alike) >= shape.replicas


def place(site: Site, cluster: Cluster, job: Job, now: int) -> list[Node] | None:
    """A node for each replica: the fullest that fit, and of those the ones whose protections end with its own."""
    if not enough_gpus_idle(cluster, job.shape):
        return None

    def mismatch(node: Node) -> tuple[int, str]:
        last = max([now, *[attempt.protected_until for attempt in node.attempts]])
        return abs(last - now - job.min_runtime), node.name

    nodes = (node for alike in cluster.nodes_by_idle_gpus[job.shape.gpus :] for node in sorted(alike, key=mismatch))
    most = most_replicas(site, job) if job.replica_range else job.shape.replicas
    return fill(job.shape, most, nodes, lambda node: free_now(site, node, job, now, node.promises))


def fill(shape: Shape, most: int, nodes: Iterable[Node], free: Callable[[Node], Resources]) -> list[Node] | None:
    """The nodes in their order, each with as many replicas as it has room for. An elastic gang takes up to `most`."""
    if shape.filters:
        nodes = (node for node in nodes if shape.allows(node.name))

    def among(pool: Iterable[Node]) -> list[Node] | None:
        chosen: list[Node] = []
        for node in pool:
            chosen += [node] * free(node).holds(shape.need(node.hardware), most - len(chosen))
            if len(chosen) == most:
                break
        return chosen if len(chosen) >= shape.replicas else None

    if shape.topology is None:
        return among(nodes)
    return search_domains(shape.topology, list(nodes), among, lambda chosen: -len(chosen))
