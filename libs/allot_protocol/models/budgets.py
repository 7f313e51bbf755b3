"""Defines the budget tree in its three forms: as a file, as edits, and as the API shows it."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, ConfigDict, Field

from allot_core.api.model import budgets as core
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


class EditTerms(Input):
    """The terms that go with any edit of the budgets."""

    version: Version | None = None
    """If given, the edit is refused unless the tree is at this version."""
    note: Label = ""
    """A note for the history of edits."""
    move_jobs: dict[BudgetPath, BudgetPath] = {}
    """Where the jobs of a leaf go if this edit archives it or gives it children: old path, new path."""
    since: Moment | None = None
    """When to make the edit. By default it is made now."""
    until: Moment | None = None
    """When to undo the edit. By default it is never undone."""


class TreeEdit(EditTerms):
    """The whole tree as it should be. Budgets that it leaves out are archived."""

    version: Version
    """The version of the tree that the edit was made against."""
    budgets: NewForest
    """The budgets at the top of the tree."""


class _Change(Input):
    path: BudgetPath
    """The path of the budget."""


class Create(_Change):
    """Adds a budget."""

    op: Literal["create"]
    """The kind of change."""
    share: NewShare = 1
    """The budget's weight among its siblings."""
    cap: Cap | None = None
    """The most GPUs that it may hold at once."""


class Rename(_Change):
    """Gives a budget another name."""

    op: Literal["rename"]
    """The kind of change."""
    name: Name
    """The new name."""


class Move(_Change):
    """Moves a budget below another."""

    op: Literal["move"]
    """The kind of change."""
    parent: BudgetPath | None
    """The path of the new parent, or null for the top of the tree."""


class SetShare(_Change):
    """Sets a budget's share."""

    op: Literal["set_share"]
    """The kind of change."""
    share: NewShare | None
    """The new weight among its siblings. Null, with a cluster, drops that cluster's own share."""
    cluster: Name | None = None
    """Set the share in this cluster only."""


class SetCap(_Change):
    """Sets the most GPUs that a budget may hold at once."""

    op: Literal["set_cap"]
    """The kind of change."""
    cap: Cap | None
    """The number of GPUs, or null for no cap."""


class SetRegions(_Change):
    """Sets the regions that a budget's work must stay in."""

    op: Literal["set_regions"]
    """The kind of change."""
    regions: Regions
    """The regions. An empty list allows any."""


class SetCalendar(_Change):
    """Sets a budget's working week."""

    op: Literal["set_calendar"]
    """The kind of change."""
    calendar: CalendarSpec | None
    """The working week, or null for none."""


class SetOrder(_Change):
    """Sets the order in which a budget's waiting jobs start."""

    op: Literal["set_order"]
    """The kind of change."""
    order: core.Order | None
    """The order, or null for that of its parent."""


class Archive(_Change):
    """Takes a budget out of the tree, and keeps its history."""

    op: Literal["archive"]
    """The kind of change."""


class AddMember(_Change):
    """Makes a user a member or a manager of a budget."""

    op: Literal["add_member"]
    """The kind of change."""
    user: Name
    """The user's name."""
    role: Literal["member", "manager"] = "member"
    """A member may charge jobs to the budget, and a manager may also edit what lies below it."""


class RemoveMember(_Change):
    """Takes a member or a manager out of a budget."""

    op: Literal["remove_member"]
    """The kind of change."""
    user: Name
    """The user's name."""


SetRule = SetRegions | SetCalendar | SetOrder
Change = Create | Rename | Move | SetShare | SetCap | SetRule | Archive | AddMember | RemoveMember


class Edit(EditTerms):
    """A list of changes to the budgets, which are applied in order, all or none."""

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
    """The changes."""


class DatedEdit(Answer):
    """An edit of the budgets that begins later, or that will be undone."""

    id: str
    """The edit's id."""
    state: str
    """One of pending, active, over, cancelled and failed."""
    author: str
    """The user who made it."""
    note: str
    """Its author's note."""
    since: datetime
    """When it is made."""
    until: datetime | None
    """When it is undone, or null for never."""
    differences: list[str]
    """What it changes, in words."""
    message: str | None
    """What it could not do."""
    yours_to_undo: bool = False
    """Whether the caller may undo it. Only a list of edits says so."""


class End(Input):
    """The end of a dated edit."""

    until: Moment | None
    """When to undo the edit, or null for never."""


class NewEnd(End):
    """A new end for a dated edit."""

    expected: End | None = None
    """The end as it was read. The change is refused with 409 if someone else has moved it since."""


class EditResult(Answer):
    """What an edit of the budgets did, or would do."""

    version: int
    """The tree's version now."""
    applied: bool
    """Whether the tree was changed."""
    differences: list[str]
    """What the edit changes, in words."""
    dated: DatedEdit | None = None
    """The dated edit that was made, if it begins later or will be undone."""
    preview: str | None = None
    """The id of the preview, if one was asked for and there are differences."""


class Revision(Answer):
    """One edit in the history of the budget tree."""

    version: int
    """The version of the tree that it made."""
    at: datetime
    """When it was made."""
    author: str
    """The user who made it."""
    note: str
    """Its author's note."""
    differences: list[str]
    """What it changed, in words."""
    revertible: bool = False
    """Whether it can be reverted."""
    yours_to_undo: bool = False
    """Whether the caller may revert it."""


class StandingCurve(Answer):
    """A budget's standing from a window ago to a window ahead, if it stopped all its work now."""

    now: datetime
    points: list[tuple[datetime, float | None]]
    recovers_at: datetime | None


class Budget(Answer):
    """One budget, with its share, use and standing in one cluster."""

    id: str
    """Its stable id, which survives renames and moves."""
    path: str
    """Its path in the tree."""
    leaf: bool
    """Whether it has no children. Only a leaf is charged."""
    share: float
    """Its weight among its siblings."""
    gpus: float
    """The GPUs that the share comes to in this cluster, over a week."""
    gpus_now: float | None = None
    """The GPUs that it comes to at this hour, which differs only where there are calendars."""
    cap: int | None
    """The most GPUs that it may hold at once."""
    standing: float | None
    """Its use over its entitlement in the window, granted protection included. It is null with no entitlement."""
    used_gpu_seconds: float
    """The time that it was charged in the window."""
    held_gpus: float
    """The GPUs that it holds now."""
    members: list[str]
    """The users who may charge jobs to it."""
    managers: list[str]
    """The users who may edit what lies below it."""
    regions: list[str] = []
    """The regions that it names itself. Those of the budgets above bind it too."""
    calendar: dict[str, Any] | None = None
    """Its working week as a file has it, with every field."""
    order: str | None = None
    """The order in which its waiting jobs start, if it sets one."""


class Budgets(Page[Budget]):
    """The budget tree, depth first, with the figures of one cluster."""

    version: int
    """The tree's version, which an edit must name."""
    cluster: str
    """The cluster that the figures are for."""
    window: str
    """The length of time over which use is counted."""
    other_clusters: list[Budgets] = []
    """The same for each of the site's other clusters, if `all_clusters` asked for them."""
