"""Whom a job may stop, and on what ground."""

import math

from allot_core.caps import excess_over_caps
from allot_core.cluster import Cluster
from allot_core.gpu_map import GpuMap
from allot_core.grounds import Candidates, Ground, Right, open_to
from allot_core.jobs import Attempt, Job
from allot_core.queue import is_small_and_short
from allot_core.resources import MILLI
from allot_core.site import Site

_OVER_FREE, _DEBUG = Ground(Right.OVER_FREE), Ground(Right.DEBUG)
_AHEAD, _STARVED = Ground(Right.LARGER_AND_AHEAD), Ground(Right.STARVED)


def ground(cluster: Cluster, job: Job, other: Job) -> Ground | None:
    """By rank alone, whatever protects the other."""
    if job.budget is None:
        found = cluster.turns.ground(job, other) if other.free else None
    elif other.budget is None:
        return _OVER_FREE
    elif other.budget == job.budget:
        found = cluster.team(job.budget).outranked_by(job).grounds.get(other.holder)
    else:
        found = cluster.sides.ground(job.budget, other.budget)
    return found if found and job.size <= found.headroom and other.size <= found.spare else None


def exposed_to(cluster: Cluster, job: Job) -> GpuMap:
    """No less than what a job may stop now, the debug lane apart."""
    if job.budget is None:
        return cluster.turns.exposed_to(job.owner, job.size)
    outside, inside = cluster.sides.reach(job.budget), cluster.team(job.budget).outranked_by(job)
    gpus = cluster.free.gpus + outside.exposed + inside.exposed
    if if_small := outside.exposed_if_small + inside.exposed_if_small:
        gpus += open_to(job.size, if_small)
    return gpus


def outranked_by(cluster: Cluster, job: Job) -> GpuMap:
    """Protected or not."""
    assert job.budget is not None
    outside, holdings = cluster.sides.reach(job.budget), cluster.holdings[job.budget].by_holder
    teammates = cluster.team(job.budget).outranked_by(job).grounds
    inside = sum(holdings[holder].gpus for holder, found in teammates.items() if job.size <= found.headroom)
    return cluster.free.gpus + outside.held + open_to(job.size, outside.held_if_small) + inside


def stoppable(cluster: Cluster, job: Job, now: int) -> Candidates:
    running, is_in_truce = cluster.running, job.truce is not None and now < job.truce.until

    def ground_of(attempt: Attempt) -> Ground | None:
        is_exposed = running.get(attempt)
        if is_exposed or (is_exposed is not None and attempt.job.free and not job.free):
            return None if is_in_truce and _spares(cluster, job, attempt.job) else ground(cluster, job, attempt.job)
        return None

    return Candidates(ground_of, exposed_to(cluster, job))


def in_debug_lane(site: Site, cluster: Cluster, job: Job, now: int) -> Candidates | None:
    """Small unprotected attempts too, whatever the standings. None if the lane is closed to this job."""
    assert job.budget is not None
    policy = site.policy
    if len(site.debug_jobs[job.owner] - {job}) >= policy.debug_jobs_per_person:
        return None
    if cluster.dearest(job.shape) > policy.debug_gpus * MILLI or not cluster.fair_share.has_debug_allowance(job.budget):
        return None
    ordinary = stoppable(cluster, job, now)

    def ground_of(attempt: Attempt) -> Ground | None:
        other = attempt.job
        is_small = cluster.running.get(attempt) and other.size <= policy.debug_victim_gpus
        is_own_debug_job = other.owner == job.owner and is_small_and_short(other, policy)
        return ordinary.ground_of(attempt) or (_DEBUG if is_small and not is_own_debug_job else None)

    return Candidates(ground_of, ordinary.gpus + cluster.small_exposed)


def reservable_outside(cluster: Cluster, job: Job, *, starving: bool) -> GpuMap:
    """No less than what `reservable` finds outside the job's leaf."""
    assert job.budget is not None
    if starving:
        return cluster.free.gpus + sum(map(cluster.charged.__getitem__, cluster.tree.children[None]))
    reach = cluster.sides.reach(job.budget)
    gpus = cluster.free.gpus + reach.held
    if reach.held_if_small:
        gpus += open_to(job.size, reach.held_if_small)
    return gpus + reach.held_behind if job.size >= cluster.largest_node else gpus


def reservable(site: Site, cluster: Cluster, job: Job, now: int, *, starving: bool) -> Candidates:
    """The attempts whose GPUs may be promised to a job, protected or not."""
    leaf = job.budget
    assert leaf is not None
    is_in_truce, is_large = job.truce is not None and now < job.truce.until, job.size >= cluster.largest_node
    # Else teammates could hand GPUs from one to the next, past a budget that is owed them.
    among_teammates = bool(cluster.holdings[leaf].by_holder) and (starving or not _is_outranked(site, cluster, leaf))

    def ground_of(attempt: Attempt) -> Ground | None:
        other = attempt.job
        if attempt.stop or (is_in_truce and cluster.running[attempt] and _spares(cluster, job, other)):
            return None
        if other.budget == leaf:
            if not among_teammates:
                return None
            return _AHEAD if _overtook(attempt, job) or _has_had_its_turn(other, job) else ground(cluster, job, other)
        found = ground(cluster, job, other)
        if other.budget is None or (found and math.isinf(found.spare)):
            return found
        if starving:
            return _STARVED
        is_ahead = is_large and other.size < job.size and cluster.sides.is_ahead_of(leaf, other.budget)
        return _AHEAD if is_ahead else found

    outside = reservable_outside(cluster, job, starving=starving)
    return Candidates(ground_of, outside + cluster.charged[leaf] if among_teammates else outside)


def _is_outranked(site: Site, cluster: Cluster, leaf: str) -> bool:
    """By a leaf with a job that waits for GPUs."""
    standing, margin = cluster.fair_share.standing, 1 + site.policy.margin
    for other, lines in cluster.lines.items():
        if other is not None and other != leaf:
            us, them = site.tree.sides(leaf, other)
            if standing(us) > standing(them) * margin and any(
                cluster.could_hold_in_service(key.shape) and not excess_over_caps(site, line.jobs[0])
                for key, line in lines.items()
            ):
                return True
    return False


def _spares(cluster: Cluster, job: Job, other: Job) -> bool:
    """Whether the job's truce covers the other."""
    truce, tree = job.truce, cluster.tree
    if truce is None or job.budget is None or other.budget is None or truce.budget is None:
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
