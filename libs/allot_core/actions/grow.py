"""The action that lets an elastic gang start with more replicas than the idle GPUs would give it."""

from dataclasses import replace

from allot_core.actions.context import Pass
from allot_core.actions.reclaim import preempt
from allot_core.model.jobs import Job
from allot_core.model.nodes import Node
from allot_core.preemption.candidates import stoppable
from allot_core.preemption.victims import cheapest_preemption
from allot_core.state import caps
from allot_core.state.site import Site

_SIZES_TRIED = 8


def grow(this: Pass, job: Job, idle: list[Node] | None) -> bool:
    """Preempts other jobs for as many replicas as the gang has the right to, trying a few sizes from the largest."""
    if not job.replica_range or job in this.moving_in:
        return False
    site, cluster, now = this.site, this.cluster, this.now
    most, anyway = caps.most_replicas(site, job), max(len(idle or ()), job.shape.replicas)
    for replicas in range(most, anyway, -1 - max(0, most - anyway) // _SIZES_TRIED):
        larger = replace(job, shape=job.shape._replace(replicas=replicas))
        if cheapest_preemption(site, cluster, larger, stoppable(cluster, larger, now), now):
            _resize(site, job, replicas)
            if preempt(this, job, stoppable(cluster, job, now)):
                return True
            _resize(site, job, None)
    return False


def _resize(site: Site, job: Job, replicas: int | None) -> None:
    site.dequeue(job)
    job.resize(replicas)
    site.enqueue(job)
