"""Making, moving and keeping promises."""

import math
from dataclasses import replace

from allot_core.actions.reclaim import displace, why_firm
from allot_core.base.formatting import moment
from allot_core.base.resources import NOTHING, total
from allot_core.base.usage import Lane
from allot_core.explain.sentences import devices
from allot_core.model.jobs import Attempt, Job, Promise
from allot_core.model.nodes import Node
from allot_core.placement.free_capacity import free_after_promise, free_now, is_served_before
from allot_core.placement.prefilter import nodes_later
from allot_core.preemption.candidates import eviction_order, reservable
from allot_core.preemption.victims import PreemptionPlan, cost_of, earliest_preemption, freed_on, minimal_victims
from allot_core.state.caps import caps_allow_start_at
from allot_core.state.cluster import Cluster
from allot_core.state.preemption_reasons import PreemptionReason, PreemptionRule, PromiseScope
from allot_core.state.ranking import is_starving, ranks_ahead
from allot_core.state.site import Site


def reserve(site: Site, cluster: Cluster, job: Job, now: int) -> bool:
    """Promise the first job or the first gang of a leaf the GPUs that can be had soonest."""
    if not _has_place_for_promise(site, cluster, job):
        return False
    return (
        _reserve_by(PromiseScope.BY_RANK, site, cluster, job, now)
        or (job.is_untried_gang and _reserve_by(PromiseScope.FIRST_RUN, site, cluster, job, now))
        or (
            is_starving(cluster, job, site.policy.starvation, now)
            and _reserve_by(PromiseScope.STARVED, site, cluster, job, now)
        )
    )


def _reserve_by(scope: PromiseScope, site: Site, cluster: Cluster, job: Job, now: int) -> bool:
    if (candidates := reservable(site, cluster, job, scope, now)) is None:
        return False
    nodes = nodes_later(cluster, job, candidates.gpus)
    if nodes and (plan := earliest_preemption(site, job, candidates, cluster.layout.nodes(nodes), now)):
        lane = Lane.STARVED if scope is PromiseScope.STARVED else Lane.ORDINARY
        site.promise(_promise_for(site, cluster, job, plan, lane, now))
        return True
    return False


def move_earlier(site: Site, cluster: Cluster, promise: Promise, now: int) -> None:
    """To the soonest start on its own nodes and on those that have just opened up."""
    job, own = promise.job, _nodes(site, promise)
    others = cluster.opened & cluster.in_service & cluster.layout.passing(job.shape.filters)
    if others and any(_makes_way_for(attempt, job) for node in own for attempt in node.attempts):
        others = 0  # Else those would have been stopped for nothing.
    if not others and _is_held_back(site, promise, now):
        return
    scope = PromiseScope.STARVED if promise.lane is Lane.STARVED else PromiseScope.BY_RANK
    if (candidates := reservable(site, cluster, job, scope, now)) is None:
        return

    def can_go_sooner(attempt: Attempt) -> bool:
        reason = candidates.reason_for(attempt)
        return reason is not None and reason.release_of(attempt, now) < promise.start_by

    def is_free_sooner(node: Node) -> bool:
        wanted = total(node.promises.values())
        if promise not in node.promises:
            wanted = wanted.plus(job.shape.need(node.hardware))
        return node.unwanted.plus(freed_on(node, filter(can_go_sooner, node.attempts))).covers(wanted)

    opened = cluster.layout.nodes(others & nodes_later(cluster, job, candidates.gpus)) if others else []
    elsewhere = [node for node in opened if promise not in node.promises and is_free_sooner(node)]
    if not elsewhere and not all(map(is_free_sooner, own)):
        return
    if plan := earliest_preemption(site, job, candidates, [*own, *elsewhere], now):
        moved = _promise_for(site, cluster, job, plan, promise.lane, now)
        if moved.start_by < promise.start_by:
            site.promise(moved)


