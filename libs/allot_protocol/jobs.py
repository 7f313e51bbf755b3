"""A job as it is submitted, and as it is shown."""

import re
from datetime import datetime
from typing import Annotated, Any, Self

from pydantic import AfterValidator, ConfigDict, Field, field_validator, model_validator

from allot_core.jobs import JobState
from allot_core.resources import Shape
from allot_protocol.fields import (
    Answer,
    BudgetPath,
    Input,
    Integer,
    Label,
    Name,
    Number,
    OnDisconnect,
    Text,
    about_field,
)
from allot_protocol.paging import Paging
from allot_protocol.units import Bytes, Duration, Size

_MAX_ARGUMENT = 100_000
"""Linux passes no argument or variable over 128 KiB to a program."""
_MAX_PROGRAM, _MAX_PROGRAM_OF_A_GANG = 2**18, 2**25
_SET_BY_ALLOT = {
    "ALLOT_ATTEMPT",
    "ALLOT_CHECKPOINT_DIR",
    "ALLOT_JOB_ID",
    "ALLOT_REPLICA",
    "ALLOT_REPLICAS",
    "CUDA_VISIBLE_DEVICES",
}


def _variable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,254}", name):
        raise ValueError(f"{name[:80]!r} is not a variable name: use letters, digits and _, and no digit first")
    if name in _SET_BY_ALLOT:
        raise ValueError(f"Allot sets {name} for each replica: leave it out")
    return name


def _passable(text: str) -> str:
    if len(text.encode()) > _MAX_ARGUMENT:
        raise ValueError(f"it is longer than {_MAX_ARGUMENT:,} bytes: put it in a file")
    return text


_Argument = Annotated[Text, AfterValidator(_passable)]


