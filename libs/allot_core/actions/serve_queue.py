"""The action that walks the queue of charged jobs, leaf by leaf in the order of their standings."""

from itertools import islice

from allot_core.actions.context import Pass
from allot_core.actions.other_clusters import idle_elsewhere, is_cheaper_elsewhere
from allot_core.explain.waiting import blocker
from allot_core.fairshare.standings import Rank
from allot_core.model.jobs import Job
from allot_core.placement.idle import place
from allot_core.preemption import promises
from allot_core.preemption.prefilter import PreemptionPrefilter
from allot_core.state import caps
from allot_core.state.queue import Line


def serve_queue(this: Pass) -> bool:
    """Gives each leaf its turn, and ranks the remaining leaves again after every decision."""
    cluster, settled, has_decided = this.cluster, this.settled, False
    passed_over: set[str] = set()
    while cluster.lines:
        walk, prefilter = _Walk(this), PreemptionPrefilter(this.site, cluster, this.now)
        for leaf in cluster.fair_share.in_order():
            if leaf in cluster.lines and leaf not in passed_over:
                if leaf not in settled and walk.serve(leaf, prefilter.lines_of(leaf)):
                    break
                settled.add(leaf)
                passed_over.add(leaf)
        else:
            break
        settled.clear()
        has_decided = True
    return has_decided


def try_to_start(this: Pass, job: Job) -> bool:
    """Tries the actions that start a job, or that stop others for it, until one succeeds."""
    site, cluster, now = this.site, this.cluster, this.now
    if blocker(site, cluster, job, now):
        return False
    # Idle GPUs in another cluster are left to that cluster's pass, so that its own queue keeps its order.
    idle, clusters = place(site, cluster, job, now), job.open_clusters
    if len(clusters) > 1 and idle_elsewhere(this, job, clusters[: clusters.index(cluster.name)] if idle else clusters):
        return False
    for action in this.actions.to_start:  # noqa: SIM110 - a generator costs more than most of these calls
        if action(this, job, idle):
            return True
    return False


class _Walk:
    """One walk over the leaves, best standing first. It is valid until the next decision."""

    def __init__(self, this: Pass) -> None:
        self._pass = this
        self._first_promised: Rank | None = None
        self._is_past_first_promised = False

    def serve(self, leaf: str, startable: set[Line]) -> bool:
        """Decides for the first job of the leaf for which anything can be done. Only `startable` lines might start."""
        this, first = self._pass, self._first_lines(leaf)
        for line in this.cluster.leaf_order(leaf).in_order(startable.union(first)) if startable else first:
            if line in startable and try_to_start(this, line.jobs[0]):
                return True
            for action in this.actions.to_wait if line in first else ():
                if action(this, line.jobs[0]):
                    return True
        return False

    def _first_lines(self, leaf: str) -> list[Line]:
        """Returns the lines that may be promised a start: the leaf's first, and the first of its gangs that can be.

        A job that is kept to certain nodes says nothing of the others, so the next line counts as first too if it may
        use those.
        """
        this = self._pass
        site, cluster, now = this.site, this.cluster, this.now
        has_place = any(promises.places_for_promises(site, cluster, leaf))
        if not has_place and (self._is_past_first_promised or not self._may_rank_first(leaf)):
            return []

        def is_eligible(line: Line) -> bool:
            job = line.jobs[0]
            if job in this.moving_in or blocker(site, cluster, job, now) or caps.excess_over_caps(site, job):
                return False
            return len(job.open_clusters) == 1 or not (idle_elsewhere(this, job) or is_cheaper_elsewhere(this, job))

        leaf_order = cluster.leaf_order(leaf)
        heads: list[Line] = []
        unspoken_for = cluster.in_service
        for line in leaf_order.lines():
            allowed = cluster.allowed(line.key.shape)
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
        """Says whether the leaf ranks ahead of every promised job, which lets it pass the limits on promises."""
        rank = self._pass.cluster.fair_share.rank
        if self._first_promised is None:
            self._first_promised = min((rank(leaf) for leaf in self._pass.cluster.reserved.in_leaf if leaf), default=())
        if not self._first_promised or rank(leaf) <= self._first_promised:
            return True
        # Leaves are asked in order, so the rest need no rank.
        self._is_past_first_promised = True
        return False
