"""Finds what a waiting job could ask for instead, so as to start at once. It changes nothing in the site."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from allot_core.admission.request_text import describe_request
from allot_core.admission.residency import permitted, rules_for
from allot_core.base.formatting import count, duration
from allot_core.base.policy import MINUTE
from allot_core.explain.waiting import blocker
from allot_core.model.job_states import JobState
from allot_core.model.jobs import Job
from allot_core.placement.idle import place
from allot_core.preemption import candidates
from allot_core.preemption.victims import cheapest_preemption
from allot_core.state import caps
from allot_core.state.cluster import Cluster
from allot_core.state.queue import is_debug_job
from allot_core.state.site import Site


class Alternative(NamedTuple):
    """A changed copy of a waiting job that would start at once."""

    change: str
    """The change in words, which complete the sentence "It would start ..."."""
    job: Job
    stops: int
    """The number of attempts that it would have to stop first."""


def find_alternatives(site: Site, job: Job, now: int) -> list[Alternative]:
    """Returns the smallest change of each kind that lets the job start now. Each is judged as a new job."""
    alternatives = []
    for kind in (_elsewhere, _on_any_node, _sharing, _shorter, _smaller, _for_debugging, _ahead_of_teammates, _free):
        for change, differences in kind(site, job):
            other = _as_new(job, differences)
            names = differences.get("clusters", job.open_clusters)
            stops = (_stops_needed(site, site.clusters[name], other, now) for name in names if name in site.clusters)
            if possible := [each for each in stops if each is not None]:
                alternatives.append(Alternative(change, other, min(possible)))
                break
    return alternatives


def idle_clusters(site: Site, job: Job, now: int) -> list[str]:
    """Lists the clusters that the job does not name, in which a copy would start at once on idle GPUs."""
    found: list[str] = []
    for _, differences in _elsewhere(site, job):
        other = _as_new(job, differences)
        if _fits_on_idle_gpus(site, site.clusters[other.clusters[0]], other, now):
            found += other.clusters
    return found


def _as_new(job: Job, differences: dict[str, Any]) -> Job:
    return replace(
        job, id="", state=JobState.QUEUED, attempts=0, truce_until=0, promise=None, replica_range=None, **differences
    )


_Changes = Iterator[tuple[str, dict[str, Any]]]


def _elsewhere(site: Site, job: Job) -> _Changes:
    others = (name for name in site.clusters if name not in job.clusters)
    rules = rules_for(site.geography, site.tree, job.budget, job.wishes)
    return ((f"on {name}", {"clusters": (name,)}) for name in permitted(site.geography, rules, others))


def _on_any_node(site: Site, job: Job) -> _Changes:
    if job.shape.filters:
        yield "on a node that it has ruled out", {"shape": job.shape._replace(filters=())}


def _sharing(site: Site, job: Job) -> _Changes:
    if job.shape.exclusive:
        yield "on nodes that it shares with other jobs", {"shape": job.shape._replace(exclusive=False)}
    if job.shape.one_per_node:
        yield "with several replicas on a node", {"shape": job.shape._replace(one_per_node=False, exclusive=False)}


def _shorter(site: Site, job: Job) -> _Changes:
    for minutes in (240, 120, 60, 30, 15, 5):
        if (min_runtime := minutes * MINUTE) < job.min_runtime:
            yield f"with a min_runtime of {duration(min_runtime)}", {"min_runtime": min_runtime}


def _smaller(site: Site, job: Job) -> _Changes:
    shape = job.shape
    while shape.gpus > 1 or shape.replicas > 1:
        is_gang = shape.replicas > 1
        shape = shape._replace(replicas=shape.replicas // 2) if is_gang else shape._replace(gpus=shape.gpus // 2)
        yield f"with {describe_request(shape)}", {"shape": shape}


def _for_debugging(site: Site, job: Job) -> _Changes:
    gpus, length = site.policy.debug_gpus, site.policy.debug_min_runtime
    if job.size > gpus and job.min_runtime > length > 0:
        change = f"as a debug job, with {count(gpus, 'GPU')} and a min_runtime of {duration(length)}"
        yield change, {"shape": job.shape._replace(gpus=gpus, replicas=1), "min_runtime": length}


def _ahead_of_teammates(site: Site, job: Job) -> _Changes:
    held = (cluster.holdings[job.budget].by_holder for cluster in site.clusters.values())
    top = max((priority for holders in held for _, priority in holders), default=job.priority - 1)
    if not job.free and top >= job.priority:
        yield f"with priority {top + 1}, at the expense of its own budget's jobs", {"priority": top + 1}


def _free(site: Site, job: Job) -> _Changes:
    if not job.free:
        grace = min(job.grace, site.policy.max_free_grace)
        yield "as a free job, which nothing protects", {"budget": None, "min_runtime": 0, "grace": grace}


def _fits_on_idle_gpus(site: Site, cluster: Cluster, job: Job, now: int) -> bool:
    is_barred = blocker(site, cluster, job, now) or caps.excess_over_caps(site, job)
    return not is_barred and place(site, cluster, job, now) is not None


def _stops_needed(site: Site, cluster: Cluster, job: Job, now: int) -> int | None:
    if blocker(site, cluster, job, now):
        return None
    if _fits_on_idle_gpus(site, cluster, job, now):
        return 0
    in_lane = candidates.in_debug_lane(site, cluster, job, now) if is_debug_job(job, site.policy) else None
    plan = cheapest_preemption(site, cluster, job, in_lane or candidates.stoppable(cluster, job, now), now)
    return len(plan.victims) if plan else None
