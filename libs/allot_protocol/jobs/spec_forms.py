"""The other forms in which a job's fields come: a file, and a change."""

from typing import Any

from pydantic import Field, field_validator

from allot_protocol.base.fields import BudgetPath, Input, Integer, Label, Name, Region, Text
from allot_protocol.base.units import Duration
from allot_protocol.jobs.specs import Ids, JobSpec

_LISTS = (
    *("clusters", "gpu_types", "regions", "datasets", "mounts", "secrets"),
    *("after", "after_failure", "after_end", "notify", "notify_on"),
)


class JobFile(JobSpec):
    """job.yaml, which allows a few shorter forms."""

    snapshot: Text | None = None  # type: ignore[assignment]
    """A folder."""
    inherited_env: None = Field(None, exclude=True)
    """A file says everything itself."""

    @field_validator("command", mode="before")
    @classmethod
    def _one_line_is_for_the_shell(cls, command: Any) -> Any:
        return ["/bin/sh", "-c", command] if isinstance(command, str) else command

    @field_validator(*_LISTS, mode="before")
    @classmethod
    def _one_entry_needs_no_list(cls, entries: Any) -> Any:
        return [entries] if isinstance(entries, str) else entries

    @field_validator("env", mode="before")
    @classmethod
    def _no_value_is_empty_text(cls, env: Any) -> Any:
        return {name: value or "" for name, value in env.items()} if isinstance(env, dict) else env

    @field_validator("workdir")
    @classmethod
    def _is_absolute(cls, workdir: str | None) -> str | None:
        """Need not be: the CLI takes it from the file's folder."""
        return workdir


class JobChange(Input):
    """Of a job that waits. What is left out stays."""

    budget: BudgetPath | None = None
    priority: Integer | None = Field(None, ge=-1_000_000, le=1_000_000)
    clusters: list[Name] | None = Field(None, min_length=1, max_length=100)
    min_runtime: Duration | None = None
    after: Ids | None = None
    after_failure: Ids | None = None
    after_end: Ids | None = None
    gpu_types: list[Label] | None = Field(None, max_length=100)
    regions: list[Region] | None = Field(None, max_length=100)
    datasets: list[Name] | None = Field(None, max_length=100)
    not_before: Label | None = None
    """This and the next three are written as in a job. Empty text takes one away."""
    deadline: Label | None = None
    estimate: Label | None = None
    flexible: Label | bool | None = None
    expected: dict[Label, Any] = Field({}, max_length=100, exclude=True)
    """Fields of the job as they were read. The change is refused with 409 if someone else has changed one since."""
