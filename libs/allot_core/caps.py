"""Limits on the GPUs that a budget holds at once, over all clusters."""

from collections.abc import Iterator

from allot_core.cluster import Cluster
from allot_core.jobs import Attempt, Cause, Job, Promise, Stop
from allot_core.ranking import is_starving
from allot_core.site import Site
from allot_core.usage import Lane
from allot_core.wording import count


def exceeded_alone(site: Site, job: Job) -> tuple[str, int] | None:
    """A cap that is smaller than the job."""
    cap = None if job.budget is None else site.tree.tightest_cap[job.budget]
    return cap if cap and job.size > cap[1] else None


def excess_over_caps(site: Site, job: Job) -> dict[str, int]:
    """By how many GPUs each cap would be passed, were the job added to what runs or is promised."""
    if job.budget is None or job.promise:
        return {}
    return {
        budget: excess
        for budget, cap in site.tree.caps[job.budget]
        if (excess := site.claimed[budget] + job.size - cap) > 0
    }


def most_replicas(site: Site, job: Job) -> int:
    """That an elastic gang may start with. It grows in no lane but the ordinary one."""
    assert job.replica_range
    most, gpus = job.replica_range[1], job.shape.gpus
    if job.promise and job.promise.lane is not Lane.ORDINARY:
        return job.shape.replicas
    for budget, cap in site.tree.caps[job.budget] if job.budget and gpus else ():
        others = sum(promise.job.size for promise in _promises_under(site, budget) if promise.job is not job)
        most = min(most, (cap - site.occupied[budget] - others) // gpus)
    return max(most, job.shape.replicas)


def caps_allow_start_at(site: Site, job: Job, now: int) -> int | None:
    """None if they allow it now; else when the attempts that are stopping under them will be gone."""
    blocking = [
        budget
        for budget, cap in ([] if job.budget is None else site.tree.caps[job.budget])
        if site.occupied[budget] + _promised_ahead(site, budget, job) + job.size > cap
    ]
    if not blocking:
        return None
    stopping = (attempt for cluster in site.clusters.values() for attempt in cluster.stopping)
    releases = [a.release_at(now) for a in stopping if any(_is_under(site, a.job, cap) for cap in blocking)]
    return max([now, *releases])


def cap_saved_for_another(site: Site, cluster: Cluster, job: Job, now: int) -> tuple[str, int] | None:
    """A cap whose room is kept for an older, starving job, which smaller ones would else take for ever."""
    for budget, cap in [] if job.budget is None else site.tree.caps[job.budget]:
        starving = [
            head
            for leaf, lines in cluster.lines.items()
            if leaf is not None and budget in site.tree.lineage[leaf]
            for line in lines.values()
            if (head := line.jobs[0]).age < job.age
            and head.size > job.size
            and is_starving(cluster, head, site.policy.starvation, now)
            and not exceeded_alone(site, head)
            and cluster.could_hold_in_service(head.shape)
        ]
        if starving and site.claimed[budget] + job.size + max(head.size for head in starving) > cap:
            return budget, cap
    return None


def enforce_caps(site: Site, now: int) -> None:
    """After a cap is lowered: withdraw promises, then stop attempts as their protections end, until it holds."""
    for budget, cap in site.tree.capped:
        if site.claimed[budget] <= cap:
            continue
        reason = f"{site.tree.path(budget)} is now capped at {count(cap, 'GPU')}"
        for promise in sorted(_promises_under(site, budget), key=lambda promise: promise.order, reverse=True):
            if site.claimed[budget] > cap:
                site.withdraw(promise, reason)
        while (excess := site.claimed[budget] - cap) > 0 and (attempt := _best_to_shed(site, budget, excess)):
            site.stop(attempt, Stop(Cause.PREEMPTED, now, f"{reason}, and held {site.claimed[budget]}."))


def _best_to_shed(site: Site, budget: str, excess: int) -> Attempt | None:
    """The largest that does not overshoot, or else the smallest."""
    unprotected = (
        attempt
        for cluster in site.clusters.values()
        for attempt, is_exposed in cluster.running.items()
        if is_exposed and attempt.job.size and _is_under(site, attempt.job, budget)
    )
    return min(
        unprotected,
        key=lambda a: (a.job.size > excess, abs(a.job.size - excess), not a.job.resumable, -a.job.serial),
        default=None,
    )


def _promised_ahead(site: Site, budget: str, job: Job) -> int:
    return sum(
        promise.job.size
        for promise in _promises_under(site, budget)
        if job.promise is None or promise.order < job.promise.order
    )


def _promises_under(site: Site, budget: str) -> Iterator[Promise]:
    for cluster in site.clusters.values():
        yield from (promise for promise in cluster.promises if _is_under(site, promise.job, budget))


def _is_under(site: Site, job: Job, budget: str) -> bool:
    return job.budget is not None and budget in site.tree.lineage[job.budget]
