"""The action that promises a waiting job a start time, and holds GPUs for it as their protections end."""

from allot_core.actions.context import Pass
from allot_core.base.usage import Lane
from allot_core.explain.decisions import why_reserved
from allot_core.model.jobs import Job, Promise
from allot_core.preemption import promises
from allot_core.preemption.victims import PreemptionPlan
from allot_core.state import caps


def reserve(this: Pass, job: Job) -> bool:
    """Promises the job the GPUs that can be had soonest."""
    if found := promises.plan_promise(this.site, this.cluster, job, this.now):
        this.site.promise(promise_for(this, job, *found))
    return found is not None


def promise_for(this: Pass, job: Job, plan: PreemptionPlan, lane: Lane) -> Promise:
    """Builds the promise that a plan allows. It is not in force until the site is given it."""
    cluster, now = this.cluster, this.now
    start_by = max(plan.ready_at, caps.caps_allow_start_at(this.site, job, now) or now)
    nodes = tuple(node.name for node in plan.nodes)
    return Promise(job, cluster.name, nodes, start_by, now, why_reserved(cluster, job, plan, now), lane=lane)
