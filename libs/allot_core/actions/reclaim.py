"""Stopping others for a job, and holding their GPUs for it."""

from dataclasses import replace

from allot_core.base.formatting import count
from allot_core.base.usage import Lane
from allot_core.explain.sentences import devices, why_stopped
from allot_core.model.jobs import Attempt, Cause, Job, Preemptor, Promise, Stop
from allot_core.placement.prefilter import nodes_now
from allot_core.preemption.candidates import stoppable
from allot_core.preemption.victims import cheapest_preemption
from allot_core.state.caps import caps_allow_start_at, most_replicas
from allot_core.state.cluster import Cluster
from allot_core.state.preemption_reasons import Candidates, PreemptionReason, PreemptionRule
from allot_core.state.site import Site

_SIZES_TRIED = 8


def preempt(site: Site, cluster: Cluster, job: Job, candidates: Candidates, now: int) -> bool:
    """Stop some of the candidates, if that and what is coming free gives the job a placement."""
    if not (nodes := nodes_now(site, cluster, job, candidates.gpus, now)):
        return False
    plan = cheapest_preemption(site, job, candidates, cluster.layout.nodes(nodes), now)
    if plan is None or (job.promise and plan.ready_at > job.promise.start_by):
        return False
    for victim, reason in plan.victims.items():
        displace(site, victim, job, reason, now)
    start_by = max(plan.ready_at, caps_allow_start_at(site, job, now) or now)
    lane = job.promise.lane if job.promise else Lane.ORDINARY
    if any(reason.rule is PreemptionRule.DEBUG for reason in plan.victims.values()):
        lane = Lane.DEBUG
    site.promise(
        Promise(
            job,
            cluster.name,
            tuple(node.name for node in plan.nodes),
            min(start_by, job.promise.start_by) if job.promise else start_by,
            now,
            why_firm(job, list(plan.victims)),
            firm=True,
            lane=lane,
        )
    )
    return True


def stops_needed(site: Site, cluster: Cluster, job: Job, candidates: Candidates, now: int) -> int | None:
    """How many `preempt` would stop. None if it would fail."""
    nodes = cluster.layout.nodes(nodes_now(site, cluster, job, candidates.gpus, now))
    plan = cheapest_preemption(site, job, candidates, nodes, now) if nodes else None
    return len(plan.victims) if plan else None


def preempt_for_more(site: Site, cluster: Cluster, job: Job, on_idle_gpus: int, now: int) -> bool:
    """An elastic gang that waits in line stops others for as many replicas as it has the right to."""
    most, anyway = most_replicas(site, job), max(on_idle_gpus, job.shape.replicas)
    for replicas in range(most, anyway, -1 - max(0, most - anyway) // _SIZES_TRIED):
        larger = replace(job, shape=job.shape._replace(replicas=replicas))
        if stops_needed(site, cluster, larger, stoppable(cluster, larger, now), now) is not None:
            _resize(site, job, replicas)
            if preempt(site, cluster, job, stoppable(cluster, job, now), now):
                return True
            _resize(site, job, None)
    return False


def _resize(site: Site, job: Job, replicas: int | None) -> None:
    site.dequeue(job)
    job.resize(replicas)
    site.enqueue(job)


def displace(site: Site, victim: Attempt, job: Job, reason: PreemptionReason, now: int) -> None:
    displacer = Preemptor(job.id, job.budget, job.owner, job.min_runtime)
    site.stop(victim, Stop(Cause.PREEMPTED, now, why_stopped(site, victim, job, reason), displacer))


def why_firm(job: Job, victims: list[Attempt]) -> str:
    source = f"{count(len(victims), 'attempt')} being stopped for it" if victims else "attempts that are stopping"
    return f"It needs {devices(job.shape)}, which are coming free from {source}."