def _is_held_back(site: Site, promise: Promise, now: int) -> bool:
    """Whether protections rule out an earlier start on its own nodes, whatever the standings."""
    if promise.held_back_by and site.nodes[promise.held_back_by[0]].revision == promise.held_back_by[1]:
        return True
    for node in _nodes(site, promise):
        sooner = [attempt for attempt in node.attempts if attempt.release_at(now) < promise.start_by]
        if not node.idle.plus(freed_on(node, sooner)).covers(node.promises[promise]):
            promise.held_back_by = (node.name, node.revision)
            return True
    return False


def _makes_way_for(attempt: Attempt, job: Job) -> bool:
    return bool(attempt.stop and attempt.stop.displacer and attempt.stop.displacer.job_id == job.id)


def promised_placement(site: Site, promise: Promise, now: int) -> list[Node] | None:
    """The promised nodes, if their room is there. Promises that fall due later cannot hold it back."""
    cluster = site.clusters[promise.cluster]
    if cluster.layout.at_least(0, cluster.idle - promise.gpu_map) != cluster.layout.every_node:
        return None
    for node in _nodes(site, promise):
        ahead = [other for other in node.promises if other.firm or other.order < promise.order]
        if not free_now(site, node, promise.job, now, ahead).covers(node.promises[promise]):
            return None
    return [site.nodes[name] for name in promise.nodes]


def withdraw_for_maintenance(site: Site, promise: Promise, now: int) -> bool:
    """If the job could no longer be gone before a window opens."""
    gone_by = max(now, promise.start_by) + site.hold_time(promise.job)
    closing = next((node for node in _nodes(site, promise) if not node.is_open_until(gone_by)), None)
    if closing:
        site.withdraw(promise, f"node {closing.name} has maintenance before its protection would end")
    return closing is not None


def keep(site: Site, promise: Promise, now: int) -> None:
    """Stop whoever is in the way, each as late as its grace allows and however standings have moved."""
    if not promise.firm and now < promise.start_by and now < min(stop_times(site, promise, now), default=math.inf):
        return
    stopped = clear_the_way(site, promise, PreemptionRule.PROMISE, now)
    if not promise.firm and stopped is not None and not _in_the_way(promise, _nodes(site, promise)):
        site.promise(replace(promise, firm=True, reason=why_firm(promise.job, stopped)))


def clear_the_way(site: Site, promise: Promise, rule: PreemptionRule, now: int) -> list[Attempt] | None:
    """Returns those that it has stopped, unless more will have to be."""
    victims = _victims(site, promise, _nodes(site, promise), now)
    due = [a for a in victims or [] if not a.is_protected(now) and now + a.job.grace >= promise.start_by]
    for victim in due:
        displace(site, victim, promise.job, PreemptionReason(rule, promise.start_by), now)
    return due if due == victims else None


def stop_times(site: Site, promise: Promise, now: int) -> list[int]:
    """The last moment at which each attempt on the promised nodes could be stopped in time."""
    if now < (earliest := promise.start_by - site.clusters[promise.cluster].longest_grace):
        return [earliest]
    attempts = (attempt for node in _nodes(site, promise) for attempt in node.attempts if not attempt.stop)
    return [promise.start_by - attempt.job.grace for attempt in attempts]


def counts_on(site: Site, promise: Promise, attempt: Attempt, now: int) -> bool:
    """Whether the attempt must be gone when the promise falls due. Another's going in its place does not count."""
    nodes = _nodes(site, promise)
    is_counted_as_staying = promise.firm or attempt.release_at(now) > promise.start_by
    for node in nodes:
        if (takes := node.attempts.get(attempt, NOTHING)) != NOTHING:
            left = free_after_promise(site, node, promise, None, now)
            if not left.covers(NOTHING if is_counted_as_staying else takes):
                return True
    return attempt in (_victims(site, promise, nodes, now) or ())


