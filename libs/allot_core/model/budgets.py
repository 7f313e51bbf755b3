"""The tree of budgets, and counters that add up from the leaves to the root."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from fractions import Fraction

from allot_core.base.calendars import Calendar
from allot_core.base.geography import ClusterInfo, Geography


class Order(StrEnum):
    """How a leaf budget orders its queued jobs of equal priority."""

    FAIR = "fair"
    SHORTEST_FIRST = "shortest_first"


@dataclass(frozen=True, slots=True)
class Budget:
    """One place in the budget tree, with its share among its siblings and the rules for the work below it."""

    id: str
    name: str
    parent: str | None = None
    share: float = 1
    cluster_shares: Mapping[str, float] = field(default_factory=dict)
    cap: int | None = None
    archived: bool = False
    regions: tuple[str, ...] = ()
    """The regions in which all work below this budget must stay. If it is empty, any region will do."""
    calendar: Calendar | None = None
    order: Order | None = None
    """How its jobs are ordered. None means that it follows its parent."""

    def share_in(self, cluster: str) -> float:
        return 0 if self.archived else self.cluster_shares.get(cluster, self.share)


class BudgetTree:
    """An unchanging tree of budgets, with the lookups that scheduling needs worked out beforehand.

    Archived budgets stay in the tree, without a share, so that their past use still counts.
    """

    def __init__(self, budgets: Iterable[Budget] = ()) -> None:
        self.budgets = {budget.id: budget for budget in budgets}
        self.children: dict[str | None, list[str]] = {None: [], **{key: [] for key in self.budgets}}
        for budget in sorted(self.budgets.values(), key=lambda budget: (budget.name, budget.id)):
            self.children[budget.parent].append(budget.id)

        self.lineage: dict[str, tuple[str, ...]] = {}
        """Maps each budget to its ancestors from the top, followed by itself. The keys are in depth-first order."""
        pending: list[tuple[str, ...]] = [(top,) for top in reversed(self.children[None])]
        while pending:
            lineage = pending.pop()
            self.lineage[lineage[-1]] = lineage
            pending += [(*lineage, child) for child in reversed(self.children[lineage[-1]])]

        self._sides: dict[tuple[str, str], tuple[str, str]] = {}
        self._fractions: dict[tuple[str | None, ...], dict[str, Fraction]] = {}
        self.caps = {
            key: [(above, cap) for above in lineage if (cap := self.budgets[above].cap) is not None]
            for key, lineage in self.lineage.items()
        }
        """Maps each budget to the caps that bind it, as pairs of the budget that has the cap and its GPUs."""
        self.tightest_cap = {key: min(caps, key=lambda cap: cap[1], default=None) for key, caps in self.caps.items()}
        self.capped = [(key, cap) for key in reversed(self.lineage) if (cap := self.budgets[key].cap) is not None]
        """Lists every budget that has a cap, with that cap. Children come before their parents."""
        self.resident: set[str | None] = set()
        """Holds the budgets that are confined to regions, by their own rule or by an ancestor's."""
        self.shortest_first: set[str | None] = set()
        for key in self.lineage:
            budget = self.budgets[key]
            if budget.regions or budget.parent in self.resident:
                self.resident.add(key)
            if budget.order is Order.SHORTEST_FIRST or (not budget.order and budget.parent in self.shortest_first):
                self.shortest_first.add(key)
        self.has_calendars = any(budget.calendar and not budget.archived for budget in self.budgets.values())

    def path(self, budget: str) -> str:
        return "/".join(self.budgets[above].name for above in self.lineage[budget])

    def is_leaf(self, budget: str) -> bool:
        return not self.budgets[budget].archived and all(
            self.budgets[child].archived for child in self.children[budget]
        )

    def sides(self, one: str, other: str) -> tuple[str, str]:
        """Returns the two siblings at which the paths from the root to two leaves part."""
        if (known := self._sides.get((one, other))) is None:
            apart = (pair for pair in zip(self.lineage[one], self.lineage[other], strict=False) if pair[0] != pair[1])
            known = self._sides[one, other] = next(apart, (one, other))
        return known

    def fractions(self, cluster: str, geography: Geography) -> Mapping[str, Fraction]:
        """Returns each budget's fraction of a cluster. Where regions keep a budget out, its siblings get its part."""
        info = geography.info_of(cluster)
        if (parts := self._fractions.get(place := (cluster, info.region, info.store_region))) is not None:
            return parts
        parts, barred = {}, self._barred_from(info)
        for parent in filter(self.children.get, (None, *self.lineage)):
            whole = Fraction(1) if parent is None else parts[parent]
            shares = {
                child: Fraction(0 if child in barred else self.budgets[child].share_in(cluster))
                for child in self.children[parent]
            }
            all_shares = sum(shares.values()) or 1
            parts.update({child: whole * share / all_shares for child, share in shares.items()})
        return self._fractions.setdefault(place, parts)

    def _barred_from(self, info: ClusterInfo) -> set[str]:
        """Returns the budgets whose own regions rule a cluster out, and those with no child that may run there."""
        barred = set[str]()
        for key in reversed(self.lineage) if self.resident else ():
            children = [child for child in self.children[key] if not self.budgets[child].archived]
            regions = self.budgets[key].regions
            if (regions and not info.lies_in(regions)) or (children and barred.issuperset(children)):
                barred.add(key)
        return barred


class Tally(dict[str, int]):
    """Keeps a count for each budget that includes the counts of all budgets below it."""

    def __init__(self, tree: BudgetTree) -> None:
        self._own: defaultdict[str, int] = defaultdict(int)
        self.follow(tree)

    def add(self, budget: str | None, amount: int) -> None:
        if budget is not None:
            self._own[budget] += amount
            for above in self._lineage[budget]:
                self[above] += amount

    def follow(self, tree: BudgetTree) -> None:
        """Adds the counts up again along a tree that has been edited."""
        own, self._own, self._lineage = self._own, defaultdict(int), tree.lineage
        self.update(dict.fromkeys(tree.budgets, 0))
        for budget, amount in own.items():
            self.add(budget, amount)
