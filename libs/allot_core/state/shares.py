"""Keeps a site's shares and its entitlement history in step with its budgets, nodes and calendars."""

from collections.abc import Iterable

from allot_core.base.usage import Span
from allot_core.fairshare.calendar_shifts import Week
from allot_core.fairshare.entitlement import Factors
from allot_core.model.budgets import BudgetTree
from allot_core.state.site import Site
from allot_core.state.timers import SiteTimer


def refresh_entitlements(site: Site, now: int) -> None:
    """Records every leaf's entitlement from now on, if the budgets, nodes or office hours have changed."""
    if site.stale_shares:
        catch_up_with_calendars(site, now)
        site.stale_shares, site.entitlements.geography = False, site.geography
        site.stale_demand.update(site.tree.budgets)
        recorded = site.entitlements.record(site.tree, follow_calendars(site, now), now, site.plan.changes)
        for name, shares in recorded.items():
            site.clusters[name].set_shares({budget: float(gpus) for budget, gpus in shares.items()})


def catch_up_with_calendars(site: Site, until: int) -> None:
    """Records the office hours that began or ended before this time, while no scheduler was there to see it."""
    tree = site.entitlements.tree
    while tree and tree.has_calendars and (change := Week(tree, site.entitlements.at).next_change) < until:
        backdate_entitlements(site, tree, change)


def backdate_entitlements(site: Site, tree: BudgetTree, at: int) -> None:
    """Records a tree's shares from a past time on, or from the last change of entitlement if that is later."""
    site.entitlements.backdate(tree, at, site.plan.changes)
    site.stale_shares = True


def rewrite_entitlements(site: Site, tree: BudgetTree, at: int, stored: Iterable[Span]) -> None:
    """Records a tree that took effect before the last change. `stored` has the stored spans that reach past `at`."""
    site.entitlements.rewrite(site.entitlements.tree or site.tree, tree, at, stored, site.plan.changes)
    site.stale_shares = True


def resume_entitlements(site: Site) -> None:
    """Continues the history of a restored site. The last scheduler followed the calendars while it heard any node."""
    if last := site.entitlements.last_change:
        site.entitlements.tree = site.tree
        site.entitlements.at = max([last, *(node.seen_at or 0 for node in site.nodes.values())])


def follow_calendars(site: Site, now: int) -> Factors:
    """Applies the present office hours to the standings, sets a timer for their end, and returns their factors."""
    week = Week(site.tree, now) if site.tree.has_calendars else None
    site.timers.set(SiteTimer.CALENDARS, week.next_change if week else None)
    factors = site.entitlements.factors(site.tree, site.geography, week)
    for name, cluster in site.clusters.items():
        cluster.fair_share.follow_calendars(factors[name])
    return factors