def _in_the_way(promise: Promise, nodes: list[Node]) -> bool:
    """Whether what is idle or coming free falls short of this promise and those served before it."""
    return not all(
        node.unwanted.covers(
            total(need for other, need in node.promises.items() if other.firm or other.order <= promise.order)
        )
        for node in nodes
    )


def _victims(site: Site, promise: Promise, nodes: list[Node], now: int) -> list[Attempt] | None:
    def is_coming_free(attempt: Attempt) -> bool:
        if attempt.stop is None:
            return False
        return (
            _makes_way_for(attempt, promise.job)
            or promise.firm
            or attempt.release_at(now) <= max(promise.start_by, now)
        )

    lacking = []
    for node in nodes:
        free = node.idle.plus(freed_on(node, filter(is_coming_free, node.attempts)))
        want = total(need for other, need in node.promises.items() if is_served_before(site, other, promise))
        if not free.covers(want):
            lacking.append((node, free, want))

    def enough(taken: list[Attempt]) -> bool:
        chosen = set(taken)
        return all(
            free.plus(freed_on(node, chosen.intersection(node.attempts))).covers(want) for node, free, want in lacking
        )

    def preference(attempt: Attempt) -> tuple[int, bool, int, tuple[int, int], int]:
        lateness, scope = (
            max(attempt.release_at(now), promise.start_by),
            eviction_order(cluster, attempt.job, promise.job),
        )
        return lateness, not attempt.stop, scope, cost_of(attempt, site.policy), -attempt.job.serial

    cluster = site.clusters[promise.cluster]
    others = {attempt for node, _, _ in lacking for attempt in node.attempts if not is_coming_free(attempt)}
    victims = minimal_victims(sorted(others, key=preference), enough, lambda _: True)
    return victims and [victim for victim in victims if not victim.stop]


def places_for_promises(site: Site, cluster: Cluster, leaf: str | None) -> tuple[bool, bool]:
    """Whether the limits leave a leaf one for a job, and one for a gang, which needs it most and counts only gangs."""
    reserved, per_leaf = cluster.reserved, site.policy.promises_per_leaf
    if len(reserved.jobs) >= site.policy.max_promises:
        return False, False
    return reserved.in_leaf.get(leaf, 0) < per_leaf, reserved.gangs_in_leaf.get(leaf, 0) < per_leaf


def _has_place_for_promise(site: Site, cluster: Cluster, job: Job) -> bool:
    """The first job of the whole queue may pass the limits."""
    if places_for_promises(site, cluster, job.budget)[job.is_gang]:
        return True
    reserved = cluster.reserved
    in_leaf = (reserved.gangs_in_leaf if job.is_gang else reserved.in_leaf).get(job.budget, 0)
    return in_leaf <= site.policy.promises_per_leaf and all(ranks_ahead(cluster, job, other) for other in reserved.jobs)


def _promise_for(site: Site, cluster: Cluster, job: Job, plan: PreemptionPlan, lane: Lane, now: int) -> Promise:
    protected = [victim for victim in plan.victims if victim.is_protected(now)]
    reason = f"It needs {devices(job.shape)} on {cluster.name}"
    if protected:
        gpus = sum(freed_on(node, protected).gpus for node in set(plan.nodes))
        ends = {victim.protected_until for victim in protected}
        others = "the instances" if job.shape.mig else "the CPUs or memory"
        what = f"{min(gpus, job.size)} of them" if gpus and job.size else f"{others} that it needs"
        reason += f", and {what} are protected{', the last' * (len(ends) > 1)} until {moment(max(ends))}"
    start_by = max(plan.ready_at, caps_allow_start_at(site, job, now) or now)
    nodes = tuple(node.name for node in plan.nodes)
    return Promise(job, cluster.name, nodes, start_by, now, f"{reason}.", lane=lane)


def _nodes(site: Site, promise: Promise) -> list[Node]:
    return [site.nodes[name] for name in dict.fromkeys(promise.nodes)]
