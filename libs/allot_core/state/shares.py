"""Keeps each leaf's entitlement as spans of time, for the standings and the ledger."""

from collections.abc import Iterable, Mapping
from fractions import Fraction

from allot_core.base.geography import Geography
from allot_core.base.resources import MILLI
from allot_core.base.usage import Span, set_level
from allot_core.fairshare.shifts import Week
from allot_core.model.budgets import BudgetTree
from allot_core.state.site import Site
from allot_core.state.timers import SiteTimer

_ROUNDING = MILLI // 10
"""More than the rounding of all leaves' entitlements adds up to."""


def refresh_entitlements(site: Site, now: int) -> None:
    """A leaf is entitled to its share of every node that has joined, in service or not."""
    if site.stale_shares:
        catch_up_with_calendars(site, now)
        site.stale_shares, site.entitled_geography = False, site.geography
        site.stale_demand.update(site.tree.budgets)
        for name, shares in _record(site, site.tree, follow_calendars(site, now), now).items():
            site.clusters[name].set_shares({budget: float(gpus) for budget, gpus in shares.items()})


def catch_up_with_calendars(site: Site, until: int) -> None:
    """Records the office hours that began or ended before this time, while no scheduler was there to see it."""
    tree = site.entitled_tree
    while tree and tree.has_calendars and (change := Week(tree, site.entitled_at).next_change) < until:
        backdate_entitlements(site, tree, change)


def backdate_entitlements(site: Site, tree: BudgetTree, at: int, milligpus: Mapping[str, int] | None = None) -> None:
    """Records what a tree made of the site's nodes at a past time, or from the last change if that is later."""
    at = max(at, _last_change(site))
    _record(site, tree, _factors_at(site, tree, at), at, milligpus)
    site.plan.changes.backdated.append(at)
    site.stale_shares = True


def rewrite_entitlements(site: Site, tree: BudgetTree, at: int, stored: Iterable[Span]) -> None:
    """For a tree that holds from before the last change. `stored` has the spans that reach past `at`."""
    in_memory = (span for cluster in site.clusters.values() for span in cluster.entitlements.values())
    latest = {(s.cluster, s.budget, s.since): s for s in (*stored, *site.plan.changes.entitlements, *in_memory)}
    spans = [
        s for s in latest.values() if s.cluster in site.clusters and (s.until is None or s.until > max(at, s.since))
    ]
    times = {at, *(time for span in spans for time in (span.since, span.until) if time and time > at)}
    change = at
    while tree.has_calendars and (change := Week(tree, change).next_change) <= site.entitled_at:
        times.add(change)
    sizes = {time: _sizes_behind(site, spans, time) for time in sorted(times)}
    for span in spans:
        _cut(site, span, max(at, span.since))
    for time, milligpus in sizes.items():
        backdate_entitlements(site, tree, time, milligpus)


def _sizes_behind(site: Site, spans: Iterable[Span], at: int) -> dict[str, int]:
    """The milli-GPUs that each cluster had then, which only its recorded entitlements still tell."""
    tree, sizes = site.entitled_tree or site.tree, dict.fromkeys(site.clusters, 0)
    for span in spans:
        sizes[span.cluster] += span.within(at, at + 1)
    for name, factors in _factors_at(site, tree, at).items():
        parts, today = tree.fractions(name, site.entitled_geography), site.clusters[name].milligpus
        shared_out = sum(part * factors.get(key, 1) for key, part in parts.items() if tree.is_leaf(key))
        size = sizes[name] / shared_out if shared_out else today
        sizes[name] = today if abs(size - today) < _ROUNDING else round(size / _ROUNDING) * _ROUNDING
    return sizes


def _cut(site: Site, span: Span, at: int) -> None:
    assert span.budget is not None
    cluster = site.clusters[span.cluster]
    if span.until is None:
        span.until = at
        cluster.fair_share.close_entitlement(cluster.entitlements.pop(span.budget))
    else:
        cluster.fair_share.shorten_entitlement(span, at)
        span.until = at
    site.plan.changes.entitlements[span] = None


def resume_entitlements(site: Site) -> None:
    """For a restored site. The last scheduler followed the calendars for as long as it heard any node."""
    if last := _last_change(site):
        site.entitled_tree = site.tree
        site.entitled_at = max([last, *(node.seen_at or 0 for node in site.nodes.values())])


def _last_change(site: Site) -> int:
    return max((span.since for each in site.clusters.values() for span in each.entitlements.values()), default=0)


def follow_calendars(site: Site, now: int) -> dict[str, dict[str, float]]:
    """Returns, by cluster, what calendars make of each budget's share at present."""
    week = Week(site.tree, now) if site.tree.has_calendars else None
    site.timers.set(SiteTimer.CALENDARS, week.next_change if week else None)
    factors = _factors(site, site.tree, site.geography, week)
    for name, cluster in site.clusters.items():
        cluster.fair_share.follow_calendars(factors[name])
    return factors


def _factors_at(site: Site, tree: BudgetTree, at: int) -> dict[str, dict[str, float]]:
    return _factors(site, tree, site.entitled_geography, Week(tree, at) if tree.has_calendars else None)


def _factors(site: Site, tree: BudgetTree, geography: Geography, week: Week | None) -> dict[str, dict[str, float]]:
    return {name: week.factors(tree.fractions(name, geography)) if week else {} for name in site.clusters}


def _record(
    site: Site,
    tree: BudgetTree,
    factors: Mapping[str, Mapping[str, float]],
    at: int,
    milligpus: Mapping[str, int] | None = None,
) -> dict[str, dict[str, float]]:
    """Returns each budget's share in GPUs, by cluster."""
    site.entitled_tree, site.entitled_at, shares = tree, max(at, site.entitled_at), {}
    for name, cluster in site.clusters.items():
        capacity = Fraction(milligpus[name] if milligpus else cluster.milligpus, MILLI)
        parts = tree.fractions(name, site.entitled_geography)
        shares[name] = {budget: part * capacity * factors[name].get(budget, 1) for budget, part in parts.items()}
        for budget, gpus in shares[name].items():
            rate = max(round(gpus * MILLI), 1) if gpus and tree.is_leaf(budget) else 0
            cap = tightest[1] * MILLI if rate and (tightest := tree.tightest_cap[budget]) else None
            for span in set_level(cluster.entitlements, Span(name, budget, rate, at, None, cap=cap)):
                site.plan.changes.entitlements[span] = None
                if span.until is None:
                    cluster.fair_share.open_entitlement(span)
                else:
                    cluster.fair_share.close_entitlement(span)
    return shares
