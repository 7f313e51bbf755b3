"""Chooses the victims of a preemption: whole gangs, at the least cost, and none that the placement can do without."""

import heapq
import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from allot_core.base.policy import Policy
from allot_core.base.resources import MILLI, NOTHING, Resources, total
from allot_core.model.jobs import Attempt, Job
from allot_core.model.nodes import Node
from allot_core.model.topology import is_in_one_domain
from allot_core.placement.free_capacity import free_after_promise
from allot_core.placement.prefilter import nodes_now
from allot_core.placement.request import Purpose, Request
from allot_core.placement.scorers import BEST_SCORE, Score, score
from allot_core.placement.search import search
from allot_core.state.caps import caps_allow_start_at, excess_over_caps
from allot_core.state.cluster import Cluster
from allot_core.state.preemption_reasons import Candidates, PreemptionReason, PreemptionRule
from allot_core.state.site import Site


class PreemptionPlan(NamedTuple):
    """Where a job would run, which attempts must stop for it and why, and when its GPUs would be free."""

    nodes: list[Node]
    """The node of each replica."""
    victims: dict[Attempt, PreemptionReason]
    ready_at: int


def cost_of(attempt: Attempt, policy: Policy) -> tuple[int, int]:
    """Returns the charged and the free work that stopping an attempt loses.

    The charged work sorts first, since any number of free jobs is stopped before one charged attempt.
    """
    job = attempt.job
    weight = max(attempt.charge.rate, 1) * (1 if job.resumable else policy.non_resumable_cost)
    return (0, weight) if job.free else (weight, 0)


def minimal_victims(
    ordered: Iterable[Attempt],
    enough: Callable[[list[Attempt]], bool],
    allowed: Callable[[list[Attempt]], bool],
) -> list[Attempt] | None:
    """Takes attempts in order until there are enough, and then spares each that is not needed, the last first."""
    taken: list[Attempt] = []
    pending = iter(ordered)
    while not enough(taken):
        if (attempt := next(pending, None)) is None:
            return None
        if allowed([*taken, attempt]):
            taken.append(attempt)
    for attempt in reversed(taken[:-1]):
        if enough(rest := [other for other in taken if other is not attempt]):
            taken = rest
    return taken


def freed_on(node: Node, attempts: Iterable[Attempt]) -> Resources:
    """Returns what these attempts hold of a node."""
    return total([attempt.takes.get(node.name, NOTHING) for attempt in attempts])


def cheapest_preemption(
    site: Site, cluster: Cluster, job: Job, candidates: Candidates, now: int
) -> PreemptionPlan | None:
    """Finds the cheapest candidates to stop at once so that the job fits. GPUs that are coming free cost nothing."""
    if not (worth_trying := nodes_now(site, cluster, job, candidates.gpus, now)):
        return None
    nodes = cluster.layout.nodes(worth_trying)
    latest = now + max([attempt.job.grace for node in nodes for attempt in node.attempts], default=0)

    def limit(node: Node) -> Resources:
        limit = node.capacity
        for promise in node.promises:
            if not promise.firm and promise.job is not job and promise.start_by <= latest + site.hold_time(job):
                limit = limit.least(free_after_promise(site, node, promise, job, now))
        return limit

    def free(node: Node) -> Resources:
        free = node.unwanted
        for promise, need in node.promises.items():
            if promise.firm:
                free = free.minus(need)
        return free

    request = Request(cluster, job.shape, Purpose.PREEMPT, now, job.min_runtime)
    return _search(site, job, request, nodes, partial(_VictimSearch, site, job, request, candidates, free, limit))


def earliest_preemption(
    site: Site, cluster: Cluster, job: Job, candidates: Candidates, nodes: list[Node], now: int
) -> PreemptionPlan | None:
    """Finds the earliest time at which the job fits as protections end, on GPUs that are promised to nobody else."""

    def free(node: Node) -> Resources:
        return node.unwanted.minus(total(need for other, need in node.promises.items() if other.job is not job))

    request = Request(cluster, job.shape, Purpose.PROMISE, now, job.min_runtime)
    new_search = partial(_VictimSearch, site, job, request, candidates, free, lambda node: node.capacity)
    return _search(site, job, request, nodes, new_search)


def _search(
    site: Site, job: Job, request: Request, nodes: list[Node], new_search: Callable[[], "_VictimSearch"]
) -> PreemptionPlan | None:
    """Runs the victim search through the common search, which applies the filters and the topology."""

    def assign(nodes: Iterable[Node]) -> PreemptionPlan | None:
        pool = list(nodes)
        if not pool or request.cluster.first_closing is None:
            return new_search().run(pool)
        # Search again without the nodes whose maintenance comes too soon, until the plan uses none of them.
        start, hold_time = caps_allow_start_at(site, job, request.now) or request.now, site.hold_time(job)
        while plan := new_search().run(pool := [node for node in pool if node.is_open_until(start + hold_time)]):
            start = max(start, plan.ready_at)
            if all(node.is_open_until(start + hold_time) for node in plan.nodes):
                break
        return plan

    def cost(plan: PreemptionPlan) -> tuple[int, ...]:
        """A domain that is only preferred is worth costlier victims, but no delay."""
        assert job.shape.topology
        work = map(sum, zip((0, 0), *(cost_of(victim, site.policy) for victim in plan.victims), strict=True))
        delay = plan.ready_at if request.purpose is Purpose.PROMISE else 0
        return delay, not is_in_one_domain(job.shape.topology, plan.nodes), *work

    return search(request, nodes, assign, cost)


