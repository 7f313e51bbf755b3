"""The budget tree: as a file, as edits, and as it is shown."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, ConfigDict, Field

from allot_core.model import budgets as core
from allot_protocol.base.fields import (
    Answer,
    BudgetPath,
    Input,
    Integer,
    Label,
    Moment,
    Name,
    Number,
    Region,
    about_field,
)
from allot_protocol.base.paging import Page
from allot_protocol.models.calendars import CalendarSpec

MAX_DEPTH = 16
MAX_BUDGETS = 10_000

SMALLEST_SHARE, LARGEST_SHARE = 0.000_001, 1_000_000_000


def _checked_share(share: float) -> float:
    if share and not SMALLEST_SHARE <= share <= LARGEST_SHARE:
        raise ValueError(f"{share:g} is out of range: give 0, or a share from {SMALLEST_SHARE:f} to {LARGEST_SHARE:,}")
    return share


Share = Annotated[Number, Field(ge=0, le=LARGEST_SHARE)]
"""As it is read back. An earlier release may have stored one below the smallest."""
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
    name: Name
    id: Label | None = None
    """Written by an export. With it, a changed name or place is a rename or a move."""
    share: Share = 1
    cluster_shares: dict[Name, Share] = {}
    """Shares that differ from `share`, by cluster."""
    cap: Cap | None = None
    regions: Regions = []
    """That all work below it must stay in."""
    calendar: CalendarSpec | None = None
    order: core.Order | None = None
    managers: list[Name] = []
    members: list[Name] = []
    children: Annotated[list[BudgetSpec], AfterValidator(_distinct)] = []

    def as_written(self) -> dict[str, Any]:
        """Always with its share, and without what is empty."""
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
    """Each budget of a file with its path, parents first."""
    for spec in specs:
        yield above + spec.name, spec
        yield from flatten(spec.children, f"{above}{spec.name}/")


class TreeFile(Input):
    """What `allot budgets export` writes."""

    version: Version | None = None
    budgets: Forest
    move_jobs: dict[BudgetPath, BudgetPath] = {}
    """Where the jobs of a leaf go if this file archives it or gives it children: old path, new path."""

    def as_written(self) -> dict[str, Any]:
        return {"version": self.version, "budgets": [budget.as_written() for budget in self.budgets]}


class EditTerms(Input):
    """What goes with any edit."""

    version: Version | None = None
    """If given, the edit is refused unless the tree is at this version."""
    note: Label = ""
    move_jobs: dict[BudgetPath, BudgetPath] = {}
    """Where the jobs of a leaf go if this edit archives it or gives it children: old path, new path."""
    since: Moment | None = None
    """When to make it. Now by default."""
    until: Moment | None = None
    """When to undo it. Never by default."""


class TreeEdit(EditTerms):
    """The whole tree as it should be. Budgets that it leaves out are archived."""

    version: Version
    """The version of the tree that the edit was made against."""
    budgets: NewForest


class _Change(Input):
    path: BudgetPath


class Create(_Change):
    op: Literal["create"]
    share: NewShare = 1
    cap: Cap | None = None


class Rename(_Change):
    op: Literal["rename"]
    name: Name


class Move(_Change):
    op: Literal["move"]
    parent: BudgetPath | None
    """Null for the top of the tree."""


class SetShare(_Change):
    op: Literal["set_share"]
    share: NewShare | None
    """Null, with a cluster, drops that cluster's own share."""
    cluster: Name | None = None


class SetCap(_Change):
    op: Literal["set_cap"]
    cap: Cap | None


class SetRegions(_Change):
    op: Literal["set_regions"]
    regions: Regions
    """Empty for any."""


class SetCalendar(_Change):
    op: Literal["set_calendar"]
    calendar: CalendarSpec | None


class SetOrder(_Change):
    op: Literal["set_order"]
    order: core.Order | None
    """Null for its parent's."""


class Archive(_Change):
    op: Literal["archive"]


class AddMember(_Change):
    op: Literal["add_member"]
    user: Name
    role: Literal["member", "manager"] = "member"


class RemoveMember(_Change):
    op: Literal["remove_member"]
    user: Name


SetRule = SetRegions | SetCalendar | SetOrder
Change = Create | Rename | Move | SetShare | SetCap | SetRule | Archive | AddMember | RemoveMember


class Edit(EditTerms):
    """Changes that are applied in order, all or none."""

    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {
                    "version": 7,
                    "note": "paper deadline",
                    "changes": [
                        {"op": "set_share", "path": "language/data", "share": 24},
                        {"op": "add_member", "path": "language/data", "user": "intern"},
                    ],
                }
            ]
        }
    )

    version: Version
    """The version of the tree that the edit was made against."""
    changes: list[Annotated[Change, Field(discriminator="op")]] = Field(min_length=1, max_length=1000)


class DatedEdit(Answer):
    id: str
    state: str
    """pending, active, over, cancelled or failed."""
    author: str
    note: str
    since: datetime
    until: datetime | None
    differences: list[str]
    message: str | None
    """What it could not do."""
    yours_to_undo: bool = False
    """Whether the caller has the right to. Only a list says."""


class End(Input):
    until: Moment | None
    """Null for never."""


class NewEnd(End):
    expected: End | None = None
    """What was read. The change is refused with 409 if someone else has moved the end since."""


class EditResult(Answer):
    version: int
    """The tree's version now."""
    applied: bool
    differences: list[str]
    dated: DatedEdit | None = None
    """If it begins later, or will be undone."""
    preview: str | None = None
    """The id of the preview, if one was asked for and there are differences."""


class Revision(Answer):
    version: int
    at: datetime
    author: str
    note: str
    differences: list[str]
    revertible: bool = False
    yours_to_undo: bool = False
    """Whether the caller has the right to."""


class StandingCurve(Answer):
    """From a window ago to a window ahead, if the budget stopped all its work now."""

    now: datetime
    points: list[tuple[datetime, float | None]]
    recovers_at: datetime | None


class Budget(Answer):
    id: str
    path: str
    leaf: bool
    share: float
    gpus: float
    """What the share comes to in this cluster, over a week."""
    gpus_now: float | None = None
    """What it comes to at this hour, which differs only where there are calendars."""
    cap: int | None
    standing: float | None
    """Use over entitlement in the window, granted protection included. Null with no entitlement."""
    used_gpu_seconds: float
    """Charged time in the window."""
    held_gpus: float
    members: list[str]
    managers: list[str]
    regions: list[str] = []
    """Its own. Those of the budgets above bind it too."""
    calendar: dict[str, Any] | None = None
    """As a file has it, with every field."""
    order: str | None = None


class Budgets(Page[Budget]):
    version: int
    cluster: str
    window: str
    other_clusters: list[Budgets] = []
    """The same for each of the site's other clusters, if `all_clusters` asked for them."""
