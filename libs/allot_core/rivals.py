"""Whom a job may stop, and on what ground."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from allot_core.caps import excess_over_caps
from allot_core.cluster import Cluster
from allot_core.gpu_map import GpuMap
from allot_core.jobs import Attempt, Job
from allot_core.queue import is_small_and_short
from allot_core.resources import MILLI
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
    headroom: float = math.inf
    """The largest job that has this ground."""


class Candidates(NamedTuple):
    ground_of: Callable[[Attempt], Ground | None]
    gpus: GpuMap
    """No less than what the attempts with a ground hold."""


class _Outranked(NamedTuple):
    """The other sides, or the teammates, that one leaf or one person has a ground against."""

    grounds: dict[object, Ground]
    exposed: GpuMap
    """What a job of any size may stop."""
    exposed_if_small: list[tuple[float, GpuMap]]
    """What only a job up to some size may."""


_OVER_FREE, _DEBUG = Ground(Right.OVER_FREE), Ground(Right.DEBUG)
_AHEAD, _STARVED = Ground(Right.LARGER_AND_AHEAD), Ground(Right.STARVED)


class Rivals:
    """Answers are cached, so an instance serves only until the next decision."""

    def __init__(self, site: Site, cluster: Cluster, now: int) -> None:
        self._site, self._cluster, self._now = site, cluster, now
        self._policy, self._margin = site.policy, 1 + site.policy.margin
        self._by_budget: dict[str | None, _Outranked] = {None: _Outranked({}, cluster.free, [])}
        self._by_person: dict[tuple[str | None, str, int], _Outranked] = {}

    def exposed_to_leaf(self, leaf: str | None) -> GpuMap:
        """No less than what any job of a leaf may stop now, the debug lane apart."""
        if leaf is None:
            return sum(holding.exposed for holding in self._cluster.holdings[None].values())
        outside = self._outside(leaf)
        gpus = outside.exposed + self._cluster.charged_exposed[leaf]
        for _, more in outside.exposed_if_small:
            gpus += more
        return gpus

    def exposed_to(self, job: Job) -> GpuMap:
        gpus = 0
        for outranked in (self._inside(job),) if job.budget is None else (self._inside(job), self._outside(job.budget)):
            gpus += outranked.exposed
            for headroom, more in outranked.exposed_if_small:
                if job.size <= headroom:
                    gpus += more
        return gpus

    def outranked_by(self, job: Job) -> GpuMap:
        """Protected or not."""
        assert job.budget is not None
        cluster, teammates = self._cluster, self._inside(job).grounds
        sides = [side for side, ground in self._outside(job.budget).grounds.items() if job.size <= ground.headroom]
        holders = [
            holding.gpus
            for holder, holding in cluster.holdings[job.budget].items()
            if holder in teammates and job.size <= teammates[holder].headroom
        ]
        return cluster.free + sum(cluster.charged[str(side)] for side in sides) + sum(holders)

    def stoppable(self, job: Job) -> Candidates:
        def ground_of(attempt: Attempt) -> Ground | None:
            is_exposed = self._cluster.running.get(attempt)
            if is_exposed or (is_exposed is not None and attempt.job.free and not job.free):
                return None if self._is_under_truce(job, attempt) else self.ground(job, attempt.job)
            return None

        return Candidates(ground_of, self.exposed_to(job))

    def in_debug_lane(self, job: Job) -> Candidates | None:
        """Small unprotected attempts too, whatever the standings. None if the lane is closed to this job."""
        assert job.budget is not None
        policy, ordinary = self._policy, self.stoppable(job)
        if len(self._site.debug_jobs[job.owner] - {job}) >= policy.debug_jobs_per_person:
            return None
        if self._cluster.dearest(job.shape) > policy.debug_gpus * MILLI:
            return None
        if not self._cluster.fair_share.has_debug_allowance(job.budget):
            return None

        def ground_of(attempt: Attempt) -> Ground | None:
            other = attempt.job
            is_small = self._cluster.running.get(attempt) and other.size <= policy.debug_victim_gpus
            is_own_debug_job = other.owner == job.owner and is_small_and_short(other, policy)
            return ordinary.ground_of(attempt) or (_DEBUG if is_small and not is_own_debug_job else None)

        return Candidates(ground_of, ordinary.gpus + self._cluster.small_exposed)

    def reservable(self, job: Job, *, starving: bool) -> Candidates:
        """The attempts whose GPUs may be promised to a job, protected or not."""
        leaf, cluster = job.budget, self._cluster
        assert leaf is not None
        behind, gpus = self._sides_behind(job, starving), cluster.free
        for side in {*behind, *self._outside(leaf).grounds}:
            gpus += cluster.charged[str(side)]
        # Else teammates could hand GPUs from one to the next, past a budget that is owed them.
        among_teammates = bool(cluster.holdings[leaf]) and (starving or not self._is_outranked_by_a_waiting_leaf(leaf))

        def ground_of(attempt: Attempt) -> Ground | None:
            other = attempt.job
            if attempt.stop or (cluster.running[attempt] and self._is_under_truce(job, attempt)):
                return None
            ground = self.ground(job, other)
            if other.budget == leaf:
                return (
                    (_AHEAD if _overtook(attempt, job) or _has_had_its_turn(other, job) else ground)
                    if among_teammates
                    else None
                )
            if other.budget is None or (ground and math.isinf(ground.spare)):
                return ground
            if self._site.tree.sides(leaf, other.budget)[1] in behind and (starving or other.size < job.size):
                return _STARVED if starving else _AHEAD
            return ground

        return Candidates(ground_of, gpus + (cluster.charged[leaf] if among_teammates else 0))

    def ground(self, job: Job, other: Job) -> Ground | None:
        """By rank alone, whatever protects the other."""
        if other.budget == job.budget:
            ground = self._inside(job).grounds.get((other.owner, other.priority))
        elif job.budget is None or other.budget is None:
            return _OVER_FREE if other.free else None
        else:
            ground = self._outside(job.budget).grounds.get(self._site.tree.sides(job.budget, other.budget)[1])
        return ground if ground and job.size <= ground.headroom and other.size <= ground.spare else None

    def _outside(self, budget: str | None) -> _Outranked:
        """A budget's grounds are its parent's, and those against its own siblings."""
        if (known := self._by_budget.get(budget)) is not None:
            return known
        assert budget is not None
        cluster, tree = self._cluster, self._site.tree
        above = self._outside(parent := tree.budgets[budget].parent)
        grounds, exposed, if_small = dict(above.grounds), above.exposed, list(above.exposed_if_small)
        standing, ours = cluster.fair_share.standing, cluster.fair_share.standing(budget)
        share, held = cluster.share_in_gpus[budget], cluster.held[budget]
        # Busy budgets swing around their shares all the time. Evening out every swing only adds preemptions.
        falls_short = held <= share and held < max(share * self._policy.shortfall, self._policy.shortfall_gpus)
        for sibling in tree.children[parent]:
            if sibling == budget:
                continue
            theirs = standing(sibling)
            if theirs > ours * self._margin:
                grounds[sibling] = Ground(Right.STANDING, ours, theirs, (budget, sibling))
                exposed += cluster.charged_exposed[sibling]
            elif falls_short and ours <= theirs * self._margin:
                shares = share, cluster.share_in_gpus[sibling]
                if (spare := cluster.held[sibling] - shares[1]) > 0:
                    grounds[sibling] = Ground(Right.SHARE, *shares, (budget, sibling), spare, share - held)
                    if_small.append((share - held, cluster.charged_exposed[sibling]))
        known = self._by_budget[budget] = _Outranked(grounds, exposed, if_small)
        return known

    def _inside(self, job: Job) -> _Outranked:
        # Among free users, all that matters about a person is how much they hold.
        free_gpus = self._cluster.held_by_person[None, job.owner] if job.budget is None else 0
        key = (None, "", free_gpus) if job.budget is None else (job.budget, job.owner, job.priority)
        if (known := self._by_person.get(key)) is not None:
            return known
        between = self._between_free_users if job.budget is None else self._between_teammates
        grounds: dict[object, Ground] = {}
        exposed, if_small = 0, []
        for holder, holding in self._cluster.holdings[job.budget].items():
            if ground := between(job, *holder):
                grounds[holder] = ground
                if ground.headroom == math.inf:
                    exposed += holding.exposed
                else:
                    if_small.append((ground.headroom, holding.exposed))
        known = self._by_person[key] = _Outranked(grounds, exposed, if_small)
        return known

    def _between_teammates(self, job: Job, owner: str, priority: int) -> Ground | None:
        assert job.budget is not None
        if job.priority > priority:
            return Ground(Right.PRIORITY, job.priority, priority)
        if job.priority < priority or job.owner == owner:
            return None
        used_by, held = self._cluster.fair_share.used_by, self._cluster.held_by_person
        ours, theirs = used_by(job.budget, job.owner), used_by(job.budget, owner)
        if theirs > ours * self._margin:
            return Ground(Right.TEAMMATE_USE, ours, theirs, (job.owner, owner))
        we_hold, they_hold = held[job.budget, job.owner], held[job.budget, owner]
        if ours <= theirs * self._margin and (gap := (they_hold - we_hold) / 2) > 0:
            return Ground(Right.TEAMMATE_SHARE, we_hold, they_hold, (job.owner, owner), gap, gap)
        return None

    def _between_free_users(self, job: Job, owner: str, _priority: int) -> Ground | None:
        """Someone who holds no free GPUs gets a turn. Others may even things out, but not tip them over."""
        held = self._cluster.held_by_person
        ours, theirs = held[None, job.owner], held[None, owner]
        if theirs <= ours:
            return None
        limit = (theirs - ours) / 2 if ours else math.inf
        return Ground(Right.FREE_TURN, ours, theirs, spare=limit, headroom=limit)

    def _sides_behind(self, job: Job, starving: bool) -> set[str]:
        """Sides against which only a promise is allowed. This keeps small jobs from starving a large one."""
        assert job.budget is not None
        cluster, tree, standing = self._cluster, self._site.tree, self._cluster.fair_share.standing
        return {
            sibling
            for ours in tree.lineage[job.budget]
            if starving or (job.size >= cluster.largest_node and cluster.held[ours] < cluster.share_in_gpus[ours])
            for sibling in tree.children[tree.budgets[ours].parent]
            if sibling != ours and (starving or standing(ours) <= standing(sibling))
        }

    def _is_outranked_by_a_waiting_leaf(self, leaf: str) -> bool:
        cluster = self._cluster
        for other, lines in cluster.lines.items():
            if other is not None and other != leaf:
                ours, theirs = map(cluster.fair_share.standing, self._site.tree.sides(leaf, other))
                if ours > theirs * self._margin and any(
                    cluster.could_hold_in_service(key.shape) and not excess_over_caps(self._site, line.jobs[0])
                    for key, line in lines.items()
                ):
                    return True
        return False

    def _is_under_truce(self, job: Job, attempt: Attempt) -> bool:
        truce, other, tree = job.truce, attempt.job, self._site.tree
        if truce is None or self._now >= truce.until:
            return False
        if job.budget is None or other.budget is None or truce.budget is None:
            return False
        if truce.budget == job.budget:
            return other.budget == job.budget and other.owner == truce.owner
        return tree.sides(job.budget, truce.budget)[1] in tree.lineage[other.budget]


def _overtook(attempt: Attempt, job: Job) -> bool:
    other = attempt.job
    return (
        other.size < job.size
        and other.priority <= job.priority
        and other.age > job.age
        and attempt.started_at >= job.queued_at
    )


def _has_had_its_turn(other: Job, job: Job) -> bool:
    """Many gangs fail in their first minute. None should wait days behind its owner's other work to learn that."""
    return (
        job.is_gang
        and not job.attempts
        and other.owner == job.owner
        and other.resumable
        and other.priority <= job.priority
    )
