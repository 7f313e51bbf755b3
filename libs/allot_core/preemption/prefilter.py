"""Skips queued jobs that could not start even after preemption, so that the costly victim search runs for few."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial

from allot_core.base.resources import Shape
from allot_core.model.nodes import Node
from allot_core.placement.free_capacity import free_after_promise
from allot_core.placement.prefilter import nodes_now, nodes_with
from allot_core.preemption.candidates import is_debug_lane_open, preemptible_by
from allot_core.state.cluster import Cluster
from allot_core.state.gpu_map import GpuMap
from allot_core.state.preemption_reasons import gpus_for_size
from allot_core.state.queue import Line
from allot_core.state.reclaim_index import Reclaimable
from allot_core.state.site import Site


class _HoldLimits(dict[Shape, float]):
    """Caches, by shape, how long a job may hold GPUs before a promise needs them. It is 0 if the shape cannot fit."""

    def __init__(self, work_out: Callable[[Shape], float], shapes: int) -> None:
        self._work_out, self.shapes_in_question = work_out, shapes

    def __missing__(self, shape: Shape) -> float:
        longest = self[shape] = self._work_out(shape)
        self.shapes_in_question -= not longest
        return longest

    def among(self, by_shape: Mapping[Shape, Iterable[Line]]) -> list[Line]:
        """Returns the lines whose jobs would give their GPUs back in time."""
        return [
            line
            for shape, lines in by_shape.items()
            if (longest := self[shape])
            for line in lines
            if longest == math.inf or line.key.hold_after_launch < longest
        ]


class PreemptionPrefilter:
    """Caches which job shapes could fit, for all leaves that may preempt the same GPUs.

    Any decision in the cluster invalidates it.
    """

    def __init__(self, site: Site, cluster: Cluster, now: int) -> None:
        self._site, self._cluster, self._now = site, cluster, now
        self._known: dict[GpuMap, _HoldLimits] = {}
        self._needed: dict[tuple[Node, int], float] = {}
        self._outside: Reclaimable | None = None

    def lines_of(self, leaf: str) -> set[Line]:
        """Returns the lines of a leaf that might start now, on idle GPUs or by preemption."""
        site, cluster, now = self._site, self._cluster, self._now
        backlog, outside = cluster.queued[leaf], cluster.reclaim_index.preemptible_by(leaf)
        if outside is not self._outside:
            self._turn_to(outside)
        worth_a_look = self._ordinary.among(backlog.by_shape) if self._ordinary.shapes_in_question else []
        if (own := cluster.charged_preemptible[leaf]) and (able := cluster.leaf_order(leaf).able_to_stop_a_teammate):
            worth_a_look += self._hold_limits(self._at_most + own).among(able)

        startable = set()
        stoppable: dict[tuple[object, ...], GpuMap] = {}
        for line in worth_a_look:
            job = line.jobs[0]
            if (alike := (job.holder, job.size, line.key.debug, now < job.truce_until)) not in stoppable:
                stoppable[alike] = preemptible_by(cluster, job, now)
            if nodes_now(site, cluster, job, stoppable[alike], now):
                startable.add(line)
        if cluster.small_preemptible and backlog.debug_lines:
            in_lane = self._hold_limits(self._at_most + own + cluster.small_preemptible).among(backlog.debug_lines)
            startable.update(line for line in in_lane if is_debug_lane_open(site, cluster, line.jobs[0]))
        return startable

    def free_lines(self) -> Iterator[Line]:
        """Yields the lines of free jobs that might start now, in the order of their turns."""
        site, cluster, now = self._site, self._cluster, self._now
        turns, most_held = cluster.free_job_order, {}
        at_most, held_by_richest = cluster.unclaimed + cluster.free.preemptible_gpus, turns.most_held()
        for shape in turns.shapes:
            if nodes_with(cluster, shape, cluster.unclaimed):
                most_held[shape] = math.inf
            elif nodes_with(cluster, shape, at_most):
                most_held[shape] = max(0, held_by_richest - 2 * shape.gpus * shape.replicas)
        stoppable: dict[tuple[int, int], GpuMap] = {}
        for line in turns.in_order(most_held) if most_held else ():
            job = line.jobs[0]
            if (alike := (cluster.free.gpus_of[job.owner], job.size)) not in stoppable:
                stoppable[alike] = turns.preemptible_by(job.owner, job.size)
            if nodes_now(site, cluster, job, stoppable[alike], now):
                yield line

    def _turn_to(self, outside: Reclaimable) -> None:
        """Switches to other reclaimable GPUs. Leaves come in the order of the tree, so many in a row have the same."""
        self._outside, self._at_most = outside, outside.gpus + gpus_for_size(0, outside.if_small)
        self._ordinary = self._hold_limits(self._at_most)

    def _hold_limits(self, charged: GpuMap) -> _HoldLimits:
        """Returns the limits that would hold if these GPUs and those of every free job were preempted."""
        if (limits := self._known.get(charged)) is None:
            longest = partial(self._hold_limit, self._cluster.unclaimed + self._cluster.free.gpus + charged)
            limits = self._known[charged] = _HoldLimits(longest, len(self._cluster.hold_times))
        return limits

    def _hold_limit(self, free: GpuMap, shape: Shape) -> float:
        cluster, layout = self._cluster, self._cluster.layout
        if not (nodes := nodes_with(cluster, shape, free)):
            return 0
        hold_times, promised = cluster.hold_times[shape], nodes & layout.at_least(1, cluster.reserved.gpus)
        # To look at a node costs about as much as to look at a line.
        if not shape.gpus or hold_times.total() <= promised.bit_count():
            return math.inf
        if (lasting := layout.places(shape.gpus, free, nodes - promised, shape.replicas)) >= shape.replicas:
            return math.inf
        # Each of the other places for a replica lasts until a promise needs it.
        ends = [
            self._needed_at(node, gpus)
            for node, most in layout.each(free, promised)
            for gpus in range(shape.gpus, most + 1, shape.gpus)
        ]
        longest = sorted(ends)[lasting - shape.replicas] - self._now - cluster.policy.launch_timeout
        return longest if longest > min(hold_times) else 0

    def _needed_at(self, node: Node, gpus: int) -> float:
        """Returns when the first promise falls due that leaves fewer than this many GPUs of a node."""
        if (known := self._needed.get((node, gpus))) is None:
            soft = (promise for promise in node.promises if not promise.firm)
            times = (
                each.start_by
                for each in soft
                if free_after_promise(self._site, node, each, None, self._now).gpus < gpus
            )
            known = self._needed[node, gpus] = min(times, default=math.inf)
        return known
