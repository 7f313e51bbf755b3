"""Defines the edits of the budget tree, their results and their history."""

from __future__ import annotations

from datetime import datetime
from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from allot_core.api.model import budgets as core
from allot_protocol.base.fields import (
    Answer,
    BudgetPath,
    Input,
    Label,
    Moment,
    Name,
)
from allot_protocol.models.budget_files import Cap, NewForest, NewShare, Regions, Version
from allot_protocol.models.calendars import CalendarSpec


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
