"""Plans promises, which are start times for which GPUs are held, and works out what it takes to keep them."""

from allot_core.base.resources import NOTHING, total
from allot_core.base.usage import Lane
from allot_core.model.jobs import Attempt, Job, Promise
from allot_core.model.nodes import Node
from allot_core.placement.free_capacity import free_after_promise, free_now, is_served_before
from allot_core.placement.prefilter import nodes_later
from allot_core.preemption.candidates import eviction_order, reservable
from allot_core.preemption.victims import PreemptionPlan, cost_of, earliest_preemption, freed_on, minimal_victims
from allot_core.state.cluster import Cluster
from allot_core.state.preemption_reasons import PromiseScope
from allot_core.state.ranking import is_starving, ranks_ahead
from allot_core.state.site import Site


def plan_promise(site: Site, cluster: Cluster, job: Job, now: int) -> tuple[PreemptionPlan, Lane] | None:
    """Finds the GPUs that can be promised to a job soonest, and the lane in which it would get them."""
    if not _has_place_for_promise(site, cluster, job):
        return None
    plan = _plan_within(PromiseScope.BY_RANK, site, cluster, job, now)
    if not plan and job.is_untried_gang:
        plan = _plan_within(PromiseScope.FIRST_RUN, site, cluster, job, now)
    if plan:
        return plan, Lane.ORDINARY
    if is_starving(cluster, job, site.policy.starvation, now):
        plan = _plan_within(PromiseScope.STARVED, site, cluster, job, now)
    return (plan, Lane.STARVED) if plan else None


def _plan_within(scope: PromiseScope, site: Site, cluster: Cluster, job: Job, now: int) -> PreemptionPlan | None:
    if (candidates := reservable(site, cluster, job, scope, now)) is None:
        return None
    nodes = nodes_later(cluster, job, candidates.gpus)
    return earliest_preemption(site, cluster, job, candidates, cluster.layout.nodes(nodes), now) if nodes else None


def plan_earlier(site: Site, cluster: Cluster, promise: Promise, now: int) -> PreemptionPlan | None:
    """Finds the soonest start on the promised nodes and on those that have just opened up, if it could be earlier."""
    job, own = promise.job, _nodes(site, promise)
    others = cluster.opened and cluster.opened & cluster.allowed(job.shape)
    if others and any(_makes_way_for(attempt, job) for node in own for attempt in node.attempts):
        others = 0  # Else those would have been stopped for nothing.
    if not others and _is_held_back(site, promise, now):
        return None
    scope = PromiseScope.STARVED if promise.lane is Lane.STARVED else PromiseScope.BY_RANK
    if (candidates := reservable(site, cluster, job, scope, now)) is None:
        return None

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
        return None
    return earliest_preemption(site, cluster, job, candidates, [*own, *elsewhere], now)


def _is_held_back(site: Site, promise: Promise, now: int) -> bool:
    """Says whether protections rule out an earlier start on the promised nodes, whatever the standings."""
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
    """Returns the promised nodes if they have room now. Promises that fall due later cannot hold it back."""
    cluster = site.clusters[promise.cluster]
    if cluster.layout.at_least(0, cluster.idle - promise.gpu_map) != cluster.layout.every_node:
        return None
    for node in _nodes(site, promise):
        ahead = [other for other in node.promises if other.firm or other.order < promise.order]
        if not free_now(site, node, promise.job, now, ahead).covers(node.promises[promise]):
            return None
    return [site.nodes[name] for name in promise.nodes]


def node_closing_too_soon(site: Site, promise: Promise, now: int) -> Node | None:
    """Returns a promised node whose maintenance would begin before the job could be gone from it."""
    gone_by = max(now, promise.start_by) + site.hold_time(promise.job)
    return next((node for node in _nodes(site, promise) if not node.is_open_until(gone_by)), None)


def victims_due(site: Site, promise: Promise, now: int) -> tuple[list[Attempt], bool]:
    """Returns the attempts to stop now for a promise, and whether no others will have to follow.

    Each is stopped as late as its grace allows, however the standings have moved since the promise was made.
    """
    victims = _victims(site, promise, _nodes(site, promise), now)
    due = [a for a in victims or [] if not a.is_protected(now) and now + a.job.grace >= promise.start_by]
    return due, due == victims


def stop_times(site: Site, promise: Promise, now: int) -> list[int]:
    """Returns the last moment at which each attempt on the promised nodes could be stopped in time."""
    if now < (earliest := promise.start_by - site.clusters[promise.cluster].longest_grace):
        return [earliest]
    attempts = (attempt for node in _nodes(site, promise) for attempt in node.attempts if not attempt.stop)
    return [promise.start_by - attempt.job.grace for attempt in attempts]


def counts_on(site: Site, promise: Promise, attempt: Attempt, now: int) -> bool:
    """Says whether the attempt must be gone when the promise falls due, even if another could go in its place."""
    nodes = _nodes(site, promise)
    is_counted_as_staying = promise.firm or attempt.release_at(now) > promise.start_by
    for node in nodes:
        if (takes := node.attempts.get(attempt, NOTHING)) != NOTHING:
            left = free_after_promise(site, node, promise, None, now)
            if not left.covers(NOTHING if is_counted_as_staying else takes):
                return True
    return attempt in (_victims(site, promise, nodes, now) or ())


def is_covered(site: Site, promise: Promise) -> bool:
    """Says whether what is idle or coming free is enough for this promise and for those that are served before it."""
    return all(
        node.unwanted.covers(
            total(need for other, need in node.promises.items() if other.firm or other.order <= promise.order)
        )
        for node in _nodes(site, promise)
    )


def _victims(site: Site, promise: Promise, nodes: list[Node], now: int) -> list[Attempt] | None:
    """Returns the fewest attempts that must still be stopped to keep a promise, or None if no set is enough."""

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
        lateness = max(attempt.release_at(now), promise.start_by)
        order = eviction_order(cluster, attempt.job, promise.job)
        return lateness, not attempt.stop, order, cost_of(attempt, site.policy), -attempt.job.serial

    cluster = site.clusters[promise.cluster]
    others = {attempt for node, _, _ in lacking for attempt in node.attempts if not is_coming_free(attempt)}
    victims = minimal_victims(sorted(others, key=preference), enough, lambda _: True)
    return victims and [victim for victim in victims if not victim.stop]


def places_for_promises(site: Site, cluster: Cluster, leaf: str | None) -> tuple[bool, bool]:
    """Says whether the limits let a leaf have another promise: first for any job, and then for a gang.

    A gang needs a promise most, so only other gangs count against its limit.
    """
    reserved, per_leaf = cluster.reserved, site.policy.promises_per_leaf
    if len(reserved.jobs) >= site.policy.max_promises:
        return False, False
    return reserved.in_leaf.get(leaf, 0) < per_leaf, reserved.gangs_in_leaf.get(leaf, 0) < per_leaf


def _has_place_for_promise(site: Site, cluster: Cluster, job: Job) -> bool:
    """Says whether the job may be given a promise. The first job of the whole queue may pass the limits."""
    if places_for_promises(site, cluster, job.budget)[job.is_gang]:
        return True
    reserved = cluster.reserved
    in_leaf = (reserved.gangs_in_leaf if job.is_gang else reserved.in_leaf).get(job.budget, 0)
    return in_leaf <= site.policy.promises_per_leaf and all(ranks_ahead(cluster, job, other) for other in reserved.jobs)


def _nodes(site: Site, promise: Promise) -> list[Node]:
    return [site.nodes[name] for name in dict.fromkeys(promise.nodes)]
