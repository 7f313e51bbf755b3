"""The order of the queue."""

from collections.abc import Iterable

from allot_core.cluster import Cluster
from allot_core.jobs import Job
from allot_core.queue import Line
from allot_core.usage import Lane


def in_order(cluster: Cluster, leaf: str | None, lines: Iterable[Line]) -> list[Line]:
    """Some lines of one leaf, or some free ones."""
    if leaf is not None:
        return sorted(lines, key=lambda line: _rank_in_leaf(cluster, line.jobs[0]))
    # Whoever holds the fewest free GPUs goes first. Priority orders only one person's own jobs.
    by_person: dict[str, list[Line]] = {}
    for line in lines:
        by_person.setdefault(line.key.owner, []).append(line)

    def turn(owner: str) -> tuple[int, int, str]:
        return cluster.held_by_person[None, owner], min(line.jobs[0].queued_at for line in by_person[owner]), owner

    return [
        line
        for owner in sorted(by_person, key=turn)
        for line in sorted(by_person[owner], key=lambda line: (-line.key.priority, line.jobs[0].age))
    ]


def ranks_ahead(cluster: Cluster, job: Job, other: Job) -> bool:
    assert job.budget is not None
    assert other.budget is not None
    if job.budget == other.budget:
        return _rank_in_leaf(cluster, job) < _rank_in_leaf(cluster, other)
    return cluster.fair_share.rank(job.budget) < cluster.fair_share.rank(other.budget)


def is_starving(cluster: Cluster, job: Job, starvation: int, now: int) -> bool:
    """A leaf with a share has one such job rescued in each `starvation` period, at most."""
    if job.budget is None or not cluster.fair_share.rates[job.budget]:
        return False
    if now - max(job.queued_at, cluster.fair_share.last_rescued.get(job.budget, 0)) < starvation:
        return False
    return not any(other.lane is Lane.STARVED and other.job.budget == job.budget for other in cluster.promises)


def _rank_in_leaf(cluster: Cluster, job: Job) -> tuple[int, int, tuple[int, int]]:
    assert job.budget is not None
    return -job.priority, cluster.fair_share.used_by(job.budget, job.owner), job.age
