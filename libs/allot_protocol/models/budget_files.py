"""Defines the budget tree as a file has it, with the limits on shares, caps and depth."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from allot_core.api.model import budgets as core
from allot_protocol.base.fields import (
    BudgetPath,
    Input,
    Integer,
    Label,
    Name,
    Number,
    Region,
    about_field,
)
from allot_protocol.models.calendars import CalendarSpec

MAX_DEPTH = 16
MAX_BUDGETS = 10_000

SMALLEST_SHARE, LARGEST_SHARE = 0.000_001, 1_000_000_000


def _checked_share(share: float) -> float:
    if share and not SMALLEST_SHARE <= share <= LARGEST_SHARE:
        raise ValueError(f"{share:g} is out of range: give 0, or a share from {SMALLEST_SHARE:f} to {LARGEST_SHARE:,}")
    return share


Share = Annotated[Number, Field(ge=0, le=LARGEST_SHARE)]
"""A share as it is read back. An earlier release may have stored one below the smallest."""
NewShare = Annotated[Number, AfterValidator(_checked_share)]
Cap = Annotated[Integer, Field(ge=0, le=10_000_000)]
Regions = Annotated[list[Region], Field(max_length=100), AfterValidator(lambda names: sorted(set(names)))]
Version = Annotated[Integer, Field(ge=0, le=2**31 - 1)]


def _distinct(budgets: list[BudgetSpec]) -> list[BudgetSpec]:
    seen = set()
    for index, budget in enumerate(budgets):
        if budget.name.casefold() in seen:
            raise about_field(index, f"a sibling is also named '{budget.name}'", "Rename one.")
        seen.add(budget.name.casefold())
    return budgets


def _shallow(budgets: list[BudgetSpec]) -> list[BudgetSpec]:
    level = budgets
    for _ in range(MAX_DEPTH):
        level = [child for budget in level for child in budget.children]
    if level:
        raise ValueError(f"'{level[0].name}' lies more than {MAX_DEPTH} levels deep: flatten the tree")
    return budgets


def _plain(share: float) -> float:
    return int(share) if share == int(share) else share


class BudgetSpec(Input):
    """One budget in a file or an exported tree, with the budgets below it."""

    name: Name
    """The budget's name, which is the last part of its path."""
    id: Label | None = None
    """The budget's stable id, which an export writes. With it, a changed name or place is a rename or a move."""
    share: Share = 1
    """The budget's weight among its siblings."""
    cluster_shares: dict[Name, Share] = {}
    """The shares that differ from `share`, by cluster."""
    cap: Cap | None = None
    """The most GPUs that the budget and those below it may hold at once."""
    regions: Regions = []
    """The regions that all work below the budget must stay in."""
    calendar: CalendarSpec | None = None
    """The working week towards whose office hours the budget's share is shifted."""
    order: core.Order | None = None
    """The order in which the budget's waiting jobs start. By default it is its parent's."""
    managers: list[Name] = []
    """The users who may edit what lies below the budget."""
    members: list[Name] = []
    """The users who may charge jobs to the budget and those below it."""
    children: Annotated[list[BudgetSpec], AfterValidator(_distinct)] = []
    """The budgets below it."""

    def as_written(self) -> dict[str, Any]:
        """Returns the budget as a file has it: always with its share, and without what is empty."""
        fields = self.model_dump(mode="json", exclude={"children"})
        fields["children"] = [child.as_written() for child in self.children]
        fields["calendar"] = self.calendar and self.calendar.model_dump(mode="json", exclude_defaults=True)
        fields["share"] = _plain(self.share)
        fields["cluster_shares"] = {cluster: _plain(share) for cluster, share in self.cluster_shares.items()}
        return {name: value for name, value in fields.items() if value not in (None, [], {})}

    def as_budget(self, key: str, parent: str | None) -> core.Budget:
        rules = (tuple(self.regions), self.calendar.as_calendar() if self.calendar else None, self.order)
        return core.Budget(key, self.name, parent, self.share, self.cluster_shares, self.cap, False, *rules)


Forest = Annotated[list[BudgetSpec], AfterValidator(_distinct), AfterValidator(_shallow)]


def _with_checked_shares(budgets: list[BudgetSpec], above: tuple[str | int, ...] = ()) -> list[BudgetSpec]:
    for index, budget in enumerate(budgets):
        shares: dict[tuple[str, ...], float] = {("share",): budget.share}
        shares |= {("cluster_shares", cluster): share for cluster, share in budget.cluster_shares.items()}
        for field, share in shares.items():
            try:
                _checked_share(share)
            except ValueError as error:
                cause, _, remedy = str(error).partition(": ")
                raise about_field((*above, index, *field), cause, f"{remedy.capitalize()}.") from None
        _with_checked_shares(budget.children, (*above, index, "children"))
    return budgets


NewForest = Annotated[Forest, AfterValidator(lambda budgets: _with_checked_shares(budgets))]


def flatten(specs: list[BudgetSpec], above: str = "") -> Iterator[tuple[str, BudgetSpec]]:
    """Yields each budget of a file with its path, parents first."""
    for spec in specs:
        yield above + spec.name, spec
        yield from flatten(spec.children, f"{above}{spec.name}/")


class TreeFile(Input):
    """The whole budget tree, as `allot budgets export` writes it."""

    version: Version | None = None
    """The version of the tree that was exported."""
    budgets: Forest
    """The budgets at the top of the tree."""
    move_jobs: dict[BudgetPath, BudgetPath] = {}
    """Where the jobs of a leaf go if this file archives it or gives it children: old path, new path."""

    def as_written(self) -> dict[str, Any]:
        return {"version": self.version, "budgets": [budget.as_written() for budget in self.budgets]}
