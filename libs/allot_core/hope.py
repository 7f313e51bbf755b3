"""Which of a leaf's lines might start at once, if others were stopped. Most leaves are ruled out in a few steps."""

from allot_core.cluster import Cluster
from allot_core.gpu_map import GpuMap
from allot_core.grounds import open_to
from allot_core.prospects import nodes_now, nodes_with
from allot_core.queue import Line
from allot_core.rivals import exposed_to, is_debug_lane_open
from allot_core.site import Site


def hopeful_lines(site: Site, cluster: Cluster, leaf: str, now: int) -> set[Line]:
    backlog, outside = cluster.queued[leaf], cluster.sides.exposed_to(leaf)
    room = cluster.unclaimed + cluster.free.gpus + outside.gpus
    if outside.if_small:
        room += open_to(0, outside.if_small)
    worth_a_look: list[Line] = []
    for shape, lines in backlog.by_shape.items():
        if (room or not shape.gpus) and nodes_with(cluster, shape, room):
            worth_a_look += lines
    if own := cluster.charged_exposed[leaf]:
        room += own
        worth_a_look += [
            line for line in cluster.team(leaf).able_to_stop_a_teammate if nodes_with(cluster, line.key.shape, room)
        ]

    hopeful = set()
    stoppable: dict[tuple[object, ...], GpuMap] = {}
    for line in worth_a_look:
        job = line.jobs[0]
        if (alike := (job.holder, job.size, line.key.debug, now < job.truce_until)) not in stoppable:
            stoppable[alike] = exposed_to(cluster, job, now)
        if nodes_now(site, cluster, job, stoppable[alike], now):
            hopeful.add(line)
    if backlog.debug_lines and cluster.small_exposed and cluster.fair_share.has_debug_allowance(leaf):
        hopeful.update(line for line in backlog.debug_lines if is_debug_lane_open(site, cluster, line.jobs[0]))
    return hopeful
