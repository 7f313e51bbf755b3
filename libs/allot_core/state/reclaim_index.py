"""Tracks which budgets are over their share, and which GPUs an under-served budget may reclaim from them."""

import itertools
import math
from bisect import bisect_left, bisect_right
from typing import NamedTuple

from allot_core.model.budgets import Tally
from allot_core.state.allocations import Allocations
from allot_core.state.gpu_map import GpuMap
from allot_core.state.preemption_reasons import GpusBySizeLimit, PreemptionReason, PreemptionRule


class Reclaimable(NamedTuple):
    """The GPUs that a budget may preempt now from others, counting every level of the tree above it too."""

    gpus: GpuMap
    if_small: GpusBySizeLimit


class Reservable(NamedTuple):
    """The GPUs of other budgets that a budget's job may be promised, whether they are protected or not."""

    held: GpuMap
    """The GPUs of the budgets that it outranks."""
    held_if_small: GpusBySizeLimit
    held_behind: GpuMap
    """The further GPUs of the budgets for which `ReclaimIndex.is_ahead_of` holds."""
    held_level: GpuMap
    """The further GPUs of the budgets for which `ReclaimIndex.is_level_with` holds."""


_NONE_RESERVABLE, _NONE_RECLAIMABLE = Reservable(0, (), 0, 0), Reclaimable(0, ())


class _Siblings:
    """The children of one budget from the best standing to the worst, with the GPUs held from each onwards."""

    def __init__(self, cluster: Allocations, budgets: list[str], held: Tally) -> None:
        standing = cluster.fair_share.standing
        self.budgets = sorted([budget for budget in budgets if held[budget]], key=standing)
        self.standings = list(map(standing, self.budgets))
        self.held_from = [0, *itertools.accumulate(map(held.__getitem__, reversed(self.budgets)))][::-1]


class ReclaimIndex:
    """Compares budgets where their paths part in the tree. It caches each answer until those budgets change."""

    def __init__(self, cluster: Allocations) -> None:
        self._cluster, self._margin = cluster, 1 + cluster.policy.margin
        self._holding: dict[str | None, _Siblings] = {}
        self._with_preemptible: dict[str | None, _Siblings] = {}
        self._reservable: dict[str, Reservable] = {}
        self._reclaimable: dict[str, Reclaimable] = {}

    def forget(self, leaf: str) -> None:
        """Drops the answers that depend on this leaf."""
        self._reservable.clear()
        self._reclaimable.clear()
        if self._holding or self._with_preemptible:
            for parent in (None, *self._cluster.tree.lineage[leaf]):
                self._holding.pop(parent, None)
                self._with_preemptible.pop(parent, None)

    def forget_all(self) -> None:
        for known in (self._reservable, self._reclaimable, self._holding, self._with_preemptible):
            known.clear()

    def reason(self, leaf: str, other: str) -> PreemptionReason | None:
        """Returns the reason for which one leaf may preempt another, if there is any."""
        cluster = self._cluster
        us, them = sides = cluster.tree.sides(leaf, other)
        ours, theirs = cluster.fair_share.standing(us), cluster.fair_share.standing(them)
        if theirs > ours * self._margin:
            return PreemptionReason(PreemptionRule.STANDING, ours, theirs, sides)
        if ours <= theirs * self._margin and (headroom := self._shortfall(us)) is not None:
            shares = cluster.share_in_gpus
            if (spare := cluster.held[them] - shares[them]) > 0:
                return PreemptionReason(PreemptionRule.SHARE, shares[us], shares[them], sides, spare, headroom)
        return None

    def is_ahead_of(self, leaf: str, other: str) -> bool:
        """Says whether the leaf is under its share and stands no worse than the other.

        That is enough for a promise, which keeps small jobs from starving a large one, but not for stopping anyone at
        once.
        """
        cluster = self._cluster
        us, them = cluster.tree.sides(leaf, other)
        standing = cluster.fair_share.standing
        return cluster.held[us] < cluster.share_in_gpus[us] and standing(us) <= standing(them)

    def is_level_with(self, leaf: str, other: str) -> bool:
        """Says whether the leaf stands at least about as well, so that the other could not preempt it by standing."""
        ours, theirs = map(self._cluster.fair_share.standing, self._cluster.tree.sides(leaf, other))
        return ours <= theirs * self._margin and ours < math.inf

    def preemptible_by(self, budget: str) -> Reclaimable:
        """Returns the GPUs of other budgets that this one may preempt now."""
        if (known := self._reclaimable.get(budget)) is not None:
            return known
        cluster = self._cluster
        parent = cluster.tree.budgets[budget].parent
        known = _NONE_RECLAIMABLE if parent is None else self.preemptible_by(parent)
        if (siblings := self._with_preemptible.get(parent)) is None:
            siblings = self._with_preemptible[parent] = _Siblings(
                cluster, cluster.tree.children[parent], cluster.charged_preemptible
            )
        if siblings.budgets:
            level, worse = self._level_and_worse(budget, siblings)
            if_small = self._over_their_shares(budget, siblings.budgets[level:worse], cluster.charged_preemptible)
            if if_small or siblings.held_from[worse]:
                known = Reclaimable(known.gpus + siblings.held_from[worse], known.if_small + if_small)
        self._reclaimable[budget] = known
        return known

    def reservable_by(self, budget: str) -> Reservable:
        """Returns the GPUs of other budgets that this one may be promised."""
        if (known := self._reservable.get(budget)) is not None:
            return known
        cluster = self._cluster
        parent = cluster.tree.budgets[budget].parent
        held, if_small, held_behind, held_level = _NONE_RESERVABLE if parent is None else self.reservable_by(parent)
        if (siblings := self._holding.get(parent)) is None:
            siblings = self._holding[parent] = _Siblings(cluster, cluster.tree.children[parent], cluster.charged)
        level, worse = self._level_and_worse(budget, siblings)
        counted = siblings.held_from[worse] + cluster.charged[budget]
        if cluster.held[budget] < cluster.share_in_gpus[budget]:
            no_better = bisect_left(siblings.standings, cluster.fair_share.standing(budget))
            held_behind += siblings.held_from[no_better] - counted
        known = self._reservable[budget] = Reservable(
            held + siblings.held_from[worse],
            if_small + self._over_their_shares(budget, siblings.budgets[level:worse], cluster.charged),
            held_behind,
            held_level + siblings.held_from[level] - counted,
        )
        return known

    def _level_and_worse(self, budget: str, siblings: _Siblings) -> tuple[int, int]:
        """Returns the indexes of the first sibling within the margin of this budget, and of the first beyond it."""
        ours, standings = self._cluster.fair_share.standing(budget), siblings.standings
        return bisect_left(standings, ours, key=self._margin.__mul__), bisect_right(standings, ours * self._margin)

    def _over_their_shares(self, budget: str, level: list[str], gpus: Tally) -> GpusBySizeLimit:
        if not level or (headroom := self._shortfall(budget)) is None:
            return ()
        held, shares = self._cluster.held, self._cluster.share_in_gpus
        over = [gpus[each] for each in level if held[each] > shares[each]]
        return ((headroom, sum(over)),) if over else ()

    def _shortfall(self, budget: str) -> float | None:
        """Returns the GPUs that a budget lacks of its share, if it lacks many.

        Busy budgets swing around their shares all the time, and evening out every swing would only add preemptions.
        """
        policy, share, held = self._cluster.policy, self._cluster.share_in_gpus[budget], self._cluster.held[budget]
        is_deep = held <= share and (held < share * policy.shortfall or held < policy.shortfall_gpus)
        return share - held if is_deep else None
