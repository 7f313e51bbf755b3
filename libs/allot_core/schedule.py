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
from allot_core.placement import enough_gpus_idle, place
from allot_core.plan import Plan
from allot_core.preemption import preempt
from allot_core.queue import Line, Wait, WaitReason, line_key
from allot_core.ranking import charged_lines, free_lines
from allot_core.rivals import Rivals
from allot_core.site import Site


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
    plan.wake_at = min((time for time in _times_that_matter(site, now) if time > now), default=None)
    return plan


def _times_that_matter(site: Site, now: int) -> Iterator[int]:
    if (timer := site.timers.next_at()) is not None:
        yield max(timer, now + 1)
    for cluster in site.clusters.values():
        if cluster.lines or cluster.promises:
            yield now - now % site.policy.step + site.policy.step
        for promise in cluster.promises:
            yield from promises.stop_times(site, promise)


class _Pass:
    """Works through one cluster's queue until nothing more can be done."""

    def __init__(self, site: Site, cluster: Cluster, now: int) -> None:
        self._site, self._cluster, self._now = site, cluster, now
        self._failed_at: dict[Line, int] = {}
        self._cached_rivals = (site.plan.decisions, Rivals(site, cluster, now))

    def run(self) -> None:
        # Each grant moves a standing, which may give a job that was passed over someone to stop.
        before = None
        while before != self._site.plan.decisions:
            before = self._site.plan.decisions
            for promise in sorted(self._cluster.promises, key=lambda promise: promise.order):
                self._serve(promise)
            self._sweep(charged_lines)
        while self._sweep(free_lines):
            pass

    @property
    def _rivals(self) -> Rivals:
        if self._cached_rivals[0] != self._site.plan.decisions:
            self._cached_rivals = (self._site.plan.decisions, Rivals(self._site, self._cluster, self._now))
        return self._cached_rivals[1]

    def _serve(self, promise: Promise) -> None:
        site, cluster, job, now = self._site, self._cluster, promise.job, self._now
        nodes = promises.promised_placement(site, promise, now) or place(site, cluster, job, now)
        if self._start(job, nodes or self._idle_elsewhere(job)):
            return
        if not promise.firm and not self._preempt(job):
            promises.move_earlier(site, cluster, self._rivals, promise, now)
        assert job.promise
        promises.keep(site, job.promise, now)

    def _sweep(self, ranked: Callable[[Cluster], Iterator[list[Line]]]) -> bool:
        """Give each line a chance, ranking the rest again after every decision."""
        before = self._site.plan.decisions
        passed_over: set[Line] = set()
        while any(self._advance_one(lines, passed_over) for lines in ranked(self._cluster)):
            pass
        return self._site.plan.decisions != before

    def _advance_one(self, lines: list[Line], passed_over: set[Line]) -> bool:
        plan, leading = self._site.plan, True
        for line in lines:
            if line not in passed_over and self._failed_at.get(line) != plan.decisions:
                if (wait := self._advance(line.jobs[0], leading)) is None:
                    return True
                self._failed_at[line] = plan.decisions
                if line.waits.get(self._cluster.name) != wait:
                    line.waits[self._cluster.name] = wait
                    plan.changes.lines[line.key] = None
            passed_over.add(line)
            leading = leading and not line.competes_in(self._cluster.name)
        return False

    def _advance(self, job: Job, leads_its_leaf: bool) -> Wait | None:
        """Start a job, stop others for it or promise it a start; or say why not."""
        site, cluster, now = self._site, self._cluster, self._now
        if not cluster.could_hold(job.shape):
            return Wait(WaitReason.TOO_LARGE)
        if cap := caps.exceeded_alone(site, job) or caps.cap_saved_for_another(site, cluster, job, now):
            return self._wait_for_cap(*cap)
        if not cluster.could_hold_in_service(job.shape):
            return Wait(WaitReason.NODES_DOWN, in_service=cluster.gpus_in_service)
        if self._start(job, place(site, cluster, job, now)):
            return None
        # Idle GPUs in another cluster are left to that cluster's pass, so that its own queue keeps its order.
        may_displace = not self._idle_elsewhere(job)
        if may_displace and self._preempt(job):
            return None
        if excess := caps.excess_over_caps(site, job):
            budget = max(excess, key=excess.__getitem__)
            return self._wait_for_cap(budget, site.claimed[budget] + job.size - excess[budget])
        may_reserve = may_displace and leads_its_leaf and not job.free
        if may_reserve and promises.reserve(site, cluster, self._rivals, job, now):
            return None
        return self._wait_for_gpus(job)

    def _start(self, job: Job, nodes: list[Node] | None) -> bool:
        site, now = self._site, self._now
        if not nodes or caps.caps_allow_start_at(site, job, now) is not None:
            return False
        site.start(job, nodes, why_started(site, job, nodes[0].cluster), now)
        return True

    def _idle_elsewhere(self, job: Job) -> list[Node] | None:
        site, now = self._site, self._now
        others = [site.clusters[name] for name in job.clusters if name in site.clusters and name != self._cluster.name]
        if others and caps.caps_allow_start_at(site, job, now) is None:
            return next(filter(None, (place(site, other, job, now) for other in others)), None)
        return None

    def _preempt(self, job: Job) -> bool:
        site, cluster, now = self._site, self._cluster, self._now
        if preempt(site, cluster, job, self._rivals.stoppable(job)[0], now):
            return True
        if line_key(job, site.policy).debug and (candidates := self._rivals.in_debug_lane(job)):
            return preempt(site, cluster, job, candidates, now)
        return False

    def _wait_for_cap(self, budget: str, cap: int) -> Wait:
        return Wait(WaitReason.CAP, capped=budget, cap=cap, claimed=self._site.claimed[budget])

    def _wait_for_gpus(self, job: Job) -> Wait:
        cluster = self._cluster
        if job.budget is None:
            return Wait(WaitReason.NO_IDLE_GPUS, cluster.idle_gpus, in_service=cluster.gpus_in_service)
        candidates, protected = self._rivals.stoppable(job)
        stoppable = sum(attempt.job.size for attempt in candidates)
        if cluster.promises and job.size and enough_gpus_idle(cluster, job.shape):
            reason = WaitReason.RESERVED
        elif protected and cluster.unwanted_gpus + stoppable + protected >= job.size:
            reason = WaitReason.PROTECTED
        else:
            reason = WaitReason.STANDING
        standing = round(cluster.fair_share.standing(job.budget), 2)
        return Wait(reason, cluster.idle_gpus, stoppable, protected, cluster.gpus_in_service, standing)
