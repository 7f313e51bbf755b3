"""Quick bounds on where a job might find room, from GPU counts alone. They never rule out a real placement."""

import bisect
import itertools

from allot_core.cluster import Cluster
from allot_core.gpu_map import GpuMap, NodeSet
from allot_core.jobs import Job
from allot_core.site import Site


class Prospects:
    """Serves only until the next decision."""

    def __init__(self, site: Site, cluster: Cluster, now: int) -> None:
        self._site, self._cluster, self._now = site, cluster, now
        self._at_least = cluster.layout.at_least
        self._unclaimed = cluster.unwanted - cluster.firmly_promised
        soft = [promise for promise in cluster.promises if not promise.firm]
        self._due = [promise.start_by for promise in soft]
        self._promised_by = [0, *itertools.accumulate(promise.gpu_map for promise in soft)]

    def largest_room(self, stoppable: GpuMap) -> int:
        """The most GPUs that one replica could have now. -1 if no node is in service."""
        room, low, high = self._unclaimed + stoppable, -1, len(self._cluster.nodes_by_idle_gpus)
        while high - low > 1:
            middle = (low + high) // 2
            is_there = self._at_least(middle, room if middle else 0) & self._cluster.in_service
            low, high = (middle, high) if is_there else (low, middle)
        return low

    def now(self, job: Job, stoppable: GpuMap) -> NodeSet:
        """The nodes worth trying if these GPUs were stopped at once. Empty if together they are too few."""
        binding = self._promised_by[bisect.bisect_right(self._due, self._now + self._site.tenure(job))]
        unpromised = self._cluster.capacity - binding + (job.promise.gpu_map if job.promise else 0)
        return self._nodes(job, self._unclaimed + stoppable, unpromised)

    def later(self, job: Job, reservable: GpuMap) -> NodeSet:
        room = self._unclaimed + reservable - self._promised_by[-1]
        return self._nodes(job, room, room)

    def _nodes(self, job: Job, room: GpuMap, limit: GpuMap) -> NodeSet:
        gpus, replicas = job.shape.gpus, job.shape.replicas
        if not gpus:
            return self._cluster.in_service
        first = nodes = self._at_least(gpus, room) & self._at_least(gpus, limit) & self._cluster.in_service
        places, each = 0, 1
        while nodes:
            if (places := places + nodes.bit_count()) >= replicas:
                return first
            each += 1
            nodes &= self._at_least(each * gpus, room) & self._at_least(each * gpus, limit)
        return 0
