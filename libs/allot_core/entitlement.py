"""Keeps each leaf's entitlement and demand as spans of time, for the standings and the ledger."""

from fractions import Fraction

from allot_core.cluster import Cluster
from allot_core.resources import MILLI
from allot_core.shifts import Week
from allot_core.site import Site
from allot_core.timers import Chore
from allot_core.usage import Span


def refresh_entitlements(site: Site, now: int) -> None:
    """A leaf is entitled to its share of every node that has joined, in service or not."""
    if not site.stale_shares:
        return
    site.stale_shares = False
    site.stale_demand.update(site.tree.budgets)
    factors = follow_calendars(site, now)
    for name, cluster in site.clusters.items():
        capacity, parts = Fraction(cluster.milligpus, MILLI), site.tree.fractions(name)
        shares = {budget: part * capacity * factors[name].get(budget, 1) for budget, part in parts.items()}
        cluster.set_shares({budget: float(gpus) for budget, gpus in shares.items()})
        for budget, gpus in shares.items():
            rate = max(round(gpus * MILLI), 1) if gpus and site.tree.is_leaf(budget) else 0
            for span in _set_level(cluster.entitlements, Span(cluster.name, budget, rate, now, None)):
                site.plan.changes.entitlements[span] = None
                if span.until is None:
                    cluster.fair_share.open_entitlement(span)
                else:
                    cluster.fair_share.close_entitlement(span)


def follow_calendars(site: Site, now: int) -> dict[str, dict[str, float]]:
    """Returns, by cluster, what calendars make of each budget's share at present."""
    week = Week(site.tree, now) if site.tree.has_calendars else None
    site.timers.set(Chore.CALENDARS, week.next_change if week else None)
    factors = {name: week.factors(name) if week else {} for name in site.clusters}
    for name, cluster in site.clusters.items():
        cluster.fair_share.follow_calendars(factors[name])
    return factors


def refresh_demand(site: Site, now: int) -> None:
    for leaf in sorted(leaf for leaf in site.stale_demand if leaf is not None):
        cap = site.tree.tightest_cap[leaf]
        for cluster in site.clusters.values():
            wanted = cluster.active[leaf] + _queued_milligpus(site, cluster, leaf)
            rate = min(wanted, cap[1] * MILLI) if cap else wanted
            if leaf in cluster.unused_bookings:
                rate += cluster.unused_bookings[leaf].rate
            changed = _set_level(cluster.demands, Span(cluster.name, leaf, rate, now, None))
            site.plan.changes.demands.update(dict.fromkeys(changed))
    site.stale_demand.clear()


def _queued_milligpus(site: Site, cluster: Cluster, leaf: str) -> int:
    """A job is demand in the first of its clusters that could hold it, unless a cap rules it out."""
    queued, cap = 0, site.tree.tightest_cap[leaf]
    for (shape, clusters), jobs in cluster.queued[leaf].jobs.items():
        homes = (site.clusters[name] for name in clusters if name in site.clusters)
        if next((home for home in homes if home.could_hold(shape)), None) is cluster:
            size = cluster.milligpus_of(shape)
            queued += 0 if cap and size > cap[1] * MILLI else size * jobs
    return queued


def _set_level(levels: dict[str, Span], new: Span) -> list[Span]:
    """Returns the span that this closes, if any, and the one that it opens."""
    assert new.budget is not None
    old = levels.get(new.budget)
    if new.rate == (old.rate if old else 0):
        return []
    changed = []
    if old:
        old.until = new.since = max(new.since, old.since)
        changed.append(levels.pop(new.budget))
    if new.rate:
        levels[new.budget] = new
        changed.append(new)
    return changed
