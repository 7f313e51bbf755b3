"""A job as it is submitted, with the rules that relate its fields to one another."""

import re
from typing import TYPE_CHECKING, Any, Self

from pydantic import ConfigDict, Field, ValidationError, field_validator, model_validator

from allot_core.api.model import MILLI, Shape, Topology
from allot_protocol.base.fields import Input, about_field, fold
from allot_protocol.base.problems import ProblemError, faults
from allot_protocol.base.units import Bytes, Duration
from allot_protocol.job_fields.conditions import MOST_CONDITIONS, MOST_OWN_CONDITIONS, SINGLETON, is_alike_for_members
from allot_protocol.job_fields.declarations import JOB_FIELDS, JobFields
from allot_protocol.jobs.field_models import as_submitted, model_of
from allot_protocol.jobs.snapshots import Snapshot, checked_absolute
from allot_protocol.slurm.fields import SLURM_FIELDS, SlurmFields

_MAX_PROGRAM, _MAX_PROGRAM_OF_A_GANG = 2**18, 2**25


def with_range_of_replicas(data: Any) -> Any:
    """Turns `replicas: 2..8` in a job's raw fields into `min_replicas` and `replicas`."""
    for key, value in data.items() if isinstance(data, dict) else ():
        if type(value) is str and ".." in value and fold(key) == "replicas":
            if not (found := re.fullmatch(r" *([1-9][0-9]{0,8}) *\.\. *([0-9]{1,9}) *", value)):
                raise about_field(key, f"{value[:40]!r} is not a range", "Write it like 2..8.")
            if data.get("min_replicas") is not None:
                raise about_field("min_replicas", "replicas is a range, which says the same", "Keep one.")
            return data | {"min_replicas": found[1], key: found[2]}
    return data


if TYPE_CHECKING:

    class _Declared(JobFields, Input):
        snapshot: Snapshot | None = None

    class _DeclaredForSlurm(SlurmFields, Input): ...

else:
    _Declared = model_of(JOB_FIELDS.values(), as_submitted, Input)
    _DeclaredForSlurm = model_of(SLURM_FIELDS.values(), as_submitted, Input)


class SlurmRequest(_DeclaredForSlurm):
    """What sbatch, salloc or srun asks for, in Slurm's own terms."""


