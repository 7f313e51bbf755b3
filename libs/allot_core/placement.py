"""Where a job goes when idle GPUs are enough."""

from allot_core.cluster import Cluster
from allot_core.jobs import Job
from allot_core.nodes import Node
from allot_core.resources import Shape
from allot_core.room import room_now
from allot_core.site import Site


def enough_gpus_idle(cluster: Cluster, shape: Shape) -> bool:
    """Judged by GPU counts alone, whatever is promised."""
    if cluster.idle_gpus < shape.gpus * shape.replicas:
        return False
    alike = enumerate(cluster.nodes_by_idle_gpus)
    return not shape.gpus or sum(len(nodes) * (idle // shape.gpus) for idle, nodes in alike) >= shape.replicas


def place(site: Site, cluster: Cluster, job: Job, now: int) -> list[Node] | None:
    """A node for each replica: the fullest that fit, and of those the ones whose protections end with its own."""
    shape = job.shape
    if not enough_gpus_idle(cluster, shape):
        return None

    def mismatch(node: Node) -> tuple[int, str]:
        last = max([now, *[attempt.protected_until for attempt in node.attempts]])
        return abs(last - now - job.min_runtime), node.name

    chosen: list[Node] = []
    for alike in cluster.nodes_by_idle_gpus[shape.gpus :]:
        for node in sorted(alike, key=mismatch):
            room = room_now(site, node, job, now, node.promises)
            chosen += [node] * room.holds(shape.need(node.hardware), shape.replicas - len(chosen))
            if len(chosen) == shape.replicas:
                return chosen
    return None
