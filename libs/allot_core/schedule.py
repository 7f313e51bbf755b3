"""The one entry point that decides: `schedule(site, now)`."""

from itertools import islice

from allot_core import caps, promises, rivals
from allot_core.cluster import Cluster
from allot_core.drain import review_node
from allot_core.entitlement import refresh_demand, refresh_entitlements
from allot_core.explain import why_started
from allot_core.fair_share import Rank
from allot_core.gates import review_gate
from allot_core.hope import Hope
from allot_core.jobs import Attempt, Job, Promise
from allot_core.lifecycle import review_attempt
from allot_core.maintenance import review_windows
from allot_core.nodes import Node
from allot_core.placement import place
from allot_core.plan import Plan
from allot_core.preemption import preempt
from allot_core.prospects import nodes_with
from allot_core.queue import Line, is_debug_job
from allot_core.site import Chore, Site
from allot_core.upkeep import is_upkeep_due, keep_up
from allot_core.waiting import obstacle


def schedule(site: Site, now: int) -> Plan:
    """Decide all that can be decided at this instant. The site is left as if the plan had been accepted."""
    _act_on_timers(site, now)
    while is_upkeep_due(site):
        keep_up(site, now)
        # A drain sets timers, and what they end may let a repair begin.
        if not _act_on_timers(site, now):
            break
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


def _act_on_timers(site: Site, now: int) -> bool:
    """Returns whether any was due."""
    subject = None
    for subject in site.timers.due(now):
        if isinstance(subject, Attempt):
            review_attempt(site, subject, now)
        elif isinstance(subject, Node):
            review_node(site, subject, now)
        elif isinstance(subject, Job):
            review_gate(site, subject, now)
        else:
            (review_windows if subject is Chore.WINDOWS else keep_up)(site, now)
    return subject is not None


def next_wake(site: Site, now: int) -> int | None:
    timer = site.timers.next_at()
    times = [] if timer is None else [max(timer, now + 1)]
    for cluster in site.clusters.values():
        if cluster.lines or cluster.promises:
            times.append(cluster.fair_share.next_step(now))
        for promise in cluster.promises:
            if times and promise.start_by - cluster.longest_grace >= min(times):
                break
            times += [time for time in promises.stop_times(site, promise, now) if time > now]
    return min(times, default=None)


class _Pass:
    """Works through one cluster's queue until nothing more can be done."""

    def __init__(self, site: Site, cluster: Cluster, now: int) -> None:
        self._site, self._cluster, self._now = site, cluster, now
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
        return before != at_first

    def _serve(self, promise: Promise) -> None:
        site, cluster, job, now = self._site, self._cluster, promise.job, self._now
        if cluster.first_closing is not None and promises.withdraw_for_maintenance(site, promise, now):
            return
        nodes = None
        if cluster.idle_gpus >= job.size:
            nodes = promises.promised_placement(site, promise, now) or place(site, cluster, job, now)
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
            hope = Hope(self._site, cluster, self._now)
            for leaf in cluster.fair_share.in_order():
                if leaf in cluster.lines and leaf not in passed_over:
                    if leaf not in settled and self._advance_leaf(leaf, hope.lines_of(leaf)):
                        break
                    settled.add(leaf)
                    passed_over.add(leaf)
            else:
                return moved
            settled.clear()
            moved = True

    def _advance_leaf(self, leaf: str, hopeful: set[Line]) -> bool:
        """Start the first job that can start, stop others for it, or promise it a start."""
        site, cluster, now = self._site, self._cluster, self._now
        first = self._first_lines(leaf)
        for line in cluster.team(leaf).in_order(hopeful.union(first)) if hopeful else first:
            if line in hopeful and self._start_soon(line.jobs[0]):
                return True
            if line in first and promises.reserve(site, cluster, line.jobs[0], now):
                return True
        return False

    def _advance_free_job(self) -> bool:
        return any(self._start_soon(line.jobs[0]) for line in Hope(self._site, self._cluster, self._now).free_lines())

    def _first_lines(self, leaf: str) -> list[Line]:
        """A leaf's first job may be promised a start, and so may the first of its gangs that can be."""
        site, cluster, now = self._site, self._cluster, self._now
        has_place = any(promises.places_for_promises(site, cluster, leaf))
        if not has_place and (self._is_past_first_promised or not self._may_rank_first(leaf)):
            return []

        def is_eligible(line: Line) -> bool:
            job = line.jobs[0]
            return not (
                obstacle(site, cluster, job, now) or self._idle_elsewhere(job) or caps.excess_over_caps(site, job)
            )

        team = cluster.team(leaf)
        if (head := next(filter(is_eligible, team.lines()), None)) is None:
            return []
        gangs = (line for line in team.gang_lines if line is not head and is_eligible(line))
        if cluster.reserved.gangs_in_leaf.get(leaf, 0) < site.policy.promises_per_leaf:
            return [head, *gangs]
        return [head] if head.jobs[0].is_gang else [head, *islice(gangs, 1)]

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
        if obstacle(site, cluster, job, now):
            return False
        # Idle GPUs in another cluster are left to that cluster's pass, so that its own queue keeps its order.
        return self._start(job, place(site, cluster, job, now)) or (
            not self._idle_elsewhere(job) and self._preempt(job)
        )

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
        # Asked for every promise in every pass, and nearly always in vain, so the cheap bound goes first.
        if nodes_with(cluster, job.shape, cluster.unclaimed + cluster.free.gpus + cluster.all_exposed) and preempt(
            site, cluster, job, rivals.stoppable(cluster, job, now), now
        ):
            return True
        candidates = rivals.in_debug_lane(site, cluster, job, now) if is_debug_job(job, site.policy) else None
        return candidates is not None and preempt(site, cluster, job, candidates, now)
