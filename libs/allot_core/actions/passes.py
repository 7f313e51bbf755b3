"""Working through one cluster's queue."""

from collections.abc import Container
from itertools import islice

from allot_core.actions.reclaim import preempt, preempt_for_more, stops_needed
from allot_core.explain.sentences import why_started
from allot_core.explain.waiting import blocker
from allot_core.fairshare.standings import Rank
from allot_core.model.jobs import Job, Promise
from allot_core.model.nodes import Node
from allot_core.placement.prefilter import nodes_with
from allot_core.placement.search import place
from allot_core.preemption import candidates, promises
from allot_core.preemption.prefilter import PreemptionPrefilter
from allot_core.state import caps
from allot_core.state.cluster import Cluster
from allot_core.state.queue import Line, is_debug_job
from allot_core.state.site import Site


class Pass:
    """Works through one cluster's queue until nothing more can be done."""

    def __init__(self, site: Site, cluster: Cluster, now: int, moving_in: Container[Job]) -> None:
        """Booked GPUs are coming free for the jobs `moving_in`, so nobody else is stopped for them."""
        self._site, self._cluster, self._now, self._moving_in = site, cluster, now, moving_in
        self._settled: set[str | Promise] = set()
        """The leaves and promises that were found to have no move since the last decision."""
        self._first_promised: Rank | None = None
        self._is_past_first_promised = False

    def run(self) -> None:
        # Each grant moves a standing, which may give a job that was passed over someone to stop.
        while self._serve_promises() | self._sweep():
            pass
        while None in self._cluster.lines and self._advance_free_job():
            pass

    def make_room_for(self, job: Job) -> bool:
        """For one that another cluster has promised a later start."""
        return not blocker(self._site, self._cluster, job, self._now) and self._preempt(job)

    def _serve_promises(self) -> bool:
        plan, settled = self._site.plan, self._settled
        at_first = before = plan.decisions
        for promise in list(self._cluster.promises):
            if promise not in settled:
                self._serve(promise)
                if before == (before := plan.decisions):
                    settled.add(promise)
                else:
                    settled.clear()
        self._cluster.opened = 0
        return before != at_first

    def _serve(self, promise: Promise) -> None:
        site, cluster, job, now = self._site, self._cluster, promise.job, self._now
        if cluster.first_closing is not None and promises.withdraw_for_maintenance(site, promise, now):
            return
        nodes = None
        if cluster.idle_gpus >= job.size:
            alternatives = [promises.promised_placement(site, promise, now)]
            if not alternatives[0] or job.replica_range:
                alternatives.append(place(site, cluster, job, now))
            nodes = max(filter(None, alternatives), key=len, default=None)
        if self._start(job, nodes or self._idle_elsewhere(job)):
            return
        if not promise.firm and not self._preempt(job):
            promises.move_earlier(site, cluster, promise, now)
        assert job.promise
        promises.keep(site, job.promise, now)

    def _sweep(self) -> bool:
        """Give each leaf its chance, ranking the rest again after every decision."""
        cluster, settled, moved = self._cluster, self._settled, False
        passed_over: set[str] = set()
        while True:
            self._first_promised, self._is_past_first_promised = None, False
            prefilter = PreemptionPrefilter(self._site, cluster, self._now)
            for leaf in cluster.fair_share.in_order():
                if leaf in cluster.lines and leaf not in passed_over:
                    if leaf not in settled and self._advance_leaf(leaf, prefilter.lines_of(leaf)):
                        break
                    settled.add(leaf)
                    passed_over.add(leaf)
            else:
                return moved
            settled.clear()
            moved = True

    def _advance_leaf(self, leaf: str, startable: set[Line]) -> bool:
        """Start the first job that can start, stop others for it, or promise it a start."""
        site, cluster, now = self._site, self._cluster, self._now
        first = self._first_lines(leaf)
        for line in cluster.leaf_order(leaf).in_order(startable.union(first)) if startable else first:
            if line in startable and self._start_soon(line.jobs[0]):
                return True
            if line in first and promises.reserve(site, cluster, line.jobs[0], now):
                return True
        return False

    def _advance_free_job(self) -> bool:
        return any(
            self._start_soon(line.jobs[0])
            for line in PreemptionPrefilter(self._site, self._cluster, self._now).free_lines()
        )

    def _first_lines(self, leaf: str) -> list[Line]:
        """A leaf's first job may be promised a start, and so may the first of its gangs that can be.

        A job that keeps to certain nodes says nothing of the others, so the next is first too if it may use those.
        """
        site, cluster, now = self._site, self._cluster, self._now
        has_place = any(promises.places_for_promises(site, cluster, leaf))
        if not has_place and (self._is_past_first_promised or not self._may_rank_first(leaf)):
            return []

        def is_eligible(line: Line) -> bool:
            job = line.jobs[0]
            if job in self._moving_in or blocker(site, cluster, job, now) or caps.excess_over_caps(site, job):
                return False
            return len(job.open_clusters) == 1 or not (self._idle_elsewhere(job) or self._is_cheaper_elsewhere(job))

        leaf_order = cluster.leaf_order(leaf)
        heads: list[Line] = []
        unspoken_for = cluster.in_service
        for line in leaf_order.lines():
            allowed = cluster.layout.passing(line.key.shape.filters)
            if allowed & unspoken_for and is_eligible(line):
                heads.append(line)
                if not (unspoken_for := unspoken_for & ~allowed):
                    break
        if not heads:
            return []
        gangs = (line for line in leaf_order.gang_lines if line not in heads and is_eligible(line))
        if cluster.reserved.gangs_in_leaf.get(leaf, 0) < site.policy.promises_per_leaf:
            return [*heads, *gangs]
        return heads if heads[0].jobs[0].is_gang else [*heads, *islice(gangs, 1)]

    def _may_rank_first(self, leaf: str) -> bool:
        """Before every job that has a promise, which lets it pass the limits on promises."""
        rank = self._cluster.fair_share.rank
        if self._first_promised is None:
            self._first_promised = min((rank(leaf) for leaf in self._cluster.reserved.in_leaf if leaf), default=())
        if not self._first_promised or rank(leaf) <= self._first_promised:
            return True
        # Leaves are asked in order, so the rest need no rank.
        self._is_past_first_promised = True
        return False

    def _start_soon(self, job: Job) -> bool:
        """Start it, or stop others for it."""
        site, cluster, now = self._site, self._cluster, self._now
        if blocker(site, cluster, job, now):
            return False
        # Idle GPUs in another cluster are left to that cluster's pass, so that its own queue keeps its order.
        nodes, clusters = place(site, cluster, job, now), job.open_clusters
        if len(clusters) > 1 and self._idle_in(job, clusters[: clusters.index(cluster.name)] if nodes else clusters):
            return False
        may_grow = job.replica_range and job not in self._moving_in
        if may_grow and preempt_for_more(site, cluster, job, len(nodes or ()), now):
            return True
        return self._start(job, nodes) or self._preempt(job)

    def _start(self, job: Job, nodes: list[Node] | None) -> bool:
        site, now = self._site, self._now
        if not nodes or caps.caps_allow_start_at(site, job, now) is not None:
            return False
        site.start(job, nodes, why_started(site, job, nodes), now)
        return True

    def _idle_elsewhere(self, job: Job) -> list[Node] | None:
        return self._idle_in(job, job.open_clusters) if len(job.open_clusters) > 1 else None

    def _idle_in(self, job: Job, names: tuple[str, ...]) -> list[Node] | None:
        """In the first of them that has room, this cluster apart."""
        site, now = self._site, self._now
        others = [site.clusters[name] for name in names if name in site.clusters and name != self._cluster.name]
        if others and caps.caps_allow_start_at(site, job, now) is None:
            for other in others:
                if (nodes := place(site, other, job, now)) and not blocker(site, other, job, now):
                    return nodes
        return None

    def _is_cheaper_elsewhere(self, job: Job) -> bool:
        """Whether another cluster is the first in which stopping free jobs is enough. That one's pass will do so."""
        site, now = self._site, self._now
        for cluster in filter(None, map(site.clusters.get, job.open_clusters)):
            found = candidates.free_jobs(cluster)
            if stops_needed(site, cluster, job, found, now) is not None and not blocker(site, cluster, job, now):
                return cluster is not self._cluster
        return False

    def _preempt(self, job: Job) -> bool:
        site, cluster, now = self._site, self._cluster, self._now
        if job in self._moving_in:
            return False
        if len(job.open_clusters) > 1 and not job.free and self._is_cheaper_elsewhere(job):
            return False
        # Asked for every promise in every pass, and nearly always in vain, so the cheap bound goes first.
        if nodes_with(cluster, job.shape, cluster.unclaimed + cluster.free.gpus + cluster.all_preemptible) and preempt(
            site, cluster, job, candidates.stoppable(cluster, job, now), now
        ):
            return True
        found = candidates.in_debug_lane(site, cluster, job, now) if is_debug_job(job, site.policy) else None
        return found is not None and preempt(site, cluster, job, found, now)
