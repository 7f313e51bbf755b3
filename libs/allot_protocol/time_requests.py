"""A member's request for more GPU time, and the answer to it."""

from datetime import datetime

from pydantic import ConfigDict, Field

from allot_protocol.fields import Answer, BudgetPath, Input, Label, Moment, Name, Number
from allot_protocol.paging import Paging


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


class TimeRequestFilter(Paging):
    open: bool = False
    """Only those that wait for an answer."""


class TimeRequest(Answer):
    id: str
    state: str
    """open, approved, declined, withdrawn or expired."""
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
