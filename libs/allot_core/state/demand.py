"""Records each leaf's demand for GPUs as spans of time, and corrects it for events that the scheduler hears of late."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from allot_core.base.policy import SECOND
from allot_core.base.resources import MILLI, Shape
from allot_core.base.usage import Span, set_level
from allot_core.model.jobs import Job
from allot_core.state.cluster import Cluster
from allot_core.state.queue import line_key
from allot_core.state.site import Site, belongs_in_line

LATE = 5 * SECOND
"""An event that is heard with less delay than this changes entitlement and demand only from when it is heard.

Charges are always exact.
"""

Payers = Sequence[tuple[int, str | None]]
"""The leaves that a job was moved away from, in order, each with the time until which it paid."""


class _Demand(NamedTuple):
    cluster: str
    leaf: str
    milligpus: int


def refresh_demand(site: Site, now: int) -> None:
    """Records the demand of every leaf whose jobs or bookings have changed."""
    for leaf in sorted(leaf for leaf in site.stale_demand if leaf is not None):
        for cluster in site.clusters.values():
            rate = cluster.active[leaf] + site.unused_bookings[cluster.name, leaf]
            for (shape, clusters), jobs in cluster.queued[leaf].jobs.items():
                if _home(site, leaf, shape, clusters) is cluster:
                    rate += cluster.milligpus_of(shape) * jobs
            changed = set_level(cluster.demands, Span(cluster.name, leaf, rate, now, None))
            site.plan.changes.demands.update(dict.fromkeys(changed))
    site.stale_demand.clear()


@contextmanager
def backdating_demand(site: Site, job: Job, at: int, now: int, payers: Payers = ()) -> Iterator[None]:
    """Makes what the block changes in a job's demand count from `at`, and not only from `now`."""
    if now - at < LATE:
        yield
        return
    before = _demand_of(site, job)
    yield
    if (after := _demand_of(site, job)) == before:
        return
    for sign, demand in ((-1, before), (1, after)):
        since = at
        for until, leaf in (*payers, (now, demand.leaf)) if demand else ():
            if demand and until > since:
                site.plan.changes.corrections.append(Span(demand.cluster, leaf, sign * demand.milligpus, since, until))
                since = until


def _demand_of(site: Site, job: Job) -> _Demand | None:
    if job.budget is None or job.id not in site.jobs:
        return None
    if held := job.attempt or job.promise:
        return _Demand(held.cluster, job.budget, held.milligpus)
    if belongs_in_line(job) and (home := _home(site, job.budget, job.shape, line_key(job, site.policy).clusters)):
        return _Demand(home.name, job.budget, home.milligpus_of(job.shape))
    return None


def _home(site: Site, leaf: str, shape: Shape, clusters: Sequence[str]) -> Cluster | None:
    """Returns the cluster in which a queued job counts as demand: the first that could hold it within its cap."""
    homes, cap = (site.clusters[name] for name in clusters if name in site.clusters), site.tree.tightest_cap[leaf]
    home = next((each for each in homes if each.could_hold(shape)), None)
    return None if home and cap and home.milligpus_of(shape) > cap[1] * MILLI else home
