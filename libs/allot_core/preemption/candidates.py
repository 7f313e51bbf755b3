"""Decides which running attempts a job may preempt, and for what reason."""

import math
from collections.abc import Callable
from enum import IntEnum, auto

from allot_core.base.resources import MILLI
from allot_core.model.jobs import Attempt, Job
from allot_core.placement.prefilter import nodes_later
from allot_core.state.caps import excess_over_caps
from allot_core.state.cluster import Cluster
from allot_core.state.gpu_map import GpuMap
from allot_core.state.preemption_reasons import (
    Candidates,
    PreemptionReason,
    PreemptionRule,
    PromiseScope,
    gpus_for_size,
)
from allot_core.state.queue import is_debug_job, is_small_and_short
from allot_core.state.site import Site

_OVER_FREE, _DEBUG, _STARVED = (
    PreemptionReason(PreemptionRule.OVER_FREE),
    PreemptionReason(PreemptionRule.DEBUG),
    PreemptionReason(PreemptionRule.STARVED),
)
_NOBODY = Candidates(lambda _: None, 0)


def preemption_reason(cluster: Cluster, job: Job, other: Job) -> PreemptionReason | None:
    """Returns the reason by which a job outranks another, if any. It ignores whether the other is protected."""
    if job.budget is None:
        found = cluster.free_job_order.reason(job, other) if other.free else None
    elif other.budget is None:
        return _OVER_FREE
    elif other.budget == job.budget:
        found = cluster.leaf_order(job.budget).outranked_by(job).reasons.get(other.holder)
    else:
        found = cluster.reclaim_index.reason(job.budget, other.budget)
    return found if found and found.covers(job, other) else None


class EvictionOrder(IntEnum):
    """The order in which the attempts in the way of a promise are stopped, the lowest first."""

    OUTRANKED = auto()
    STANDS_NO_BETTER = auto()
    TEAMMATE = auto()
    AHEAD = auto()


def eviction_order(cluster: Cluster, other: Job, job: Job) -> EvictionOrder:
    """Classifies a running job, `other`, by how it compares with the job that was promised its GPUs."""
    if other.budget is None or preemption_reason(cluster, job, other):
        return EvictionOrder.OUTRANKED
    if other.budget == job.budget:
        return EvictionOrder.TEAMMATE
    is_level = job.budget is not None and cluster.reclaim_index.is_level_with(job.budget, other.budget)
    return EvictionOrder.STANDS_NO_BETTER if is_level else EvictionOrder.AHEAD


def preemptible_by(cluster: Cluster, job: Job, now: int) -> GpuMap:
    """Returns an upper bound on the GPUs that a job may preempt now, leaving the debug lane aside."""
    if job.budget is None:
        return cluster.free_job_order.preemptible_by(job.owner, job.size)
    inside = cluster.leaf_order(job.budget).outranked_by(job)
    if now < job.truce_until:
        return cluster.free.gpus + inside.preemptible_below
    outside = cluster.reclaim_index.preemptible_by(job.budget)
    gpus = outside.gpus + inside.preemptible
    if if_small := outside.if_small + inside.preemptible_if_small:
        gpus += gpus_for_size(job.size, if_small)
    if gpus and cluster.preemptible_gangs:
        limit = _largest_victim(cluster, job)
        if far_larger := sum([held for size, held in cluster.preemptible_gangs.items() if size > limit]):
            gpus = cluster.layout.least(gpus, cluster.all_preemptible - far_larger)
    return cluster.free.gpus + inside.preemptible_below + gpus


def outranked_by(cluster: Cluster, job: Job) -> GpuMap:
    """Returns the GPUs of all attempts that a job outranks, whether they are protected or not."""
    assert job.budget is not None
    outside, holdings = cluster.reclaim_index.reservable_by(job.budget), cluster.holdings[job.budget].by_holder
    teammates = cluster.leaf_order(job.budget).outranked_by(job).reasons
    inside = sum(holdings[holder].gpus for holder, found in teammates.items() if job.size <= found.headroom)
    return cluster.free.gpus + outside.held + gpus_for_size(job.size, outside.held_if_small) + inside


def stoppable(cluster: Cluster, job: Job, now: int) -> Candidates:
    """Returns the attempts that a job may preempt now by the ordinary rules."""
    running, is_in_truce = cluster.running, now < job.truce_until

    def reason_for(attempt: Attempt) -> PreemptionReason | None:
        is_preemptible, other = running.get(attempt), attempt.job
        if not is_preemptible and (is_preemptible is None or job.free or not other.free):
            return None
        found = preemption_reason(cluster, job, other)
        if found is None or other.free or found.rule is PreemptionRule.PRIORITY:
            return found
        return None if is_in_truce or _is_far_larger(cluster, other, job) else found

    return Candidates(reason_for, preemptible_by(cluster, job, now))


def free_jobs(cluster: Cluster) -> Candidates:
    """Returns the running free jobs, all of which any charged job may preempt."""
    return Candidates(lambda each: _OVER_FREE if each.job.free and each in cluster.running else None, cluster.free.gpus)


def is_debug_lane_open(site: Site, cluster: Cluster, job: Job) -> bool:
    """Says whether the job is cheap enough for the debug lane, and its owner and leaf have allowance left."""
    assert job.budget is not None
    in_lane = site.debug_jobs[job.owner]
    return (
        len(in_lane) - (job in in_lane) < site.policy.debug_jobs_per_person
        and cluster.fair_share.has_debug_allowance(job.budget)
        and cluster.max_charge_rate(job.shape) <= site.policy.debug_gpus * MILLI
    )