class JobSpec(Input):
    model_config = ConfigDict(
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
        }
    )

    command: list[_Argument] = Field(min_length=1, max_length=10_000)
    """The program and its arguments. No shell is involved."""
    name: Label | None = None
    gpus: Integer = Field(1, ge=0, le=1024)
    """For each replica."""
    replicas: Integer = Field(1, ge=1, le=4096)
    """Copies that start and stop together."""
    budget: BudgetPath | None = None
    """The path of the leaf that pays. Not needed for a free job, or by someone with one budget."""
    min_runtime: Duration | None = None
    """The shortest useful run, for which the job is protected. 0 makes it free. The site's default is 1h."""
    resumable: bool = True
    """Whether to run it again after it is preempted or drained."""
    grace: Duration | None = None
    """Time between SIGTERM and SIGKILL. The site's default is 30s."""
    env: dict[Annotated[str, AfterValidator(_variable_name)], _Argument] = Field({}, max_length=1000)
    priority: Integer = Field(0, ge=-1_000_000, le=1_000_000)
    """Higher goes first, inside its own budget only."""
    clusters: list[Name] = Field([], max_length=100)
    """Where it may run. The site's first cluster by default."""
    cpus: Number | None = Field(None, ge=0.1, le=10_000)
    """For each replica. By default, its GPUs' part of the node."""
    memory: Size | None = None
    """For each replica. By default, its GPUs' part of the node."""
    workdir: Annotated[Text, Field(max_length=4000)] | None = None
    """An absolute path on the nodes. By default, an empty folder of the job's own."""
    timeout: Duration | None = None
    """A limit on running time, summed over all attempts."""
    retries: Integer = Field(0, ge=0, le=100)
    """How many times to run it again after it fails."""
    on_disconnect: OnDisconnect | None = None
    """On a node that is cut off: `continue`, or `stop` before another attempt can start. By default, its cluster's."""

    @field_validator("command")
    @classmethod
    def _names_a_program(cls, command: list[str]) -> list[str]:
        if not command[0].strip():
            raise ValueError("its first entry is empty: begin with the program to run")
        return command

    @field_validator("workdir")
    @classmethod
    def _is_absolute(cls, workdir: str | None) -> str | None:
        if workdir is not None and not workdir.startswith("/"):
            raise ValueError("it is not an absolute path: begin it with /")
        return workdir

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

    @model_validator(mode="after")
    def _is_small_enough_to_send(self) -> Self:
        """The command and variables travel to a node once for each replica."""
        allowed = min(_MAX_PROGRAM, _MAX_PROGRAM_OF_A_GANG // self.replicas)
        if (size := len(self.model_dump_json(include={"command", "env"}).encode())) > allowed:
            cause = f"with the variables it takes {size:,} bytes, and this job may have {allowed:,}"
            raise about_field("command", cause, "Put the data in a file.")
        return self

    @property
    def shape(self) -> Shape:
        return Shape.of(self.gpus, self.replicas, self.cpus, self.memory)


class JobFile(JobSpec):
    """job.yaml, which allows a few shorter forms."""

    @field_validator("command", mode="before")
    @classmethod
    def _one_line_is_for_the_shell(cls, command: Any) -> Any:
        return ["/bin/sh", "-c", command] if isinstance(command, str) else command

    @field_validator("clusters", mode="before")
    @classmethod
    def _one_cluster_needs_no_list(cls, clusters: Any) -> Any:
        return [clusters] if isinstance(clusters, str) else clusters

    @field_validator("env", mode="before")
    @classmethod
    def _no_value_is_empty_text(cls, env: Any) -> Any:
        return {name: value or "" for name, value in env.items()} if isinstance(env, dict) else env

    @field_validator("workdir")
    @classmethod
    def _is_absolute(cls, workdir: str | None) -> str | None:
        """Need not be: the CLI takes it from the file's folder."""
        return workdir


class Placement(Answer):
    node: str
    gpus: list[int]


class Attempt(Answer):
    number: int
    cluster: str
    placement: list[Placement]
    """For each replica."""
    started_at: datetime
    """When it was given its GPUs. It is charged from here to `ended_at`."""
    running_at: datetime | None
    protected_until: datetime | None
    """Null for a free job, and until all replicas run."""
    ended_at: datetime | None
    outcome: str | None
    """finished, failed, preempted, drained, cancelled, lost or timed_out; null while it lasts."""
    exit_code: int | None
    charged_gpus: float
    """Its dominant resource, in GPUs. 0 for a free job."""
    start_reason: str
    stop_reason: str | None
    """Why it was told to stop, or how it ended."""


class Waiting(Answer):
    reason: str
    """new, held, protected, coming_free, standing, reserved, cap, no_idle_gpus, nodes_down or too_large."""
    message: str
    start_by: datetime | None = None


class Job(Answer):
    """`command`, `env` and `workdir` are null unless the reader is the owner or an admin."""

    id: str
    name: str | None
    owner: str
    state: str
    """queued, starting, running, stopping, succeeded, failed, cancelled or preempted."""
    exit_code: int | None
    message: str | None
    """The last thing that happened to it."""
    waiting: Waiting | None
    held: bool
    budget: str | None
    command: list[str] | None
    env: dict[str, str] | None
    workdir: str | None
    gpus: int
    replicas: int
    cpus: float | None
    memory: Size | None
    min_runtime: Duration
    grace: Duration
    timeout: Duration | None
    resumable: bool
    priority: int
    retries: int
    on_disconnect: str | None = None
    """Null for its cluster's default."""
    clusters: list[str]
    submitted_at: datetime
    ended_at: datetime | None
    attempts: list[Attempt]

    @property
    def ended(self) -> bool:
        return self.ended_at is not None


class JobFilter(Paging):
    state: list[JobState] = []
    """Repeat it for several."""
    owner: Name | None = None
    budget: BudgetPath | None = None
    """This budget and those below it."""
    name: Label | None = None


class DryRun(Answer):
    """What the scheduler would do with a job, were it submitted now."""

    starts_now: bool
    budget: str | None
    placement: list[Placement]
    stops: list[str]
    """The ids of the jobs that it would stop at once."""
    waiting: Waiting | None


class Cancel(Input):
    force: bool = False
    """Needed for an admin to cancel someone else's job while it is protected."""


class LogChunk(Answer):
    attempt: int
    replica: int
    text: str


class LogPage(Answer):
    items: list[LogChunk]
    next: str
    """The cursor to go on from."""
    complete: bool
    """The job has ended, and there is no more."""


def labelled(replica: int, text: str) -> str:
    """Whole lines that say which replica of a gang wrote them."""
    lines = re.findall(r"[^\r\n]*(?:\r\n|\r|\n)", text if text.endswith(("\r", "\n")) else f"{text}\n")
    return "".join(f"[replica {replica}] {line}" for line in lines)
