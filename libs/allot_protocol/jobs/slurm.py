"""Defines the request by which sbatch, salloc and srun submit a job or an array."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from allot_protocol.base.fields import Input, Integer, Label, about_field
from allot_protocol.jobs.field_types import Argument, Script
from allot_protocol.jobs.groups import MOST_MEMBERS
from allot_protocol.jobs.spec_forms import JobChange
from allot_protocol.jobs.specs import JobSpec, SlurmRequest
from allot_protocol.slurm.fields import LARGEST_SCRIPT

HIGHEST_INDEX = 4_000_000
MOST_CHANGED_AT_ONCE = 1001
"""The most members of an array in one change, which locks the site. Slurm's arrays are no larger by default."""
LARGEST_SUBMISSION = 2 * LARGEST_SCRIPT
"""The most bytes of a request, in which a script grows by a third."""


_Index = Annotated[Integer, Field(ge=0, le=HIGHEST_INDEX)]
_Step = Annotated[Integer, Field(ge=1, le=HIGHEST_INDEX)]


class SlurmSubmission(Input):
    """A job or an array of jobs in Slurm's terms."""

    job: JobSpec
    """The job. Its clusters, size, time limit and notifications follow from its `slurm` record."""
    script: Script | None = Field(None, repr=False)
    """The script of a batch job, of up to 4 MiB."""
    array: list[tuple[_Index, _Index, _Step]] = Field([], max_length=MOST_MEMBERS)
    """The indices of an array, as ranges that each have a first index, a last one and a step."""
    array_limit: Integer | None = Field(None, ge=1, le=HIGHEST_INDEX)
    """The most members of the array that may be in line or running at once."""
    awaited: list[Argument] = Field([], max_length=1000)
    """Entries for the job's `depends_on` with Slurm's ids. An array's stands for all of it, and `123_4` for one."""

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if ((record := self.record).kind == "batch") != bool(self.script):
            raise about_field("script", "a batch job has one, and no other job does", "Give one, or another kind.")
        if record.kind != "batch" and self.array:
            raise about_field("array", "only batch jobs make an array", "Submit it with sbatch.")
        if self.array_limit and not self.array:
            raise about_field("array_limit", "there is no array", "Leave it out.")
        for first, last, _ in (each for each in self.array if each[0] > each[1]):
            raise about_field("array", f"the range {first}-{last} runs backwards", "Put its lower end first.")
        if (size := sum(len(each) for each in self._ranges)) > MOST_MEMBERS:
            raise about_field("array", f"it has {size:,} members", f"Split it into arrays of {MOST_MEMBERS:,}.")
        return self

    @property
    def record(self) -> SlurmRequest:
        if self.job.slurm is None:
            raise about_field(("job", "slurm"), "it is missing", "Add it, or submit the job to /v1/jobs.")
        return self.job.slurm

    @property
    def _ranges(self) -> list[range]:
        return [range(first, last + 1, step) for first, last, step in self.array]

    @property
    def indices(self) -> list[int]:
        """The array's indices in rising order, each once."""
        return sorted(set[int]().union(*self._ranges))


class ChangedMember(Input):
    """A member of an array that a change applies to."""

    id: Label
    """The member's own job id."""
    time_seconds: Integer | None = Field(None, ge=1)
    """Its new time limit, in the place of the change's."""


class SlurmChange(Input):
    """A change to a job in Slurm's terms. Once the job runs, only its comment and its time can be changed."""

    slurm: SlurmRequest = SlurmRequest()
    """New values for its partition, account, QOS, constraint, comment, dependency, times or file patterns."""
    awaited: list[Argument] | None = Field(None, max_length=1000)
    """New entries for the job's `depends_on`, as in a submission."""
    job: JobChange | None = None
    """New values for the job's own fields, such as its name or its priority."""
    members: list[ChangedMember] = Field([], max_length=MOST_MEMBERS)
    """Members of the job's array to change with it, 1,001 at most. Either all are changed or none is."""