def in_debug_lane(site: Site, cluster: Cluster, job: Job, now: int) -> Candidates | None:
    """Returns what a debug job may preempt, which includes small unprotected attempts whatever the standings.

    Returns None if the debug lane is closed to this job.
    """
    if not is_debug_lane_open(site, cluster, job):
        return None
    policy = site.policy
    ordinary = stoppable(cluster, job, now)

    def reason_for(attempt: Attempt) -> PreemptionReason | None:
        other = attempt.job
        is_small = cluster.running.get(attempt) and other.size <= policy.debug_victim_gpus
        is_own_debug_job = other.owner == job.owner and is_small_and_short(other, policy)
        return ordinary.reason_for(attempt) or (_DEBUG if is_small and not is_own_debug_job else None)

    return Candidates(reason_for, ordinary.gpus + cluster.small_preemptible)


def reservable(site: Site, cluster: Cluster, job: Job, scope: PromiseScope, now: int) -> Candidates | None:
    """Returns the attempts, protected or not, whose GPUs may be promised to a job. None means plainly too few."""
    leaf = job.budget
    assert leaf is not None
    if now < job.truce_until:
        return None
    outside, of_smaller, is_behind = _outside(cluster, job, leaf, scope)
    if not nodes_later(cluster, job, outside + of_smaller + cluster.charged[leaf]):
        return None
    if of_smaller:
        smaller = sum([gpus for size, gpus in cluster.charged_by_size.items() if size < job.size])
        outside += cluster.layout.least(of_smaller, smaller)
    inside = cluster.leaf_order(leaf).reservable(job)
    if not nodes_later(cluster, job, outside + inside.gpus):
        return None
    # Else teammates could hand GPUs from one to the next, past a budget that is owed them.
    if scope is not PromiseScope.STARVED and cluster.holdings[leaf].by_holder and _is_outranked(site, cluster, leaf):
        inside = _NOBODY
    ahead = PreemptionReason(PreemptionRule.LARGER_AND_AHEAD, notice=site.policy.notice)

    def reason_for(attempt: Attempt) -> PreemptionReason | None:
        other = attempt.job
        if attempt.stop or other.budget is None:
            return None if attempt.stop else _OVER_FREE
        found = inside.reason_for(attempt) if other.budget == leaf else preemption_reason(cluster, job, other)
        if other.budget != leaf and not (found and math.isinf(found.spare)):
            if scope is PromiseScope.STARVED:
                found = _STARVED
            elif is_behind and other.size < job.size and is_behind(leaf, other.budget):
                return ahead
        if found and found.rule is not PreemptionRule.PRIORITY and _is_far_larger(cluster, other, job):
            return found._replace(notice=site.policy.gang_notice)
        return found

    return Candidates(reason_for, outside + inside.gpus)


def _outside(
    cluster: Cluster, job: Job, leaf: str, scope: PromiseScope
) -> tuple[GpuMap, GpuMap, Callable[[str, str], bool] | None]:
    """Returns the GPUs of other leaves that a promise of this scope may take.

    The first map is open to the job in any case. The second is open only where the holder is a smaller job, of a leaf
    for which the returned test is true.
    """
    if scope is PromiseScope.STARVED:
        return cluster.free.gpus + sum(cluster.charged_by_size.values()) - cluster.charged[leaf], 0, None
    sides, reservable_by = cluster.reclaim_index, cluster.reclaim_index.reservable_by(leaf)
    outranked = cluster.free.gpus + reservable_by.held
    if reservable_by.held_if_small:
        outranked += gpus_for_size(job.size, reservable_by.held_if_small)
    if scope is PromiseScope.FIRST_RUN:
        return outranked, reservable_by.held_level, sides.is_level_with
    if job.size >= cluster.largest_node:
        return outranked, reservable_by.held_behind, sides.is_ahead_of
    return outranked, 0, None


def _largest_victim(cluster: Cluster, job: Job) -> float:
    """Returns the size of the largest gang that a job may stop at once.

    Stopping a far larger gang would idle most of its GPUs, unless the leaf is owed them and has jobs for them.
    """
    assert job.budget is not None
    if is_debug_job(job, cluster.policy):
        return math.inf
    return cluster.policy.gang_ratio * max(job.size, cluster.leaf_order(job.budget).lacks)


def _is_far_larger(cluster: Cluster, other: Job, job: Job) -> bool:
    return other.is_gang and other.size > _largest_victim(cluster, job)


def _is_outranked(site: Site, cluster: Cluster, leaf: str) -> bool:
    """Says whether a leaf with a better standing has a job that waits for GPUs."""
    fair_share, margin = cluster.fair_share, 1 + site.policy.margin
    ahead = (
        them
        for us in site.tree.lineage[leaf]
        for them in site.tree.children[site.tree.budgets[us].parent]
        if fair_share.standing(us) > fair_share.standing(them) * margin
    )
    return any(
        cluster.could_hold_in_service(key.shape) and not excess_over_caps(site, line.jobs[0])
        for them in ahead
        for other in fair_share.in_order(them)
        for key, line in cluster.lines.get(other, {}).items()
    )
