"""Enforces caps, which limit the GPUs that a budget holds at once in all clusters. Booked GPUs count, used or not."""

from collections.abc import Iterator

from allot_core.base.formatting import count
from allot_core.base.resources import MILLI
from allot_core.base.usage import Lane
from allot_core.model.endings import Cause, Stop
from allot_core.model.jobs import Attempt, Job, Promise
from allot_core.state.cluster import Cluster
from allot_core.state.ranking import is_starving
from allot_core.state.site import Site


def milligpus_of(site: Site, job: Job) -> int:
    """Returns the most milli-GPUs that the job would hold in any of its clusters."""
    if job.size and not job.shape.exclusive:
        return job.size * MILLI
    clusters = filter(None, map(site.clusters.get, job.clusters))
    return max((cluster.milligpus_of(job.shape) for cluster in clusters), default=job.size * MILLI)


def exceeded_alone(site: Site, job: Job) -> tuple[str, int] | None:
    """Returns the budget and the cap, if a cap is smaller than the job itself."""
    cap = None if job.budget is None else site.tree.tightest_cap[job.budget]
    return cap if cap and milligpus_of(site, job) > cap[1] * MILLI else None


def excess_over_caps(site: Site, job: Job) -> dict[str, int]:
    """Returns by how many milli-GPUs each cap would be passed if the job joined what runs or is promised."""
    if job.budget is None or job.promise:
        return {}
    return {
        budget: excess
        for budget, cap in site.tree.caps[job.budget]
        if (excess := site.claimed[budget] + milligpus_of(site, job) - cap * MILLI) > 0
    }


def most_replicas(site: Site, job: Job) -> int:
    """Returns the most replicas that an elastic gang may start with. It grows only in the ordinary lane."""
    assert job.replica_range
    most, each = job.replica_range[1], milligpus_of(site, job) // job.shape.replicas
    if job.promise and job.promise.lane is not Lane.ORDINARY:
        return job.shape.replicas
    for budget, cap in site.tree.caps[job.budget] if job.budget and each else ():
        others = sum(promise.milligpus for promise in _promises_under(site, budget) if promise.job is not job)
        most = min(most, (cap * MILLI - site.occupied[budget] - others) // each)
    return max(most, job.shape.replicas)


def caps_allow_start_at(site: Site, job: Job, now: int) -> int | None:
    """Returns None if the caps let the job start now, or else when the attempts stopping under them are gone."""
    blocking = [
        budget
        for budget, cap in ([] if job.budget is None else site.tree.caps[job.budget])
        if site.occupied[budget] + _promised_ahead(site, budget, job) + milligpus_of(site, job) > cap * MILLI
    ]
    if not blocking:
        return None
    stopping = (attempt for cluster in site.clusters.values() for attempt in cluster.stopping)
    releases = [a.release_at(now) for a in stopping if any(_is_under(site, a.job, cap) for cap in blocking)]
    return max([now, *releases])


def is_over_a_cap(site: Site, leaf: str) -> bool:
    """Says whether a cap is exceeded, as it is from a booking's start until the attempts that it replaces are gone."""
    return any(site.occupied[budget] > cap * MILLI for budget, cap in site.tree.caps[leaf])


def cap_saved_for_another(site: Site, cluster: Cluster, job: Job, now: int) -> tuple[str, int] | None:
    """Returns a cap whose room is kept for an older, starving job. Smaller jobs would else take it for ever."""
    for budget, cap in [] if job.budget is None else site.tree.caps[job.budget]:
        size = milligpus_of(site, job)
        starving = [
            larger
            for leaf, lines in cluster.lines.items()
            if leaf is not None and budget in site.tree.lineage[leaf]
            for line in lines.values()
            if (head := line.jobs[0]).age < job.age
            and size < (larger := milligpus_of(site, head)) <= cap * MILLI - site.booked[budget]
            and is_starving(cluster, head, site.policy.starvation, now)
            and not exceeded_alone(site, head)
            and cluster.could_hold_in_service(head.shape)
        ]
        if starving and site.claimed[budget] + size + max(starving) > cap * MILLI:
            return budget, cap
    return None


def enforce_caps(site: Site, now: int) -> None:
    """Brings each budget back under its cap, after that was lowered or a booking began.

    It withdraws promises first, and then stops attempts as their protections end.
    """
    for budget, cap in site.tree.capped:
        if site.claimed[budget] <= (limit := cap * MILLI):
            continue
        reason = f"{site.tree.path(budget)} is now capped at {count(cap, 'GPU')}"
        if booked := site.booked[budget] // MILLI:
            reason += f", {booked} of them booked"
        for promise in sorted(_promises_under(site, budget), key=lambda promise: promise.order, reverse=True):
            if site.claimed[budget] > limit:
                site.withdraw(promise, reason)
        while (excess := site.claimed[budget] - limit) > 0 and (attempt := _best_to_shed(site, budget, excess)):
            held = round(site.claimed[budget] / MILLI, 2)
            site.stop(attempt, Stop(Cause.PREEMPTED, now, f"{reason}, and held {held:g}."))


def _best_to_shed(site: Site, budget: str, excess: int) -> Attempt | None:
    """Picks the largest unprotected attempt that does not overshoot the excess, or else the smallest."""
    unprotected = (
        attempt
        for cluster in site.clusters.values()
        for attempt, is_preemptible in cluster.running.items()
        if is_preemptible and attempt.unbooked and _is_under(site, attempt.job, budget)
    )
    return min(
        unprotected,
        key=lambda a: (a.unbooked > excess, abs(a.unbooked - excess), not a.job.resumable, -a.job.serial),
        default=None,
    )


def _promised_ahead(site: Site, budget: str, job: Job) -> int:
    return sum(
        promise.milligpus
        for promise in _promises_under(site, budget)
        if job.promise is None or promise.order < job.promise.order
    )


def _promises_under(site: Site, budget: str) -> Iterator[Promise]:
    for cluster in site.clusters.values():
        yield from (promise for promise in cluster.promises if _is_under(site, promise.job, budget))


def _is_under(site: Site, job: Job, budget: str) -> bool:
    return job.budget is not None and budget in site.tree.lineage[job.budget]
