"""The budget tree, and counters that add up along it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from fractions import Fraction

from allot_core.base.calendars import Calendar
from allot_core.base.geography import ClusterInfo, Geography


class Order(StrEnum):
    """Of the jobs with one priority inside a leaf."""

    FAIR = "fair"
    SHORTEST_FIRST = "shortest_first"


@dataclass(frozen=True, slots=True)
class Budget:
    id: str
    name: str
    parent: str | None = None
    share: float = 1
    cluster_shares: Mapping[str, float] = field(default_factory=dict)
    cap: int | None = None
    archived: bool = False
    regions: tuple[str, ...] = ()
    """That all work below it must stay in. Any, if none is named."""
    calendar: Calendar | None = None
    order: Order | None = None
    """Its parent's by default."""

    def share_in(self, cluster: str) -> float:
        return 0 if self.archived else self.cluster_shares.get(cluster, self.share)


class BudgetTree:
    """Archived budgets stay in the tree, without a share, so that their past use still counts."""

    def __init__(self, budgets: Iterable[Budget] = ()) -> None:
        self.budgets = {budget.id: budget for budget in budgets}
        self.children: dict[str | None, list[str]] = {None: [], **{key: [] for key in self.budgets}}
        for budget in sorted(self.budgets.values(), key=lambda budget: (budget.name, budget.id)):
            self.children[budget.parent].append(budget.id)

        self.lineage: dict[str, tuple[str, ...]] = {}
        """Each budget's ancestors from the top, then itself. Keys are in depth-first order."""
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
        """The caps that bind each budget, as (the budget that has it, GPUs)."""
        self.tightest_cap = {key: min(caps, key=lambda cap: cap[1], default=None) for key, caps in self.caps.items()}
        self.capped = [(key, cap) for key in reversed(self.lineage) if (cap := self.budgets[key].cap) is not None]
        """Every cap, children before their parents."""
        self.resident: set[str | None] = set()
        """The budgets that have regions, or lie below one that has."""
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
        """The two children where the paths of two leaves part."""
        if (known := self._sides.get((one, other))) is None:
            apart = (pair for pair in zip(self.lineage[one], self.lineage[other], strict=False) if pair[0] != pair[1])
            known = self._sides[one, other] = next(apart, (one, other))
        return known

    def fractions(self, cluster: str, geography: Geography) -> Mapping[str, Fraction]:
        """Each budget's part of a cluster. Where regions keep a budget out, its siblings have its part."""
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
        """The budgets whose own regions rule a cluster out, and those with no child that may run there."""
        barred = set[str]()
        for key in reversed(self.lineage) if self.resident else ():
            children = [child for child in self.children[key] if not self.budgets[child].archived]
            regions = self.budgets[key].regions
            if (regions and not info.lies_in(regions)) or (children and barred.issuperset(children)):
                barred.add(key)
        return barred


class Tally(dict[str, int]):
    """A count for each budget that includes everything below it."""

    def __init__(self, tree: BudgetTree) -> None:
        self._own: defaultdict[str, int] = defaultdict(int)
        self.follow(tree)

    def add(self, budget: str | None, amount: int) -> None:
        if budget is not None:
            self._own[budget] += amount
            for above in self._lineage[budget]:
                self[above] += amount

    def follow(self, tree: BudgetTree) -> None:
        own, self._own, self._lineage = self._own, defaultdict(int), tree.lineage
        self.update(dict.fromkeys(tree.budgets, 0))
        for budget, amount in own.items():
            self.add(budget, amount)
