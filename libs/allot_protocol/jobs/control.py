"""The requests that list, cancel, extend and retry jobs."""

from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from allot_core.model.jobs import JobState
from allot_protocol.base.fields import BudgetPath, Input, Label, Name, about_field
from allot_protocol.base.paging import Paging
from allot_protocol.base.units import AtLeastASecond
from allot_protocol.jobs.field_types import InheritedEnv
from allot_protocol.jobs.snapshots import Snapshot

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


class Extend(Input):
    model_config = ConfigDict(json_schema_extra={"examples": [{"duration": "2h"}]})

    duration: AtLeastASecond
    """Counted from the end of its protection, or from now if that has passed."""


class JobFilter(Paging):
    model_config = ConfigDict(validate_by_name=True)

    state: list[JobState] = []
    """Repeat it for several."""
    owner: Name | None = None
    budget: BudgetPath | None = None
    """This budget and those below it."""
    name: Label | None = None
    name_contains: Label | None = None
    """Any part of the name, in any letter case. A page searches 50,000 jobs, so it may be short and have a `next`."""
    group: Label | None = None
    """Its members, each by its latest job."""
    session: bool = False
    """Only sessions that have not ended."""
    job_class: Name | None = Field(None, alias="class")


class Cancel(Input):
    force: bool = False
    """Needed for an admin to cancel someone else's job while it is protected."""


class JobRetry(Input):
    snapshot: Snapshot | None = None
    """By default, the one that it ran in."""
    inherited_env: InheritedEnv | None = Field(None, repr=False, max_length=10_000)
    """By default, the one that it had."""
    from_scratch: bool = False
    """Leave its checkpoint and outputs behind. A job that is not resumable, or has succeeded, always does."""