_Option = tuple[int, float, float, float, Score, int, str]
"""The cost of one more replica on a node. It sorts by when the node is ready, the charged and then the free work that
must stop, the victims' standing, the scorers' penalties, the victims' age, and the node's name."""


class _VictimSearch:
    """Places replicas one at a time, each on the node where it adds least to the victims already chosen."""

    def __init__(
        self,
        site: Site,
        job: Job,
        request: Request,
        candidates: Candidates,
        free: Callable[[Node], Resources],
        limit: Callable[[Node], Resources],
    ) -> None:
        self._site, self._job, self._reason_for, self._now = site, job, candidates.reason_for, request.now
        self._request = request
        self._candidates: dict[Attempt, PreemptionReason] = {}
        self._free, self._limit, self._soonest = free, limit, request.purpose is Purpose.PROMISE
        self._chosen: dict[Attempt, None] = {}
        self._placed: dict[Node, int] = {}
        self._considered: set[Node] = set()
        self._any_limited = False

    def run(self, nodes: list[Node]) -> PreemptionPlan | None:
        first_look = self._earliest_bound if self._soonest else self._bound
        options = [option for node in nodes if (option := first_look(node))]
        heapq.heapify(options)
        for unplaced in reversed(range(self._job.shape.replicas)):
            if (found := self._best(options)) is None:
                return None
            node, victims = found
            self._placed[node] = self._placed.get(node, 0) + 1
            self._chosen.update(dict.fromkeys(victims))
            if unplaced:
                for name in {node.name, *(name for victim in victims for name in victim.takes)}:
                    if (changed := self._site.nodes[name]) in nodes and (again := self._option(changed)):
                        heapq.heappush(options, again[0])
        return self._settle()

    def _best(self, options: list[_Option]) -> tuple[Node, list[Attempt]] | None:
        """Pops the cheapest node with its victims. The heap holds lower bounds, and options that may be out of date."""
        while options:
            node = self._site.nodes[heapq.heappop(options)[-1]]
            if node not in self._considered:
                if bound := self._bound(node):
                    heapq.heappush(options, bound)
            elif found := self._option(node):
                if not options or found[0] <= options[0]:
                    return node, found[1]
                heapq.heappush(options, found[0])
        return None

    def _consider(self, attempts: Iterable[Attempt]) -> list[Attempt]:
        """Records and returns those of the attempts that may be stopped."""
        found, nodes = [], self._site.nodes
        for attempt in attempts:
            reason = self._reason_for(attempt)
            # A gang ends only when all its replicas have, and a silent node will not say so in time.
            if reason and (not attempt.job.is_gang or all(nodes[name].reachable for name in attempt.takes)):
                self._candidates[attempt] = reason
                self._any_limited |= reason.spare < math.inf
                found.append(attempt)
        return found

    # A bound sorts no later than the node's first option, by GPUs alone. Most nodes then need no closer look.

    def _earliest_bound(self, node: Node) -> _Option:
        """Bounds when the node could be ready if the job were allowed to stop anyone."""
        lacking, ready_at, now = self._job.shape.gpus - node.unwanted.gpus, 0, self._now
        for release, gpus in sorted([(a.release_at(now), takes.gpus) for a, takes in node.attempts.items()]):
            if lacking > 0:
                ready_at, lacking = release, lacking - gpus
        return ready_at, 0, 0, -math.inf, BEST_SCORE, 0, node.name

    def _bound(self, node: Node) -> _Option | None:
        self._considered.add(node)
        bound = self._soonest_bound if self._soonest else self._cheapest_bound
        return bound(node, self._consider(node.attempts))

    def _soonest_bound(self, node: Node, victims: list[Attempt]) -> _Option | None:
        lacking, ready_at = self._job.shape.gpus - self._free(node).gpus, 0
        for release, gpus in sorted([(self._release_of(victim), node.attempts[victim].gpus) for victim in victims]):
            if lacking > 0:
                ready_at, lacking = release, lacking - gpus
        return None if lacking > 0 else (ready_at, 0, 0, -math.inf, BEST_SCORE, 0, node.name)

    def _cheapest_bound(self, node: Node, victims: list[Attempt]) -> _Option | None:
        lacking = self._job.shape.gpus - self._free(node).gpus
        if lacking <= 0:
            return 0, 0, 0, 0, score(self._request, node, -lacking), 0, node.name
        free_gpus = charged_gpus = youngest = 0
        least_free = least_charged = standing_score = math.inf
        for victim in victims:
            job, rate = victim.job, victim.charge.rate
            if job.serial > youngest:
                youngest = job.serial
            if job.free:
                free_gpus += node.attempts[victim].gpus
                least_free = rate if rate < least_free else least_free
            else:
                charged_gpus += node.attempts[victim].gpus
                least_charged = rate if rate < least_charged else least_charged
                standing_score = min(standing_score, self._standing_score(victim))
        if lacking <= free_gpus:
            return 0, 0, max(lacking * MILLI, least_free), 0, BEST_SCORE, -youngest, node.name
        if lacking <= free_gpus + charged_gpus:
            return (
                0,
                max((lacking - free_gpus) * MILLI, least_charged),
                0,
                standing_score,
                BEST_SCORE,
                -youngest,
                node.name,
            )
        return None

    def _option(self, node: Node) -> tuple[_Option, list[Attempt]] | None:
        """Works out the exact cost of one more replica on a node, and the further victims that this takes."""
        if node not in self._considered:
            self._bound(node)
        want = self._job.shape.need(node.hardware)
        have, chosen = self._free(node), self._chosen
        if placed := self._placed.get(node):
            if self._job.shape.is_spread:
                return None
            want = want.times(placed + 1)
        if chosen:
            have = have.plus(freed_on(node, [a for a in node.attempts if a in chosen]))
        if not self._limit(node).covers(want):
            return None
        lacking = want.minus(have)
        victims = minimal_victims(
            sorted([a for a in node.attempts if a in self._candidates and a not in chosen], key=self._preference),
            lambda taken: freed_on(node, taken).covers(lacking),
            lambda taken: not self._any_limited or self._within_spare([*chosen, *taken]),
        )
        if victims is None:
            return None
        costs = [cost_of(victim, self._site.policy) for victim in victims]
        charged_work, free_work = map(sum, zip((0, 0), *costs, strict=True))
        option = (
            self._ready_at([node], victims) if self._soonest else 0,
            charged_work,
            free_work,
            max(map(self._standing_score, victims), default=0),
            score(self._request, node, sum([node.attempts[victim].gpus for victim in victims]) - lacking.gpus),
            -min([victim.job.serial for victim in victims], default=0),
            node.name,
        )
        return option, victims

    def _settle(self) -> PreemptionPlan | None:
        victims = sorted(self._chosen, key=self._preference)
        excess = excess_over_caps(self._site, self._job)
        if excess or self._job.is_gang:
            if (needed := self._fewest_for_all(victims, excess)) is None:
                return None
            victims = needed
        return PreemptionPlan(
            [node for node, replicas in self._placed.items() for _ in range(replicas)],
            {victim: self._candidates[victim] for victim in victims},
            self._ready_at(self._placed, victims),
        )

    def _fewest_for_all(self, chosen: list[Attempt], excess: dict[str, int]) -> list[Attempt] | None:
        """Adds the attempts that must go to satisfy a cap, and then spares all that the whole placement can."""
        need = self._job.shape.need
        lacking = {node: need(node.hardware).times(n).minus(self._free(node)) for node, n in self._placed.items()}
        if excess:
            running = self._site.clusters[next(iter(lacking)).cluster].running
            self._consider(a for a in running if all(self._site.nodes[name].reachable for name in a.takes))

        def under(budget: str, attempts: Iterable[Attempt]) -> list[Attempt]:
            lineage = self._site.tree.lineage
            return [a for a in attempts if a.job.budget is not None and budget in lineage[a.job.budget]]

        def enough(taken: list[Attempt]) -> bool:
            gone = set(taken)
            return all(
                freed_on(node, gone.intersection(node.attempts)).covers(lack) for node, lack in lacking.items()
            ) and all(sum(a.unbooked for a in under(budget, taken)) >= over for budget, over in excess.items())

        for_caps = {a for budget in excess for a in under(budget, self._candidates) if a not in self._chosen}
        return minimal_victims([*chosen, *sorted(for_caps, key=self._preference)], enough, self._within_spare)

    def _ready_at(self, nodes: Iterable[Node], victims: list[Attempt]) -> int:
        stopping = [attempt for node in nodes for attempt in node.attempts if attempt.stop]
        return max([self._now, *(self._release_of(attempt) for attempt in (*victims, *stopping))])

    def _release_of(self, attempt: Attempt) -> int:
        reason = self._candidates.get(attempt)
        return reason.release_of(attempt, self._now) if reason else attempt.release_at(self._now)

    def _within_spare(self, victims: list[Attempt]) -> bool:
        taken: defaultdict[PreemptionReason, int] = defaultdict(int)
        for victim in victims:
            taken[self._candidates[victim]] += victim.job.size
        return all(gpus <= reason.spare for reason, gpus in taken.items())

    def _standing_score(self, attempt: Attempt) -> float:
        """Orders victims of equal cost, so that the budget with the worst standing loses."""
        reason = self._candidates[attempt]
        return -reason.theirs if reason.rule is PreemptionRule.STANDING else 0

    def _preference(self, attempt: Attempt) -> tuple[int, tuple[int, int], float, int]:
        release = self._release_of(attempt) if self._soonest else 0
        return release, cost_of(attempt, self._site.policy), self._standing_score(attempt), -attempt.job.serial
