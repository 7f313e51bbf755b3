"""The grounds that budgets have against one another."""

from __future__ import annotations

import itertools
import math
from bisect import bisect_left, bisect_right
from typing import TYPE_CHECKING, NamedTuple

from allot_core.gpu_map import GpuMap
from allot_core.grounds import Ground, IfSmall, Right

if TYPE_CHECKING:
    from allot_core.cluster import Cluster


class Reach(NamedTuple):
    """The GPUs of the other budgets that one has a ground against, at every level above it too."""

    exposed: GpuMap
    exposed_if_small: IfSmall
    held: GpuMap
    """Protected or not."""
    held_if_small: IfSmall
    held_behind: GpuMap
    """What `held` leaves out of the sides that it `is_ahead_of`."""
    held_level: GpuMap
    """The same, of the sides that it `is_level_with`."""


_NO_REACH = Reach(0, (), 0, (), 0, 0)


class _Siblings:
    """From the best standing to the worst, with what all from each onwards hold."""

    __slots__ = ("budgets", "exposed_from", "held_from", "standings")

    def __init__(self, cluster: Cluster, budgets: list[str]) -> None:
        standing, held = cluster.fair_share.standing, cluster.charged
        self.budgets = sorted([budget for budget in budgets if held[budget]], key=standing)
        self.standings = list(map(standing, self.budgets))
        worst_first = self.budgets[::-1]
        self.held_from = [0, *itertools.accumulate(map(held.__getitem__, worst_first))][::-1]
        self.exposed_from = [0, *itertools.accumulate(map(cluster.charged_exposed.__getitem__, worst_first))][::-1]


class Sides:
    """Answers are kept until something changes under the budgets that they compare."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._margin = cluster, 1 + cluster.policy.margin
        self._siblings: dict[str | None, _Siblings] = {}
        self._reaches: dict[str, Reach] = {}

    def forget(self, leaf: str) -> None:
        self._reaches.clear()
        if self._siblings:
            for parent in (None, *self._cluster.tree.lineage[leaf]):
                self._siblings.pop(parent, None)

    def forget_all(self) -> None:
        self._reaches.clear()
        self._siblings.clear()

    def ground(self, leaf: str, other: str) -> Ground | None:
        cluster = self._cluster
        us, them = sides = cluster.tree.sides(leaf, other)
        ours, theirs = cluster.fair_share.standing(us), cluster.fair_share.standing(them)
        if theirs > ours * self._margin:
            return Ground(Right.STANDING, ours, theirs, sides)
        if ours <= theirs * self._margin and (headroom := self._shortfall(us)) is not None:
            shares = cluster.share_in_gpus
            if (spare := cluster.held[them] - shares[them]) > 0:
                return Ground(Right.SHARE, shares[us], shares[them], sides, spare, headroom)
        return None

    def is_ahead_of(self, leaf: str, other: str) -> bool:
        """Enough for a promise, which keeps small jobs from starving a large one, but not for a stop."""
        cluster = self._cluster
        us, them = cluster.tree.sides(leaf, other)
        standing = cluster.fair_share.standing
        return cluster.held[us] < cluster.share_in_gpus[us] and standing(us) <= standing(them)

    def is_level_with(self, leaf: str, other: str) -> bool:
        """Or ahead: the other has no ground by its standing."""
        ours, theirs = map(self._cluster.fair_share.standing, self._cluster.tree.sides(leaf, other))
        return ours <= theirs * self._margin and ours < math.inf

    def reach(self, budget: str) -> Reach:
        if (known := self._reaches.get(budget)) is not None:
            return known
        cluster = self._cluster
        parent = cluster.tree.budgets[budget].parent
        exposed, exposed_if_small, held, held_if_small, behind, level = (
            _NO_REACH if parent is None else self.reach(parent)
        )
        if (siblings := self._siblings.get(parent)) is None:
            siblings = self._siblings[parent] = _Siblings(cluster, cluster.tree.children[parent])
        ours, standings = cluster.fair_share.standing(budget), siblings.standings
        worse = bisect_right(standings, ours * self._margin)
        exposed += siblings.exposed_from[worse]
        held += siblings.held_from[worse]
        first_level = bisect_left(standings, ours, key=self._margin.__mul__)
        others_held = siblings.held_from[worse] + cluster.charged[budget]
        level += siblings.held_from[first_level] - others_held
        if cluster.held[budget] < cluster.share_in_gpus[budget]:
            behind += siblings.held_from[bisect_left(standings, ours)] - others_held
        if (headroom := self._shortfall(budget)) is not None:
            alike = siblings.budgets[first_level:worse]
            if over := [each for each in alike if cluster.held[each] > cluster.share_in_gpus[each]]:
                exposed_if_small += ((headroom, sum(map(cluster.charged_exposed.__getitem__, over))),)
                held_if_small += ((headroom, sum(map(cluster.charged.__getitem__, over))),)
        known = self._reaches[budget] = Reach(exposed, exposed_if_small, held, held_if_small, behind, level)
        return known

    def _shortfall(self, budget: str) -> float | None:
        """Busy budgets swing around their shares all the time. Evening out every swing only adds preemptions."""
        policy, share, held = self._cluster.policy, self._cluster.share_in_gpus[budget], self._cluster.held[budget]
        is_deep = held <= share and (held < share * policy.shortfall or held < policy.shortfall_gpus)
        return share - held if is_deep else None
