"""Defines a member's request for more GPU time, and a manager's answer to it."""

from datetime import datetime

from pydantic import ConfigDict, Field

from allot_core.api.units import count, moment
from allot_protocol.base.fields import Answer, BudgetPath, Input, Label, Moment, Name, Number
from allot_protocol.base.paging import Paging
from allot_protocol.base.units import from_datetime
from allot_protocol.models.budget_edits import EditResult
from allot_protocol.models.budget_files import Version


class NewTimeRequest(Input):
    """A request to raise a budget's share."""

    model_config = ConfigDict(
        json_schema_extra={"examples": [{"budget": "language/data", "gpus": 24, "reason": "paper deadline"}]}
    )

    budget: BudgetPath
    """The path of the budget."""
    gpus: Number = Field(gt=0, le=10_000_000)
    """The GPUs that its share should come to, in all."""
    reason: Label = Field(min_length=1)
    """Why they are needed."""
    cluster: Name | None = None
    """The cluster in which they are needed. By default it is the site's first."""
    until: Moment | None = None
    """Until when they are needed. By default it is for good."""


class Decision(Input):
    """The terms on which a request for time is approved or declined."""

    note: Label = ""
    """A note for the requester."""
    accept_cuts: bool = False
    """Approve it even though a grant, this one or an earlier one, would have fewer GPUs than it names at some time."""
    version: Version | None = None
    """If given, an approval is refused unless the tree is at this version."""


class ShareChange(Answer):
    """What an approval makes of one budget's GPUs, within its caps, in one period."""

    budget: str
    """The budget's path."""
    since: datetime | None
    """When the period begins, or null for at once."""
    until: datetime | None
    """When the period ends, or null for never."""
    gpus_before: float
    """Its GPUs in that period without the approval."""
    gpus_after: float
    """Its GPUs in that period with the approval."""
    cuts_request: str | None
    """The approved request, or this one, whose GPUs the budget then lacks."""
    gpus_granted: float | None
    """The GPUs that this request was granted."""

    def __str__(self) -> str:
        times = (("from", self.since), ("until", self.until))
        period = " ".join(f"{word} {moment(from_datetime(time))}" for word, time in times if time) or "for good"
        has = f"{self.budget} has {count(self.gpus_after, 'GPU')}"
        if self.cuts_request:
            return f"{has} {period}, though request {self.cuts_request} grants it {self.gpus_granted:,.10g}."
        return f"{has} instead of {self.gpus_before:,.10g} {period}."


class Approval(EditResult):
    """What approving a request did, or would do."""

    shares: list[ShareChange]
    """The changes to budgets' GPUs. Those that cut a grant come first."""

    @property
    def cuts(self) -> list[ShareChange]:
        return [change for change in self.shares if change.cuts_request]


class TimeRequestFilter(Paging):
    """Chooses which requests for time to list."""

    open: bool = False
    """List only those that wait for an answer."""


class TimeRequest(Answer):
    """A request for more GPU time, and what became of it."""

    id: str
    """The request's id."""
    state: str
    """One of open, approved, ended (after it was approved), declined, withdrawn and expired."""
    requester: str
    """The user who asked."""
    requested_at: datetime
    """When they asked."""
    budget: str
    """The path of the budget."""
    cluster: str
    """The cluster in which the GPUs are needed."""
    gpus: float
    """The GPUs that the share should come to."""
    gpus_now: float
    """The GPUs that it comes to now."""
    until: datetime | None
    """Until when they are needed, or null for good."""
    reason: str
    """Why they are needed."""
    deciders: list[str]
    """The managers who may answer it. Admins may too."""
    decided_by: str | None
    """The user who answered it."""
    answer: str | None
    """Their note."""
    message: str | None = None
    """Why a grant has ended, or that it has fewer GPUs than it names."""
