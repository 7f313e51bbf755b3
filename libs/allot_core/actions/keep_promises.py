"""The action that serves promised jobs: it starts them, brings their starts forward, or clears their nodes."""

import math
from dataclasses import replace

from allot_core.actions.allocate import allocate
from allot_core.actions.context import Pass
from allot_core.actions.other_clusters import idle_elsewhere
from allot_core.actions.reclaim import reclaim
from allot_core.actions.reserve import promise_for
from allot_core.explain.decisions import why_firm, why_stopped
from allot_core.model.jobs import Promise
from allot_core.placement.idle import place
from allot_core.preemption import promises
from allot_core.state.preemption_reasons import PreemptionReason, PreemptionRule
from allot_core.state.site import Site


def keep_promises(this: Pass) -> bool:
    """Serves every promise of the cluster, in the order in which they fall due."""
    plan, settled = this.site.plan, this.settled
    if not this.cluster.promises:
        this.cluster.opened = 0
        return False
    at_first = before = plan.decisions
    for promise in list(this.cluster.promises):
        if promise not in settled:
            _serve(this, promise)
            if before == (before := plan.decisions):
                settled.add(promise)
            else:
                settled.clear()
    this.cluster.opened = 0
    return before != at_first


def _serve(this: Pass, promise: Promise) -> None:
    site, cluster, job, now = this.site, this.cluster, promise.job, this.now
    if cluster.first_closing is not None and (closing := promises.node_closing_too_soon(site, promise, now)):
        site.withdraw(promise, f"node {closing.name} has maintenance before its protection would end")
        return
    nodes = None
    if cluster.idle_gpus >= job.size:
        nodes = promises.promised_placement(site, promise, now)
        if not nodes or job.replica_range:
            nodes = max(nodes or [], place(site, cluster, job, now) or [], key=len)
    if not nodes and len(job.open_clusters) > 1:
        nodes = idle_elsewhere(this, job)
    if nodes and allocate(this, job, nodes):
        return
    if not promise.firm and not reclaim(this, job) and (plan := promises.plan_earlier(site, cluster, promise, now)):
        moved = promise_for(this, job, plan, promise.lane)
        if moved.start_by < promise.start_by:
            site.promise(moved)
    assert job.promise
    _clear_nodes(site, job.promise, now)


def _clear_nodes(site: Site, promise: Promise, now: int) -> None:
    """Stops the attempts that must go now, and makes the promise firm once nobody is left in its way."""
    is_early = not promise.firm and now < promise.start_by
    if is_early and now < min(promises.stop_times(site, promise, now), default=math.inf):
        return
    victims, are_the_last = promises.victims_due(site, promise, now)
    job, reason = promise.job, PreemptionReason(PreemptionRule.PROMISE, promise.start_by)
    for victim in victims:
        site.preempt(victim, job, why_stopped(site, victim, job, reason), now)
    if not promise.firm and are_the_last and promises.is_covered(site, promise):
        site.promise(replace(promise, firm=True, reason=why_firm(job, victims)))
