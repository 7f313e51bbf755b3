"""Whom a job may stop, and on what ground."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from allot_core.caps import excess_over_caps
from allot_core.cluster import Cluster, Holding
from allot_core.jobs import Attempt, Job
from allot_core.queue import is_small_and_short
from allot_core.site import Site


class Right(Enum):
    OVER_FREE = auto()
    FREE_TURN = auto()
    STANDING = auto()
    SHARE = auto()
    PRIORITY = auto()
    TEAMMATE_USE = auto()
    TEAMMATE_SHARE = auto()
    DEBUG = auto()
    PROMISE = auto()
    LARGER_AND_AHEAD = auto()
    STARVED = auto()


@dataclass(eq=False, slots=True)
class Ground:
    """A right to stop attempts, with the figures that gave it."""

    right: Right
    ours: float = 0
    theirs: float = 0
    sides: tuple[str, str] = ("", "")
    spare: float = math.inf
    """GPUs that may be taken on this ground, all victims together."""


Candidates = dict[Attempt, Ground]

_OVER_FREE, _DEBUG = Ground(Right.OVER_FREE), Ground(Right.DEBUG)
_AHEAD, _STARVED = Ground(Right.LARGER_AND_AHEAD), Ground(Right.STARVED)


class _Outranked(NamedTuple):
    """What a job of one leaf and size outranks outside that leaf."""

    holdings: list[tuple[Holding, Ground]]
    unprotected: Candidates
    protected_gpus: int


class Rivals:
    """Answers are cached, so an instance serves only until the next decision."""

    def __init__(self, site: Site, cluster: Cluster, now: int) -> None:
        self._site, self._cluster, self._now = site, cluster, now
        self._policy = site.policy
        self._outside: dict[tuple[str, int], _Outranked] = {}
        self._inside: dict[tuple[str, str, int, int], tuple[Candidates, int]] = {}
        self._turns: dict[tuple[int, int], Candidates] = {}

    def stoppable(self, job: Job) -> tuple[Candidates, int]:
        """The attempts that a job may stop now, and the GPUs of those it could but for their protection."""
        if job.budget is None:
            return self._honouring_truce(job, self._free_turns(job)), 0
        outside = self._outside_leaf(job.budget, job.size)
        key = (job.budget, job.owner, job.priority, job.size)
        if key not in self._inside:
            own = self._cluster.holdings[job.budget]
            grounds = self._teammates(job, (*own.protected, *own.unprotected))
            protected = sum(attempt.job.size for attempt in own.protected if attempt in grounds)
            self._inside[key] = ({a: grounds[a] for a in own.unprotected if a in grounds}, protected)
        inside, protected = self._inside[key]
        candidates = outside.unprotected | inside if inside else outside.unprotected
        return self._honouring_truce(job, candidates), outside.protected_gpus + protected

    def in_debug_lane(self, job: Job) -> Candidates:
        """Small unprotected attempts, whatever the standings. Empty if the lane is closed to this job."""
        assert job.budget is not None
        policy = self._policy
        if len(self._site.debug_jobs[job.owner] - {job}) >= policy.debug_jobs_per_person:
            return {}
        if not self._cluster.fair_share.has_debug_allowance(job.budget):
            return {}
        small = {
            attempt: _DEBUG
            for holding in self._cluster.holdings.values()
            for attempt in holding.unprotected
            if attempt.job.size <= policy.debug_victim_gpus
            and not (attempt.job.owner == job.owner and is_small_and_short(attempt.job, policy))
        }
        return small | self.stoppable(job)[0]

    def reservable(self, job: Job, *, starving: bool) -> Candidates:
        """The attempts whose GPUs may be promised to a job, protected or not."""
        assert job.budget is not None
        candidates = dict(self._behind(job, starving))
        for holding, ground in self._outside_leaf(job.budget, job.size).holdings:
            # A ground with a limit does not replace one without.
            for attempt in (*holding.protected, *holding.unprotected):
                if math.isinf(ground.spare) or attempt not in candidates:
                    candidates[attempt] = ground
        # Else teammates could hand GPUs from one to the next, past a budget that is owed them.
        if starving or not self._is_outranked_by_a_waiting_leaf(job.budget):
            own = self._cluster.holdings[job.budget]
            attempts = (*own.protected, *own.unprotected)
            candidates |= self._teammates(job, attempts)
            candidates |= {attempt: _AHEAD for attempt in attempts if self._overtook(attempt, job)}
        return self._honouring_truce(job, candidates)

    def _is_outranked_by_a_waiting_leaf(self, leaf: str) -> bool:
        cluster, margin = self._cluster, 1 + self._policy.margin
        for other, lines in cluster.lines.items():
            if other is not None and other != leaf:
                ours, theirs = map(cluster.fair_share.standing, self._site.tree.sides(leaf, other))
                if ours > theirs * margin and any(
                    cluster.could_hold_in_service(key.shape) and not excess_over_caps(self._site, line.jobs[0])
                    for key, line in lines.items()
                ):
                    return True
        return False

    def _outside_leaf(self, leaf: str, size: int) -> _Outranked:
        if (known := self._outside.get((leaf, size))) is not None:
            return known
        by_side: dict[str, Ground | None] = {}
        holdings = [(self._cluster.holdings[None], _OVER_FREE)]
        for other, holding in self._cluster.holdings.items():
            if other is None or other == leaf or not (holding.protected or holding.unprotected):
                continue
            sides = self._site.tree.sides(leaf, other)
            if sides[1] not in by_side:
                by_side[sides[1]] = self._between_budgets(sides, size)
            if ground := by_side[sides[1]]:
                holdings.append((holding, ground))
        unprotected = {
            attempt: ground
            for holding, ground in holdings
            for attempt in holding.unprotected
            if attempt.job.size <= ground.spare
        }
        protected = sum(holding.protected_gpus for holding, _ in holdings)
        self._outside[leaf, size] = _Outranked(holdings, unprotected, protected)
        return self._outside[leaf, size]

    def _between_budgets(self, sides: tuple[str, str], size: int) -> Ground | None:
        cluster, margin = self._cluster, 1 + self._policy.margin
        ours, theirs = map(cluster.fair_share.standing, sides)
        if theirs > ours * margin:
            return Ground(Right.STANDING, ours, theirs, sides)
        our_share, their_share = (cluster.share_in_gpus[side] for side in sides)
        spare = cluster.held[sides[1]] - their_share
        if ours <= theirs * margin and cluster.held[sides[0]] + size <= our_share and spare > 0:
            return Ground(Right.SHARE, our_share, their_share, sides, spare)
        return None

    def _teammates(self, job: Job, attempts: Iterable[Attempt]) -> Candidates:
        grounds: dict[tuple[str, int], Ground | None] = {}
        candidates = {}
        for attempt in attempts:
            other = attempt.job
            if (other.owner, other.priority) not in grounds:
                grounds[other.owner, other.priority] = self._between_teammates(job, other)
            if (ground := grounds[other.owner, other.priority]) and other.size <= ground.spare:
                candidates[attempt] = ground
        return candidates

    def _between_teammates(self, job: Job, other: Job) -> Ground | None:
        assert job.budget is not None
        if job.priority > other.priority:
            return Ground(Right.PRIORITY, job.priority, other.priority)
        if job.priority < other.priority or job.owner == other.owner:
            return None
        people, margin = (job.owner, other.owner), 1 + self._policy.margin
        ours, theirs = (self._cluster.fair_share.used_by(job.budget, person) for person in people)
        if theirs > ours * margin:
            return Ground(Right.TEAMMATE_USE, ours, theirs, people)
        we_hold, they_hold = (self._cluster.holdings[job.budget].by_person[person] for person in people)
        half = (we_hold + they_hold) / 2
        if ours <= theirs * margin and we_hold + job.size <= half:
            return Ground(Right.TEAMMATE_SHARE, we_hold, they_hold, people, they_hold - half)
        return None

    def _behind(self, job: Job, starving: bool) -> Iterator[tuple[Attempt, Ground]]:
        """Grounds that are good for a promise only. They keep small jobs from starving a large one."""
        assert job.budget is not None
        cluster = self._cluster
        for leaf, holding in cluster.holdings.items():
            attempts = (*holding.protected, *holding.unprotected)
            if leaf is None or leaf == job.budget or not attempts:
                continue
            ours, theirs = self._site.tree.sides(job.budget, leaf)
            if starving:
                yield from ((attempt, _STARVED) for attempt in attempts)
            elif (
                cluster.fair_share.standing(ours) <= cluster.fair_share.standing(theirs)
                and cluster.held[ours] < cluster.share_in_gpus[ours]
            ):
                yield from ((attempt, _AHEAD) for attempt in attempts if attempt.job.size < job.size)

    def _overtook(self, attempt: Attempt, job: Job) -> bool:
        other = attempt.job
        return (
            other.size < job.size
            and other.priority <= job.priority
            and other.age > job.age
            and attempt.started_at >= job.queued_at
        )

    def _free_turns(self, job: Job) -> Candidates:
        """Someone who holds no free GPUs gets a turn. Others may even things out, but not tip them over."""
        free = self._cluster.holdings[None]
        ours = free.by_person[job.owner]
        if (ours, job.size) not in self._turns:
            grounds = {
                person: Ground(Right.FREE_TURN, ours, theirs, spare=theirs - ours - job.size if ours else math.inf)
                for person, theirs in free.by_person.items()
                if theirs > ours
            }
            self._turns[ours, job.size] = {
                attempt: ground
                for attempt in free.unprotected
                if self._now >= attempt.started_at + self._policy.free_turn
                and (ground := grounds.get(attempt.job.owner))
                and attempt.job.size <= ground.spare
            }
        return self._turns[ours, job.size]

    def _honouring_truce(self, job: Job, candidates: Candidates) -> Candidates:
        truce = job.truce
        if truce is None or self._now >= truce.until:
            return candidates

        def is_covered(other: Job) -> bool:
            if job.budget is None or other.budget is None or truce.budget is None:
                return False
            if truce.budget == job.budget:
                return other.budget == job.budget and other.owner == truce.owner
            return self._site.tree.sides(job.budget, truce.budget)[1] in self._site.tree.lineage[other.budget]

        return {
            attempt: ground
            for attempt, ground in candidates.items()
            if attempt.is_protected(self._now) or not is_covered(attempt.job)
        }