class JobSpec(_Declared):
    """A job to submit. Only `command` is required."""

    model_config = ConfigDict(
        validate_by_name=True,
        serialize_by_alias=True,
        json_schema_extra={
            "examples": [
                {"command": ["nvidia-smi"]},
                {
                    "name": "pretrain",
                    "command": ["torchrun", "train.py"],
                    "workdir": "/shared/project",
                    "gpus": 8,
                    "replicas": 2,
                    "budget": "language/pretraining",
                    "min_runtime": "4h",
                },
            ]
        },
    )

    slurm: SlurmRequest | None = Field(None, description=JOB_FIELDS["slurm"].description)

    @model_validator(mode="before")
    @classmethod
    def _replicas_may_be_a_range(cls, data: Any) -> Any:
        return with_range_of_replicas(data)

    @field_validator("command")
    @classmethod
    def _names_a_program(cls, command: list[str]) -> list[str]:
        if not command[0].strip():
            raise ValueError("its first entry is empty: begin with the program to run")
        return command

    @field_validator("workdir")
    @classmethod
    def _is_absolute(cls, workdir: str | None) -> str | None:
        return workdir if workdir is None else checked_absolute(workdir)

    @field_validator("memory")
    @classmethod
    def _holds_a_process(cls, memory: Bytes | None) -> Bytes | None:
        if memory is not None and memory < 4 * 2**20:
            raise ValueError(f"no program runs in {memory}: ask for 4M or more")
        return memory

    @field_validator("timeout")
    @classmethod
    def _allows_some_time(cls, timeout: Duration | None) -> Duration | None:
        if timeout is not None and not timeout:
            raise ValueError("a job cannot run in no time: leave it out for no limit")
        return timeout

    @field_validator("depends_on")
    @classmethod
    def _has_few_enough_conditions(cls, entries: list[str]) -> list[str]:
        sizes = {entry: 1 + entry.count("|") for entry in entries}
        if (conditions := sum(sizes.values())) > MOST_CONDITIONS:
            raise ValueError(f"it has {conditions:,} conditions: give {MOST_CONDITIONS:,} or fewer")
        if (own := sum(size for entry, size in sizes.items() if not is_alike_for_members(entry))) > MOST_OWN_CONDITIONS:
            cause = f"its entries with singleton or corresponding have {own} conditions"
            raise ValueError(f"{cause}: give {MOST_OWN_CONDITIONS} or fewer")
        return list(sizes)

    @model_validator(mode="after")
    def _is_small_enough_to_send(self) -> Self:
        """Limits the size of the command and variables, which travel to a node once for each replica."""
        allowed = min(_MAX_PROGRAM, _MAX_PROGRAM_OF_A_GANG // self.replicas)
        size = len(self.model_dump_json(include={"command", "env", "slurm"}, exclude_defaults=True).encode())
        if size > allowed:
            cause = f"with the variables it takes {size:,} bytes, and this job may have {allowed:,}"
            raise about_field("command", cause, "Put the data in a file.")
        return self

    @model_validator(mode="after")
    def _agrees_with_itself(self) -> Self:
        if self.snapshot and self.workdir:
            raise about_field("workdir", "a job with a snapshot runs in a copy of that", "Give one of the two.")
        if (self.mounts or self.shm_size) and not self.image:
            raise about_field("image", "mounts and shm_size are for a container", "Name an image, or leave them out.")
        if self.environment == "uv" and (self.image or not (self.snapshot or self.workdir)):
            raise about_field("environment", "uv needs a snapshot or a workdir, and no image", "Change one of them.")
        if self.session and (self.replicas > 1 or not self.resumable):
            raise about_field("session", "a session has one replica, and is resumable", "Leave those two out.")
        if self.inherited_env and self.image:
            raise about_field("inherited_env", "a container has the variables of its image", "Give its own in env.")
        if twice := self.env.keys() & self.secrets:
            raise about_field("secrets", f"{min(twice)} is in env too", "Keep one.")
        return self

    @model_validator(mode="after")
    def _asks_for_one_thing(self) -> Self:
        if self.min_replicas and self.min_replicas > self.replicas:
            cause = f"the fewest, {self.min_replicas}, is more than the most, {self.replicas}"
            raise about_field("replicas", cause, "Write the range like 2..8.")
        if self.mig and self.gpus > 1:
            remedy = "Leave gpus out, and ask for more replicas or a larger profile."
            raise about_field("mig", "a replica takes one MIG instance, in the place of GPUs", remedy)
        if self.require_same and self.prefer_same:
            raise about_field("prefer_same", "a job keeps to one label, and require_same names one", "Keep one.")
        if not self.name and any(SINGLETON in entry for entry in self.depends_on):
            raise about_field("name", "a singleton waits for the jobs of its name, and it has none", "Give it one.")
        if self.session and (self.flexible or self.deadline is not None):
            field = "flexible" if self.flexible else "deadline"
            raise about_field(field, "a session runs when its user wants it", "Leave it out.")
        return self

    def with_program(self, command: list[str], env: dict[str, str], who: str) -> "JobSpec":
        """Returns this spec with another command and variables, or refuses them in the name of `who`."""
        try:
            return JobSpec.model_validate(dict(self) | {"command": command, "env": env})
        except ValidationError as error:
            fault = faults(error.errors())[0]
            raise ProblemError(422, f"{who}: {fault.sentence}", fault.remedy, fault.field) from None

    @property
    def given(self) -> dict[str, Any]:
        """The fields that were set, from which an equal spec can be made."""
        return {name: getattr(self, name) for name in self.model_fields_set}

    @property
    def shape(self) -> Shape:
        return shape_of(self)


def shape_of(spec: Any) -> Shape:
    """Returns the resources that a new or stored spec asks for. An elastic gang counts at its smallest."""
    label, replicas = spec.require_same or spec.prefer_same, spec.min_replicas or spec.replicas
    return Shape(
        0 if spec.mig else spec.gpus,
        replicas,
        round(spec.cpus * MILLI) if spec.cpus else None,
        spec.memory,
        spec.mig,
        Topology(label, bool(spec.require_same)) if label else None,
        one_per_node=spec.one_per_node and spec.replicas > 1,
        exclusive=spec.exclusive,
    )
