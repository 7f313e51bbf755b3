"""Checks whether a job that accepts several clusters is better served by another than the one in hand."""

from allot_core.actions.context import Pass
from allot_core.explain.waiting import blocker
from allot_core.model.jobs import Job
from allot_core.model.nodes import Node
from allot_core.placement.idle import place
from allot_core.preemption.candidates import free_jobs
from allot_core.preemption.victims import cheapest_preemption
from allot_core.state import caps


def idle_elsewhere(this: Pass, job: Job, among: tuple[str, ...] | None = None) -> list[Node] | None:
    """Places the job on idle GPUs in the first other cluster that has them. `among` narrows the job's clusters."""
    if len(job.open_clusters) <= 1:
        return None
    site, now, names = this.site, this.now, job.open_clusters if among is None else among
    others = [site.clusters[name] for name in names if name in site.clusters and name != this.cluster.name]
    if others and caps.caps_allow_start_at(site, job, now) is None:
        for other in others:
            if (nodes := place(site, other, job, now)) and not blocker(site, other, job, now):
                return nodes
    return None


def is_cheaper_elsewhere(this: Pass, job: Job) -> bool:
    """Says whether another cluster is the first in which stopping free jobs is enough. Its own pass will do that."""
    site, now = this.site, this.now
    for cluster in filter(None, map(site.clusters.get, job.open_clusters)):
        if cheapest_preemption(site, cluster, job, free_jobs(cluster), now) and not blocker(site, cluster, job, now):
            return cluster is not this.cluster
    return False
