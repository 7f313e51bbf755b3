"""The action that preempts other jobs for a waiting one, and holds their GPUs for it with a firm promise."""

from allot_core.actions.context import Pass
from allot_core.actions.other_clusters import is_cheaper_elsewhere
from allot_core.base.usage import Lane
from allot_core.explain.decisions import why_firm, why_stopped
from allot_core.model.jobs import Job, Promise
from allot_core.model.nodes import Node
from allot_core.placement.prefilter import nodes_with
from allot_core.preemption.candidates import in_debug_lane, stoppable
from allot_core.preemption.victims import cheapest_preemption
from allot_core.state import caps
from allot_core.state.preemption_reasons import Candidates, PreemptionRule
from allot_core.state.queue import is_debug_job


def reclaim(this: Pass, job: Job, idle: list[Node] | None = None) -> bool:
    """Stops jobs that this one outranks or, if it is a debug job and that is not enough, small unprotected ones."""
    site, cluster, now = this.site, this.cluster, this.now
    if job in this.moving_in:
        return False
    if len(job.open_clusters) > 1 and not job.free and is_cheaper_elsewhere(this, job):
        return False
    # Asked for every promise in every pass, and nearly always in vain, so the cheap bound goes first.
    at_most = cluster.unclaimed + cluster.free.gpus + cluster.all_preemptible
    if nodes_with(cluster, job.shape, at_most) and preempt(this, job, stoppable(cluster, job, now)):
        return True
    candidates = in_debug_lane(site, cluster, job, now) if is_debug_job(job, site.policy) else None
    return candidates is not None and preempt(this, job, candidates)


def preempt(this: Pass, job: Job, candidates: Candidates) -> bool:
    """Stops some of the candidates if that, with what is already coming free, lets the job fit."""
    site, cluster, now = this.site, this.cluster, this.now
    plan = cheapest_preemption(site, cluster, job, candidates, now)
    if plan is None or (job.promise and plan.ready_at > job.promise.start_by):
        return False
    for victim, reason in plan.victims.items():
        site.preempt(victim, job, why_stopped(site, victim, job, reason), now)
    start_by, lane = max(plan.ready_at, caps.caps_allow_start_at(site, job, now) or now), Lane.ORDINARY
    if job.promise:
        start_by, lane = min(start_by, job.promise.start_by), job.promise.lane
    if any(reason.rule is PreemptionRule.DEBUG for reason in plan.victims.values()):
        lane = Lane.DEBUG
    nodes = tuple(node.name for node in plan.nodes)
    site.promise(Promise(job, cluster.name, nodes, start_by, now, why_firm(job, plan.victims), firm=True, lane=lane))
    return True
