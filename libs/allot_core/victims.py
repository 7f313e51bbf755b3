"""Choosing whom to stop: whole gangs, cheaply, for a concrete placement, and nobody who could be spared."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from allot_core.caps import excess_over_caps
from allot_core.jobs import Attempt, Job
from allot_core.nodes import Node
from allot_core.policy import Policy
from allot_core.resources import MILLI, NOTHING, Resources, total
from allot_core.rivals import Candidates, Ground, Right
from allot_core.room import slack
from allot_core.site import Site


class Clearing(NamedTuple):
    nodes: list[Node]
    """One for each replica."""
    victims: dict[Attempt, Ground]
    ready_at: int


def cost_of(attempt: Attempt, policy: Policy) -> tuple[int, int]:
    """Charged work first, since any number of free jobs goes before one charged attempt."""
    job = attempt.job
    weight = max(attempt.charge.rate, 1) * (1 if job.resumable else policy.non_resumable_cost)
    return (0, weight) if job.free else (weight, 0)


def fewest(
    ordered: Iterable[Attempt],
    enough: Callable[[list[Attempt]], bool],
    allowed: Callable[[list[Attempt]], bool],
) -> list[Attempt] | None:
    """Take attempts in order until there are enough, then spare each that proves needless, dearest first."""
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
    return total(attempt.takes.get(node.name, NOTHING) for attempt in attempts)


def clear_now(site: Site, job: Job, candidates: Candidates, nodes: list[Node], now: int) -> Clearing | None:
    """The cheapest way to make room by stopping attempts at once. GPUs that are coming free cost nothing."""
    latest = now + max((attempt.job.grace for node in nodes for attempt in node.attempts), default=0)

    def limit(node: Node) -> Resources:
        limit = node.capacity
        for promise in node.promises:
            if not promise.firm and promise.job is not job and promise.start_by <= latest + site.tenure(job):
                limit = limit.least(slack(site, node, promise, job, now))
        return limit

    def room(node: Node) -> Resources:
        return node.unwanted.minus(total(need for promise, need in node.promises.items() if promise.firm))

    return _Search(site, job, candidates, now, room, limit, soonest=False).run(nodes)


def clear_soonest(site: Site, job: Job, candidates: Candidates, nodes: list[Node], now: int) -> Clearing | None:
    """The earliest way to make room as protections end, on GPUs that are promised to nobody else."""

    def room(node: Node) -> Resources:
        return node.unwanted.minus(total(need for other, need in node.promises.items() if other.job is not job))

    search = _Search(site, job, candidates, now, room, lambda node: node.capacity, soonest=True)
    return search.run(nodes)


class _Option(NamedTuple):
    """One more replica on a node. Options sort by what they cost."""

    ready_at: int
    charged: int
    free: int
    lenience: float
    left_over: int
    seniority: int
    node: str


class _Search:
    """Places replicas one at a time, each where it adds least to the victims already chosen."""

    def __init__(
        self,
        site: Site,
        job: Job,
        candidates: Candidates,
        now: int,
        room: Callable[[Node], Resources],
        limit: Callable[[Node], Resources],
        *,
        soonest: bool,
    ) -> None:
        self._site, self._job, self._ground_of, self._now = site, job, candidates.ground_of, now
        self._candidates: dict[Attempt, Ground] = {}
        self._room, self._limit, self._soonest = room, limit, soonest
        self._chosen: dict[Attempt, None] = {}
        self._placed: Counter[Node] = Counter()

    def run(self, nodes: list[Node]) -> Clearing | None:
        allowed = {node.name for node in nodes}
        self._consider(attempt for node in nodes for attempt in node.attempts)
        options = [bound for node in nodes if (bound := self._at_best(node))]
        heapq.heapify(options)
        while self._placed.total() < self._job.shape.replicas:
            if not options:
                return None
            stale = heapq.heappop(options)
            node = self._site.nodes[stale.node]
            if (found := self._option(node)) is None:
                continue
            option, victims = found
            if option > stale:
                heapq.heappush(options, option)
                continue
            self._placed[node] += 1
            self._chosen.update(dict.fromkeys(victims))
            if self._placed.total() == self._job.shape.replicas:
                break
            for name in allowed & {node.name, *(name for victim in victims for name in victim.takes)}:
                if found := self._option(self._site.nodes[name]):
                    heapq.heappush(options, found[0])
        return self._settle()

    def _consider(self, attempts: Iterable[Attempt]) -> None:
        for attempt in attempts:
            ground = self._ground_of(attempt)
            # A gang ends only when all its replicas have, and a silent node will not say so in time.
            if ground and all(self._site.nodes[name].reachable for name in attempt.takes):
                self._candidates[attempt] = ground

    def _at_best(self, node: Node) -> _Option | None:
        """Sorts no later than the node's first option, by GPUs alone. Most nodes then need no closer look."""
        lacking = self._job.shape.gpus - node.unwanted.gpus
        victims = [(attempt, takes.gpus) for attempt, takes in node.attempts.items() if attempt in self._candidates]
        ready_at = charged = 0
        if self._soonest:
            for release, gpus in sorted((attempt.release_at(self._now), gpus) for attempt, gpus in victims):
                if lacking > 0:
                    ready_at, lacking = release, lacking - gpus
        elif (lacking := lacking - sum(gpus for attempt, gpus in victims if attempt.job.free)) > 0:
            paying = [(attempt.charge.rate, gpus) for attempt, gpus in victims if not attempt.job.free]
            charged = max(lacking * MILLI, min(paying, default=(0, 0))[0])
            lacking -= sum(gpus for _, gpus in paying)
        return None if lacking > 0 else _Option(ready_at, charged, 0, -math.inf, 0, 0, node.name)

    def _option(self, node: Node) -> tuple[_Option, list[Attempt]] | None:
        want = self._job.shape.need(node.hardware).times(self._placed[node] + 1)
        have = self._room(node).plus(freed_on(node, (a for a in node.attempts if a in self._chosen)))
        others = [a for a in node.attempts if a in self._candidates and a not in self._chosen]
        if not have.plus(freed_on(node, others)).covers(want) or not self._limit(node).covers(want):
            return None
        victims = fewest(
            sorted(others, key=self._preference),
            lambda taken: have.plus(freed_on(node, taken)).covers(want),
            lambda taken: self._within_spare([*self._chosen, *taken]),
        )
        if victims is None:
            return None
        costs = [cost_of(victim, self._site.policy) for victim in victims]
        option = _Option(
            ready_at=self._ready_at([node], victims) if self._soonest else 0,
            charged=sum(charged for charged, _ in costs),
            free=sum(free for _, free in costs),
            lenience=max((self._lenience(victim) for victim in victims), default=0),
            left_over=have.gpus + freed_on(node, victims).gpus - want.gpus,
            seniority=max((-victim.job.serial for victim in victims), default=0),
            node=node.name,
        )
        return option, victims

    def _settle(self) -> Clearing | None:
        """Add whoever a cap needs gone, then spare whoever the whole placement can do without."""
        wants = [(node, self._job.shape.need(node.hardware).times(count)) for node, count in self._placed.items()]
        rooms = {node: self._room(node) for node in self._placed}
        if excess := excess_over_caps(self._site, self._job):
            self._consider(self._site.clusters[wants[0][0].cluster].running)

        def under(budget: str, attempts: Iterable[Attempt]) -> list[Attempt]:
            lineage = self._site.tree.lineage
            return [a for a in attempts if a.job.budget is not None and budget in lineage[a.job.budget]]

        def enough(taken: list[Attempt]) -> bool:
            chosen = set(taken)
            return all(
                rooms[node].plus(freed_on(node, chosen.intersection(node.attempts))).covers(want)
                for node, want in wants
            ) and all(sum(a.job.size for a in under(budget, taken)) >= gpus for budget, gpus in excess.items())

        for_caps = {a for budget in excess for a in under(budget, self._candidates) if a not in self._chosen}
        ordered = [*sorted(self._chosen, key=self._preference), *sorted(for_caps, key=self._preference)]
        if (victims := fewest(ordered, enough, self._within_spare)) is None:
            return None
        return Clearing(
            list(self._placed.elements()),
            {victim: self._candidates[victim] for victim in victims},
            self._ready_at(self._placed, victims),
        )

    def _ready_at(self, nodes: Iterable[Node], victims: list[Attempt]) -> int:
        stopping = [attempt for node in nodes for attempt in node.attempts if attempt.stop]
        return max([self._now, *(attempt.release_at(self._now) for attempt in (*victims, *stopping))])

    def _within_spare(self, victims: list[Attempt]) -> bool:
        taken: defaultdict[Ground, int] = defaultdict(int)
        for victim in victims:
            taken[self._candidates[victim]] += victim.job.size
        return all(gpus <= ground.spare for ground, gpus in taken.items())

    def _lenience(self, attempt: Attempt) -> float:
        """At equal cost, the side with the worst standing loses."""
        ground = self._candidates[attempt]
        return -ground.theirs if ground.right is Right.STANDING else 0

    def _preference(self, attempt: Attempt) -> tuple[int, tuple[int, int], float, int]:
        release = attempt.release_at(self._now) if self._soonest else 0
        return release, cost_of(attempt, self._site.policy), self._lenience(attempt), -attempt.job.serial
