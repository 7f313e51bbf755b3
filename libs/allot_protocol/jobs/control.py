"""Cancelling many jobs at once, extending a protection, and where else a job would start."""

from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from allot_core.base.formatting import count, listed
from allot_protocol.base.fields import Answer, BudgetPath, Input, Label, Name, about_field
from allot_protocol.base.units import AtLeastASecond

MOST_IDS = 10_000


class JobSelection(Input):
    """The jobs that have not ended, meet every condition that is given, and are the caller's to cancel."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"name": "lr-*", "state": ["queued"], "owner": "ada"}]})

    ids: list[Annotated[str, Field(pattern="^[0-9]{1,18}$")]] | None = Field(None, max_length=MOST_IDS)
    """Those of a dry run, to cancel no others than it counted."""
    name: Label | None = None
    """Of the job or of its group. `*` stands for any text."""
    exact: bool = False
    """`name` is the job's own, letter for letter, as when jobs are listed."""
    name_contains: Label | None = None
    """Any part of the job's own name, in any letter case."""
    state: list[Literal["queued", "starting", "running", "stopping"]] = []
    owner: Name | None = None
    """The caller, unless `ids`, `budget` or `group` is given."""
    budget: BudgetPath | None = None
    """This budget and those below it."""
    group: Label | None = None
    force: bool = False
    """For an admin: others' protected jobs too."""

    @model_validator(mode="after")
    def _selects_something(self) -> Self:
        is_named = self.name or self.name_contains
        if self.ids is None and not (is_named or self.state or self.owner or self.budget or self.group):
            raise about_field("owner", "nothing says which jobs", "Give ids, name, state, owner, budget or group.")
        return self


class Cancellation(Answer):
    """The jobs that are being cancelled or, in a dry run, would be."""

    ids: list[str]
    """The newest first."""
    states: dict[str, int]
    owners: dict[str, int]
    protected: int
    """How many are left alone because they are someone else's, and protected."""
    not_permitted: int
    """How many are left alone because they are someone else's, in a budget that the caller does not manage."""
    in_services: int
    """How many are left alone because they belong to a service."""

    @property
    def summary(self) -> str:
        """As in `12 jobs of ada: 10 queued, 2 running`."""
        owners = [name if len(self.owners) == 1 else f"{name} ({jobs:,})" for name, jobs in self.owners.items()]
        states = ", ".join(f"{jobs:,} {state}" for state, jobs in self.states.items())
        return f"{count(len(self.ids), 'job')} of {listed(owners)}: {states}" if self.ids else "no job"

    @property
    def left_alone(self) -> list[str]:
        """A sentence for each reason."""
        reasons = {
            "protected, and someone else's": self.protected,
            "someone else's, in a budget that you do not manage": self.not_permitted,
            "part of a service, which `allot service stop` ends": self.in_services,
        }
        return [
            f"{count(jobs, 'job')} {'is' if jobs == 1 else 'are'} left alone: {why}."
            for why, jobs in reasons.items()
            if jobs
        ]


class Extend(Input):
    model_config = ConfigDict(json_schema_extra={"examples": [{"duration": "2h"}]})

    duration: AtLeastASecond
    """Counted from the end of its protection, or from now if that has passed."""


class Protection(Answer):
    job: str
    attempt: int
    protected_until: datetime


class IdleCluster(Answer):
    name: str
    idle_gpus: int
