"""A member's request for more GPU time, and the answer to it."""

from datetime import datetime

from pydantic import ConfigDict, Field

from allot_core.base.formatting import count, moment
from allot_protocol.base.fields import Answer, BudgetPath, Input, Label, Moment, Name, Number
from allot_protocol.base.paging import Paging
from allot_protocol.base.units import from_datetime
from allot_protocol.models.budgets import EditResult, Version


class NewTimeRequest(Input):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"budget": "language/data", "gpus": 24, "reason": "paper deadline"}]}
    )

    budget: BudgetPath
    gpus: Number = Field(gt=0, le=10_000_000)
    """What its share should come to, in all."""
    reason: Label = Field(min_length=1)
    cluster: Name | None = None
    """The site's first by default."""
    until: Moment | None = None
    """For good by default."""


class Decision(Input):
    note: Label = ""
    accept_cuts: bool = False
    """Approve it even though a grant, this one or an earlier one, would have fewer GPUs than it names at some time."""
    version: Version | None = None
    """If given, an approval is refused unless the tree is at this version."""


class ShareChange(Answer):
    """What an approval makes of one budget's GPUs, within its caps, in one period."""

    budget: str
    since: datetime | None
    """Null for at once."""
    until: datetime | None
    """Null for good."""
    gpus_before: float
    """Without the approval, in the same period."""
    gpus_after: float
    cuts_request: str | None
    """The approved request, or this one, whose GPUs the budget then lacks."""
    gpus_granted: float | None
    """To that request."""

    def __str__(self) -> str:
        times = (("from", self.since), ("until", self.until))
        period = " ".join(f"{word} {moment(from_datetime(time))}" for word, time in times if time) or "for good"
        has = f"{self.budget} has {count(self.gpus_after, 'GPU')}"
        if self.cuts_request:
            return f"{has} {period}, though request {self.cuts_request} grants it {self.gpus_granted:,.10g}."
        return f"{has} instead of {self.gpus_before:,.10g} {period}."


class Approval(EditResult):
    shares: list[ShareChange]
    """Those that cut a grant come first."""

    @property
    def cuts(self) -> list[ShareChange]:
        return [change for change in self.shares if change.cuts_request]


class TimeRequestFilter(Paging):
    open: bool = False
    """Only those that wait for an answer."""


class TimeRequest(Answer):
    id: str
    state: str
    """open, approved, ended (after it was approved), declined, withdrawn or expired."""
    requester: str
    requested_at: datetime
    budget: str
    cluster: str
    gpus: float
    gpus_now: float
    until: datetime | None
    reason: str
    deciders: list[str]
    """The managers who may answer it. Admins may too."""
    decided_by: str | None
    answer: str | None
    message: str | None = None
    """Why a grant has ended, or that it has fewer GPUs than it names."""
