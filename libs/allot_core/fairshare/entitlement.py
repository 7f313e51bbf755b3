"""Records each leaf's entitlement as spans of time, which the standings and the ledger sum up.

A leaf is entitled to its share of every node that has joined, whether that node is in service or not.
"""

from collections.abc import Iterable, Mapping
from fractions import Fraction
from typing import Protocol

from allot_core.base.geography import Geography
from allot_core.base.resources import MILLI
from allot_core.base.usage import Span, set_level
from allot_core.fairshare.calendar_shifts import Week
from allot_core.fairshare.standings import FairShare
from allot_core.model.budgets import BudgetTree

_ROUNDING = MILLI // 10
"""This is more than the rounding errors of all leaves' entitlements add up to."""

Factors = dict[str, dict[str, float]]
"""What calendars multiply each budget's share by, by cluster and then by budget."""


class SharedCluster(Protocol):
    """What the history needs of a cluster: its size, its standings, and each leaf's open span."""

    milligpus: int
    fair_share: FairShare
    entitlements: dict[str, Span]


class Journal(Protocol):
    """Collects the spans that must be stored, and the past times from which entitlement was recorded anew."""

    entitlements: dict[Span, None]
    backdated: list[int]


class EntitlementHistory:
    """Opens and closes the spans of entitlement in all clusters, also for changes that are heard of late."""

    def __init__(self, clusters: Mapping[str, SharedCluster], geography: Geography) -> None:
        self._clusters = clusters
        self.tree: BudgetTree | None = None
        """The budgets for which entitlement was last recorded."""
        self.geography = geography
        """The regions for which entitlement was last recorded."""
        self.at = 0
        """The time up to which the calendars of `tree` have been followed."""

    @property
    def last_change(self) -> int:
        """The time at which the newest open span began, or 0 if there is none."""
        return max((span.since for each in self._clusters.values() for span in each.entitlements.values()), default=0)

    def factors(self, tree: BudgetTree, geography: Geography, week: Week | None) -> Factors:
        return {name: week.factors(tree.fractions(name, geography)) if week else {} for name in self._clusters}

    def record(
        self, tree: BudgetTree, factors: Factors, at: int, journal: Journal, milligpus: Mapping[str, int] | None = None
    ) -> dict[str, dict[str, float]]:
        """Records the tree's shares from `at` on, and returns each budget's share in GPUs, by cluster.

        `milligpus` gives the sizes of the clusters at that time, if they were not what they are now.
        """
        self.tree, self.at, shares = tree, max(at, self.at), {}
        for name, cluster in self._clusters.items():
            capacity = Fraction(milligpus[name] if milligpus else cluster.milligpus, MILLI)
            parts = tree.fractions(name, self.geography)
            shares[name] = {budget: part * capacity * factors[name].get(budget, 1) for budget, part in parts.items()}
            for budget, gpus in shares[name].items():
                rate = max(round(gpus * MILLI), 1) if gpus and tree.is_leaf(budget) else 0
                cap = tightest[1] * MILLI if rate and (tightest := tree.tightest_cap[budget]) else None
                for span in set_level(cluster.entitlements, Span(name, budget, rate, at, None, cap=cap)):
                    journal.entitlements[span] = None
                    if span.until is None:
                        cluster.fair_share.open_entitlement(span)
                    else:
                        cluster.fair_share.close_entitlement(span)
        return shares

    def backdate(self, tree: BudgetTree, at: int, journal: Journal, milligpus: Mapping[str, int] | None = None) -> None:
        """Records the tree's shares from a past time on, or from the last change if that is later."""
        at = max(at, self.last_change)
        self.record(tree, self._factors_at(tree, at), at, journal, milligpus)
        journal.backdated.append(at)

    def rewrite(self, old: BudgetTree, new: BudgetTree, at: int, stored: Iterable[Span], journal: Journal) -> None:
        """Replaces what was recorded for the `old` tree since `at`, which may lie before the last change.

        `stored` must hold the stored spans that reach past `at`.
        """
        in_memory = (span for cluster in self._clusters.values() for span in cluster.entitlements.values())
        latest = {(s.cluster, s.budget, s.since): s for s in (*stored, *journal.entitlements, *in_memory)}
        known = (span for span in latest.values() if span.cluster in self._clusters)
        spans = [span for span in known if span.until is None or span.until > max(at, span.since)]
        times = {at, *(time for span in spans for time in (span.since, span.until) if time and time > at)}
        change = at
        while new.has_calendars and (change := Week(new, change).next_change) <= self.at:
            times.add(change)
        sizes = {time: self._sizes_at(old, spans, time) for time in sorted(times)}
        for span in spans:
            self._cut(span, max(at, span.since))
            journal.entitlements[span] = None
        for time, milligpus in sizes.items():
            self.backdate(new, time, journal, milligpus)

    def _sizes_at(self, tree: BudgetTree, spans: Iterable[Span], at: int) -> dict[str, int]:
        """Works out each cluster's milli-GPUs at a past time from its entitlements, which are their only record."""
        sizes = dict.fromkeys(self._clusters, 0)
        for span in spans:
            sizes[span.cluster] += span.within(at, at + 1)
        for name, factors in self._factors_at(tree, at).items():
            parts, today = tree.fractions(name, self.geography), self._clusters[name].milligpus
            shared_out = sum(part * factors.get(key, 1) for key, part in parts.items() if tree.is_leaf(key))
            size = sizes[name] / shared_out if shared_out else today
            sizes[name] = today if abs(size - today) < _ROUNDING else round(size / _ROUNDING) * _ROUNDING
        return sizes

    def _cut(self, span: Span, at: int) -> None:
        assert span.budget is not None
        cluster = self._clusters[span.cluster]
        if span.until is None:
            span.until = at
            cluster.fair_share.close_entitlement(cluster.entitlements.pop(span.budget))
        else:
            cluster.fair_share.shorten_entitlement(span, at)
            span.until = at

    def _factors_at(self, tree: BudgetTree, at: int) -> Factors:
        return self.factors(tree, self.geography, Week(tree, at) if tree.has_calendars else None)
