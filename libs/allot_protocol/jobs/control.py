"""Defines the requests that list, cancel, requeue, signal, retry and extend jobs."""

import signal
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from allot_core.api.model import JobState
from allot_protocol.base.fields import BudgetPath, Input, Integer, Label, Name, about_field
from allot_protocol.base.paging import Paging
from allot_protocol.base.units import AtLeastASecond
from allot_protocol.jobs.field_types import InheritedEnv
from allot_protocol.jobs.snapshots import Snapshot

MOST_IDS = 10_000


class JobSelection(Input):
    """Selects the jobs that have not ended, meet every given condition, and that the caller may cancel."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"name": "lr-*", "state": ["queued"], "owner": "ada"}]})

    ids: list[Annotated[str, Field(pattern="^[0-9]{1,18}$")]] | None = Field(None, max_length=MOST_IDS)
    """Select only these jobs. Send the ids from a dry run to cancel no others than it counted."""
    name: Label | None = None
    """The name of the job or of its group, in which `*` stands for any text."""
    exact: bool = False
    """Match `name` against the job's own name, letter for letter, as when jobs are listed."""
    name_contains: Label | None = None
    """Any part of the job's own name, in any letter case."""
    state: list[Literal["queued", "starting", "running", "stopping"]] = []
    """Select only jobs in one of these states."""
    owner: Name | None = None
    """The jobs' owner. By default it is the caller, unless `ids`, `budget` or `group` is given."""
    budget: BudgetPath | None = None
    """Select only jobs of this budget and those below it."""
    group: Label | None = None
    """Select only members of this group."""
    force: bool = False
    """Also select other users' protected jobs. Only an admin may."""

    @model_validator(mode="after")
    def _selects_something(self) -> Self:
        is_named = self.name or self.name_contains
        if self.ids is None and not (is_named or self.state or self.owner or self.budget or self.group):
            raise about_field("owner", "nothing says which jobs", "Give ids, name, state, owner, budget or group.")
        return self


class Extend(Input):
    """A request to protect a running job for longer."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"duration": "2h"}]})

    duration: AtLeastASecond
    """How much longer, counted from the end of its protection, or from now if that has passed."""


class JobFilter(Paging):
    """Chooses which jobs to list."""

    model_config = ConfigDict(validate_by_name=True)

    state: list[JobState] = []
    """List only jobs in this state. Repeat it for several."""
    owner: Name | None = None
    """List only this user's jobs."""
    budget: BudgetPath | None = None
    """List only jobs of this budget and those below it."""
    name: Label | None = None
    """List only jobs with exactly this name."""
    name_contains: Label | None = None
    """Any part of the name, in any letter case. A page searches 50,000 jobs, so it may be short and have a `next`."""
    group: Label | None = None
    """List only this group's members, each by its latest job."""
    session: bool = False
    """List only sessions that have not ended."""
    job_class: Name | None = Field(None, alias="class")
    """List only jobs of this class."""


class Cancel(Input):
    """The options for cancelling or stopping something."""

    force: bool = False
    """Break a protection. An admin needs this to stop someone else's job while it is protected."""


class Requeue(Cancel):
    """The options for stopping a job's attempt and queueing the job again."""

    held: bool = False
    """Hold the job too, so that it does not start again until it is released."""
    attempt: Integer | None = Field(None, ge=1, lt=10**9)
    """Stop only this attempt, and do nothing if it is over. That makes the request safe to repeat."""


def _a_signal(written: object) -> str:
    """Returns the name of a signal, which unlike its number means the same on every node."""
    word = str(written).upper()
    try:
        return (
            signal.Signals(int(word)) if word.isdecimal() else signal.Signals[f"SIG{word.removeprefix('SIG')}"]
        ).name
    except (KeyError, ValueError):
        raise ValueError(f"{word[:40]!r} is not a signal: give a name such as USR1, or its number") from None


class SendSignal(Cancel):
    """A signal to send to the processes of a running job."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"signal": "USR1", "to": "main"}]})

    signal: Annotated[str, BeforeValidator(_a_signal)]
    """The signal's name, with or without SIG, or its number."""
    to: Literal["all", "main", "steps"] = "all"
    """Who gets it in each replica: every process, only the job's own command, or only the tasks of its steps."""
    step: Integer | None = Field(None, ge=0, lt=2**32)
    """Send it only to the tasks of this step."""

    @model_validator(mode="after")
    def _names_one_target(self) -> Self:
        if self.step is not None and self.to == "main":
            raise about_field("step", "the job's own command is in no step", "Leave out either `step` or `to`.")
        return self


class JobRetry(Input):
    """The options for running an ended job again."""

    snapshot: Snapshot | None = None
    """A new snapshot to run in. By default it is the one that the job ran in."""
    inherited_env: InheritedEnv | None = Field(None, repr=False, max_length=10_000)
    """New variables to inherit. By default they are those that the job had."""
    from_scratch: bool = False
    """Leave its checkpoint and outputs behind. A job that is not resumable, or has succeeded, always does."""
