"""Which lines might start at once, if others were stopped. Most leaves are ruled out in a few steps."""

import math
from collections.abc import Iterable, Iterator, Mapping

from allot_core.cluster import Cluster
from allot_core.gpu_map import GpuMap
from allot_core.grounds import open_to
from allot_core.nodes import Node
from allot_core.prospects import nodes_now, nodes_with
from allot_core.queue import Line
from allot_core.resources import Shape
from allot_core.rivals import exposed_to, is_debug_lane_open
from allot_core.room import slack
from allot_core.sides import Exposed
from allot_core.site import Site

_Openings = dict[Shape, float]
"""The shapes that might fit. A job's `stay` must be below this, since a promise needs the room after that."""


class Hope:
    """Holds until the next decision. Leaves that may stop the same GPUs share the work."""

    def __init__(self, site: Site, cluster: Cluster, now: int) -> None:
        self._site, self._cluster, self._now = site, cluster, now
        self._known: dict[GpuMap, _Openings] = {}
        self._latest: tuple[Exposed, GpuMap, _Openings, _Openings] | None = None
        self._needed: dict[tuple[Node, int], float] = {}

    def lines_of(self, leaf: str) -> set[Line]:
        site, cluster, now = self._site, self._cluster, self._now
        backlog, outside = cluster.queued[leaf], cluster.sides.exposed_to(leaf)
        if self._latest is None or self._latest[0] is not outside:
            gpus = outside.gpus + open_to(0, outside.if_small)
            self._latest = outside, gpus, self._openings(gpus), self._openings(gpus + cluster.small_exposed)
        _, at_most, openings, in_debug_lane = self._latest
        worth_a_look = _fitting(backlog.by_shape, openings) if openings else []
        if own := cluster.charged_exposed[leaf]:
            in_debug_lane = self._openings(at_most + own + cluster.small_exposed)
            if openings := self._openings(at_most + own):
                worth_a_look += _fitting(cluster.team(leaf).able_to_stop_a_teammate, openings)

        hopeful = set()
        stoppable: dict[tuple[object, ...], GpuMap] = {}
        for line in worth_a_look:
            job = line.jobs[0]
            if (alike := (job.holder, job.size, line.key.debug, now < job.truce_until)) not in stoppable:
                stoppable[alike] = exposed_to(cluster, job, now)
            if nodes_now(site, cluster, job, stoppable[alike], now):
                hopeful.add(line)
        if in_debug_lane and cluster.small_exposed:
            in_lane = _fitting(backlog.debug_lines, in_debug_lane)
            hopeful.update(line for line in in_lane if is_debug_lane_open(site, cluster, line.jobs[0]))
        return hopeful

    def free_lines(self) -> Iterator[Line]:
        """In the order of their turns."""
        site, cluster, now = self._site, self._cluster, self._now
        turns, most_held = cluster.turns, {}
        at_most, held_by_richest = cluster.unclaimed + cluster.free.exposed_gpus, turns.most_held()
        for shape in turns.shapes:
            if nodes_with(cluster, shape, cluster.unclaimed):
                most_held[shape] = math.inf
            elif nodes_with(cluster, shape, at_most):
                most_held[shape] = max(0, held_by_richest - 2 * shape.gpus * shape.replicas)
        stoppable: dict[tuple[int, int], GpuMap] = {}
        for line in turns.in_order(most_held) if most_held else ():
            job = line.jobs[0]
            if (alike := (cluster.free.gpus_of[job.owner], job.size)) not in stoppable:
                stoppable[alike] = turns.exposed_to(job.owner, job.size)
            if nodes_now(site, cluster, job, stoppable[alike], now):
                yield line

    def _openings(self, charged: GpuMap) -> _Openings:
        """If these were stopped, and every free job."""
        if (openings := self._known.get(charged)) is None:
            cluster = self._cluster
            room, openings = cluster.unclaimed + cluster.free.gpus + charged, self._known.setdefault(charged, {})
            for shape, stays in cluster.stays.items():
                if (longest := self._longest_tenure(room, shape) - cluster.policy.launch_timeout) > min(stays):
                    openings[shape] = longest
        return openings

    def _longest_tenure(self, room: GpuMap, shape: Shape) -> float:
        cluster, layout = self._cluster, self._cluster.layout
        if not (nodes := nodes_with(cluster, shape, room)):
            return 0
        promised = nodes & layout.at_least(1, cluster.reserved.gpus)
        if not shape.gpus or (nodes - promised and shape.replicas == 1):
            return math.inf
        # Each place for a replica lasts until a promise needs it.
        lasting = layout.places(shape.gpus, room, nodes - promised, shape.replicas)
        if lasting >= shape.replicas:
            return math.inf
        ends = [
            self._needed_at(node, gpus)
            for node, most in layout.each(room, promised)
            for gpus in range(shape.gpus, most + 1, shape.gpus)
        ]
        return max(0, sorted(ends)[lasting - shape.replicas] - self._now)

    def _needed_at(self, node: Node, gpus: int) -> float:
        """When the first promise falls due that leaves fewer than this of a node."""
        if (known := self._needed.get((node, gpus))) is None:
            soft = (promise for promise in node.promises if not promise.firm)
            times = (each.start_by for each in soft if slack(self._site, node, each, None, self._now).gpus < gpus)
            known = self._needed[node, gpus] = min(times, default=math.inf)
        return known


def _fitting(by_shape: Mapping[Shape, Iterable[Line]], openings: _Openings) -> list[Line]:
    return [
        line
        for shape, lines in by_shape.items()
        if (longest := openings.get(shape))
        for line in lines
        if line.key.stay < longest
    ]
