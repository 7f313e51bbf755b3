"""The other forms in which a job's fields arrive: a job.yaml, and a change to a job that waits."""

from typing import TYPE_CHECKING, Any, Self

from pydantic import Field, field_validator, model_validator

from allot_protocol.base.fields import Input, Label, Name, Text
from allot_protocol.job_fields.declarations import JOB_FIELDS
from allot_protocol.job_fields.kinds import Kind
from allot_protocol.jobs.field_models import as_changed, model_of
from allot_protocol.jobs.specs import JobSpec

_LISTS = [name for name, field in JOB_FIELDS.items() if field.kind is Kind.LIST and name != "command"]


class JobFile(JobSpec):
    """The contents of a job.yaml, which allows a few shorter forms than JSON does."""

    snapshot: Text | None = None  # type: ignore[assignment]
    """The folder to take a snapshot of."""
    inherited_env: None = Field(None, exclude=True)
    """A file cannot give this, since it says everything itself."""
    slurm: None = Field(None, exclude=True)
    """A file cannot give this, since only Slurm's commands do."""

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
        """Accepts a relative path, which the CLI takes from the file's folder."""
        return workdir


class ProjectDefaults(JobFile):
    """The table `[tool.allot]` of a pyproject.toml, which gives defaults to the jobs that are submitted there."""

    @model_validator(mode="after")
    def _agrees_with_itself(self) -> Self:
        """Skips that check, which can only be made together with the rest of a job."""
        return self


if TYPE_CHECKING:

    class _Changeable(Input): ...

else:
    _Changeable = model_of((field for field in JOB_FIELDS.values() if field.changeable), as_changed, Input)


class JobChange(_Changeable):
    """A change to a job. A field that is left out stays as it is.

    Once the job runs, only its `name` and its `time_limit` can be changed.
    """

    clusters: list[Name] | None = Field(None, min_length=1, max_length=100)
    """The clusters in which the job may run."""
    not_before: Label | None = None
    """The job's earliest start, written as in a job. Empty text takes it away."""
    deadline: Label | None = None
    """When the job should have ended, written as in a job. Empty text takes it away."""
    estimate: Label | None = None
    """How long the job is expected to run in all. Empty text takes it away."""
    time_limit: Label | None = None
    """The limit on each attempt's running time, which also holds for one that runs. Empty text takes it away."""
    flexible: Label | bool | None = None
    """The hours to wait for, written as in a job. Empty text takes the wish away."""
    expected: dict[Label, Any] = Field({}, max_length=100, exclude=True)
    """Fields of the job as they were read. The change is refused with 409 if someone else has changed one since."""
