"""The one entry point that decides: `schedule(site, now)`."""

from collections.abc import Callable, Iterator

from allot_core import caps, promises
from allot_core.cluster import Cluster
from allot_core.drain import review_node
from allot_core.entitlement import refresh_demand, refresh_entitlements
from allot_core.explain import why_started
from allot_core.jobs import Attempt, Job, Promise
from allot_core.lifecycle import review_attempt
from allot_core.nodes import Node
from allot_core.placement import place
from allot_core.plan import Plan
from allot_core.preemption import preempt
from allot_core.prospects import Prospects
from allot_core.queue import is_debug_job
from allot_core.ranking import in_order
from allot_core.rivals import Rivals
from allot_core.site import Site
from allot_core.waiting import obstacle


def schedule(site: Site, now: int) -> Plan:
    """Decide all that can be decided at this instant. The site is left as if the plan had been accepted."""
    for subject in site.timers.due(now):
        if isinstance(subject, Attempt):
            review_attempt(site, subject, now)
        elif isinstance(subject, Node):
            review_node(site, subject, now)
    refresh_entitlements(site, now)
    caps.enforce_caps(site, now)
    for cluster in site.clusters.values():
        cluster.fair_share.advance(now)

    # Jobs and caps span clusters, so a decision in one can open the way in another.
    while True:
        before = site.plan.decisions
        for cluster in site.clusters.values():
            _Pass(site, cluster, now).run()
        if site.plan.decisions == before or len(site.clusters) == 1:
            break

    refresh_demand(site, now)
    plan, site.plan = site.plan, Plan()
    plan.wake_at = next_wake(site, now)
    return plan


def next_wake(site: Site, now: int) -> int | None:
    return min((time for time in _times_that_matter(site, now) if time > now), default=None)


def _times_that_matter(site: Site, now: int) -> Iterator[int]:
    if (timer := site.timers.next_at()) is not None:
        yield max(timer, now + 1)
    for cluster in site.clusters.values():
        if cluster.lines or cluster.promises:
            yield now - now % site.policy.step + site.policy.step
        for promise in cluster.promises:
            yield from promises.stop_times(site, promise, now)


class _Pass:
    """Works through one cluster's queue until nothing more can be done."""

    def __init__(self, site: Site, cluster: Cluster, now: int) -> None:
        self._site, self._cluster, self._now = site, cluster, now
        self._settled_at: dict[str | Promise, int] = {}
        """How many decisions had been taken when each leaf or promise was last found to have no move."""
        self._look_afresh()

    def run(self) -> None:
        # Each grant moves a standing, which may give a job that was passed over someone to stop.
        plan, before = self._site.plan, None
        while before != plan.decisions:
            before = plan.decisions
            for promise in list(self._cluster.promises):
                self._settle(promise, self._serve, promise)
            self._sweep()
        while None in self._cluster.lines and self._advance_one(None, may_reserve=False):
            self._look_afresh()

    def _look_afresh(self) -> None:
        self._rivals = Rivals(self._site, self._cluster, self._now)
        self._prospects = Prospects(self._site, self._cluster, self._now)

    def _settle(self, subject: str | Promise, attempt: Callable[..., object], *arguments: object) -> bool:
        """Returns whether a decision was taken."""
        before = self._site.plan.decisions
        if self._settled_at.get(subject) != before:
            attempt(*arguments)
        if self._site.plan.decisions == before:
            self._settled_at[subject] = before
            return False
        self._look_afresh()
        return True

    def _serve(self, promise: Promise) -> None:
        site, cluster, job, now = self._site, self._cluster, promise.job, self._now
        nodes = promises.promised_placement(site, promise, now) or place(site, cluster, job, now)
        if self._start(job, nodes or self._idle_elsewhere(job)):
            return
        if not promise.firm and not self._preempt(job):
            promises.move_earlier(site, cluster, self._rivals, promise, now)
        assert job.promise
        promises.keep(site, job.promise, now)

    def _sweep(self) -> None:
        """Give each leaf its chance, ranking the rest again after every decision."""
        cluster = self._cluster
        passed_over: set[str | None] = {None}
        while ranked := sorted(
            (leaf for leaf in cluster.lines if leaf and leaf not in passed_over), key=cluster.fair_share.rank
        ):
            may_reserve = promises.leaves_that_may_reserve(self._site, cluster, ranked)
            for leaf in ranked:
                if self._settle(leaf, self._advance_one, leaf, leaf in may_reserve):
                    break
                passed_over.add(leaf)

    def _advance_one(self, leaf: str | None, may_reserve: bool) -> bool:
        """Start the first job of a leaf that can start, stop others for it, or promise it a start."""
        site, cluster, now = self._site, self._cluster, self._now
        rivals, prospects, lines = self._rivals, self._prospects, cluster.lines[leaf]
        room = prospects.largest_room(rivals.exposed_to_leaf(leaf))
        hopeful = {
            line
            for key, line in lines.items()
            if key.debug or (key.shape.gpus <= room and prospects.now(line.jobs[0], rivals.exposed_to(line.jobs[0])))
        }
        first_is_to_come = first_gang_is_to_come = may_reserve
        for line in in_order(cluster, leaf, lines.values() if may_reserve else hopeful):
            job = line.jobs[0]
            may_reserve = first_is_to_come or (first_gang_is_to_come and job.is_gang)
            if not (may_reserve or line in hopeful) or obstacle(site, cluster, job, now):
                continue
            if line in hopeful and self._start(job, place(site, cluster, job, now)):
                return True
            # Idle GPUs in another cluster are left to that cluster's pass, so that its own queue keeps its order.
            if self._idle_elsewhere(job):
                continue
            if line in hopeful and self._preempt(job):
                return True
            if may_reserve and not caps.excess_over_caps(site, job):
                if promises.reserve(site, cluster, rivals, prospects, job, now):
                    return True
                first_is_to_come, first_gang_is_to_come = False, first_gang_is_to_come and not job.is_gang
        return False

    def _start(self, job: Job, nodes: list[Node] | None) -> bool:
        site, now = self._site, self._now
        if not nodes or caps.caps_allow_start_at(site, job, now) is not None:
            return False
        site.start(job, nodes, why_started(site, job, nodes[0].cluster), now)
        return True

    def _idle_elsewhere(self, job: Job) -> list[Node] | None:
        site, now = self._site, self._now
        if len(job.clusters) == 1:
            return None
        others = [site.clusters[name] for name in job.clusters if name in site.clusters and name != self._cluster.name]
        if others and caps.caps_allow_start_at(site, job, now) is None:
            return next(filter(None, (place(site, other, job, now) for other in others)), None)
        return None

    def _preempt(self, job: Job) -> bool:
        site, cluster, now = self._site, self._cluster, self._now
        if preempt(site, cluster, self._prospects, job, self._rivals.stoppable(job), now):
            return True
        candidates = self._rivals.in_debug_lane(job) if is_debug_job(job, site.policy) else None
        return candidates is not None and preempt(site, cluster, self._prospects, job, candidates, now)
