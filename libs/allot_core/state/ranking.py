"""Compares queued jobs across leaves, and says when one has waited long enough to count as starving."""

from allot_core.base.resources import MILLI
from allot_core.base.usage import Lane
from allot_core.model.jobs import Job
from allot_core.state.cluster import Cluster


def ranks_ahead(cluster: Cluster, job: Job, other: Job) -> bool:
    """Says whether one charged job is served before another."""
    assert job.budget is not None
    assert other.budget is not None
    if job.budget == other.budget:
        rank = cluster.leaf_order(job.budget).rank
        return rank(job) < rank(other)
    return cluster.fair_share.rank(job.budget) < cluster.fair_share.rank(other.budget)


def is_starving(cluster: Cluster, job: Job, starvation: int, now: int) -> bool:
    """Says whether a job has waited so long that it may be promised GPUs whatever the standings.

    A leaf earns each such rescue by waiting until its share has added up to the job's protection, and has one at a
    time.
    """
    if now - job.queued_at < starvation or job.budget is None or not (rate := cluster.fair_share.rates[job.budget]):
        return False
    waited = now - max(job.queued_at, cluster.fair_share.last_rescued.get(job.budget, 0))
    if waited < starvation or waited * rate < job.size * MILLI * job.min_runtime:
        return False
    return not any(other.lane is Lane.STARVED and other.job.budget == job.budget for other in cluster.promises)
