"""A job as it is submitted, and as it is shown."""

import re
from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from allot_core.jobs import JobState
from allot_core.resources import Shape
from allot_protocol.allowances import Destination, Image, WrittenMount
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
from allot_protocol.problems import ProblemError, faults
from allot_protocol.units import Bytes, Duration, Size

LONGEST_ARGUMENT = 100_000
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
    if len(text.encode()) > LONGEST_ARGUMENT:
        raise ValueError(f"it is longer than {LONGEST_ARGUMENT:,} bytes: put it in a file")
    return text


def _signal_name(written: object) -> object:
    return f"SIG{written.upper().removeprefix('SIG')}" if isinstance(written, str) else written


def _an_id(written: object) -> str:
    if not re.fullmatch("g?[1-9][0-9]{0,17}", str(written)):
        raise ValueError(f"{str(written)[:40]!r} is not the id of a job or a group: `allot jobs` lists them")
    return str(written)


def _inside_a_snapshot(folder: str) -> str:
    if folder.startswith("/") or ".." in folder.split("/"):
        raise ValueError("it does not lie inside the snapshot: give a path from its top")
    return folder


Argument = Annotated[Text, AfterValidator(_passable)]
VariableName = Annotated[str, AfterValidator(_variable_name)]
DIGEST = "^[0-9a-f]{64}$"
Event = Literal["started", "preempted", "failed", "finished", "protection_ending", "idle"]
_Signal = Annotated[
    Literal["SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2"], BeforeValidator(_signal_name)
]
_Ids = Annotated[list[Annotated[str, BeforeValidator(_an_id)]], Field(max_length=1000)]


class Snapshot(Answer):
    digest: str = Field(pattern=DIGEST)
    """The SHA-256 of an archive that its owner has uploaded."""
    folder: Annotated[Text, Field(max_length=4000), AfterValidator(_inside_a_snapshot)] = ""
    """Where in it the job runs."""
    commit: str | None = Field(None, pattern="^[0-9a-f]{7,64}$")
    modified: bool = False
    """Whether its files differ from the commit's."""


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

    command: list[Argument] = Field(min_length=1, max_length=10_000)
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
    """Time between the stop signal and SIGKILL. The site's default is 30s."""
    env: dict[VariableName, Argument] = Field({}, max_length=1000)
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
    stop_signal: _Signal | None = None
    """SIGTERM by default."""
    snapshot: Snapshot | None = None
    """Run in a copy of these files."""
    environment: Literal["host", "uv"] | None = None
    """With `uv`, the project's environment is built on the node and comes first in PATH."""
    image: Image | None = None
    """Run in a container."""
    mounts: list[WrittenMount] = Field([], max_length=100)
    """For a container: /folder or /folder:/inside, with :ro to only read."""
    shm_size: Size | None = None
    """A container's /dev/shm. By default half its memory."""
    secrets: list[VariableName] = Field([], max_length=100)
    """Names of the owner's secrets. Each becomes a variable."""
    signed_in: bool = False
    """Give it ALLOT_URL, and an ALLOT_TOKEN that acts as its owner until it ends."""
    after: _Ids = []
    """Jobs and groups that must have succeeded first."""
    after_failure: _Ids = []
    after_end: _Ids = []
    notify: list[Destination] = Field([], max_length=10)
    """Mail addresses and webhooks. `slack:` before one asks for Slack's form."""
    notify_on: list[Event] = Field([], max_length=20)
    """By default failed, finished and idle."""
    session: bool = False
    """Run in a terminal that one can attach to. When it stops it is parked, with its files, until it is woken."""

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
        if twice := self.env.keys() & self.secrets:
            raise about_field("secrets", f"{min(twice)} is in env too", "Keep one.")
        return self

    def with_program(self, command: list[str], env: dict[str, str], who: str) -> "JobSpec":
        try:
            return JobSpec.model_validate(dict(self) | {"command": command, "env": env})
        except ValidationError as error:
            fault = faults(error.errors())[0]
            raise ProblemError(422, f"{who}: {fault.sentence}", fault.remedy, fault.field) from None

    @property
    def shape(self) -> Shape:
        return Shape.of(self.gpus, self.replicas, self.cpus, self.memory)


_LISTS = ("clusters", "mounts", "secrets", "after", "after_failure", "after_end", "notify", "notify_on")


class JobFile(JobSpec):
    """job.yaml, which allows a few shorter forms."""

    snapshot: Text | None = None  # type: ignore[assignment]
    """A folder."""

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
    after: _Ids | None = None
    after_failure: _Ids | None = None
    after_end: _Ids | None = None


class Extras(BaseModel):
    """The fields of a spec that most jobs leave out. They are stored only where they are set."""

    stop_signal: str | None = None
    snapshot: Snapshot | None = None
    environment: str | None = None
    image: str | None = None
    mounts: list[str] = Field(default_factory=list)
    shm_size: Size | None = None
    secrets: list[str] = Field(default_factory=list)
    signed_in: bool = False
    after: list[str] = Field(default_factory=list)
    after_failure: list[str] = Field(default_factory=list)
    after_end: list[str] = Field(default_factory=list)
    notify: list[str] = Field(default_factory=list)
    notify_on: list[str] = Field(default_factory=list)
    session: bool = False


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
    """finished, failed, preempted, drained, cancelled, lost, timed_out or parked; null while it lasts."""
    exit_code: int | None
    charged_gpus: float
    """Its dominant resource, in GPUs. 0 for a free job."""
    start_reason: str
    stop_reason: str | None
    """Why it was told to stop, or how it ended."""


class Waiting(Answer):
    reason: str
    """new, held, dependency, group_limit, retry, parked, protected, coming_free, standing, reserved, cap,
    no_idle_gpus, maintenance, nodes_down or too_large."""
    message: str
    start_by: datetime | None = None


class Job(Extras, Answer):
    """What it runs, where, with what, and whom it notifies is left out unless the reader is the owner or an admin."""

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
    group: str | None = None
    member: int | None = None
    """Its place in the group, from 0."""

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
    group: Label | None = None
    """Its members, each by its latest job."""
    session: bool = False
    """Only sessions that have not ended."""


class DryRun(Answer):
    """What the scheduler would do with a job, were it submitted now."""

    starts_now: bool
    budget: str | None
    placement: list[Placement]
    stops: list[str]
    """The ids of the jobs that it would stop at once."""
    waiting: Waiting | None
    charged_gpus: float = 0
    """The GPU-hours that each hour of it would cost."""
    protected_gpu_hours: float = 0
    """What its `min_runtime` would cost."""
    sooner: list[str] = []
    """Each completes "It would start now ..."."""


class GpuSample(Answer):
    since: datetime
    until: datetime
    utilisation: float | None
    """In per cent, over its GPUs that gave a figure."""
    memory: int | None
    """Bytes, on its fullest GPU."""


class GpuUse(Answer):
    attempt: int
    replica: int
    samples: list[GpuSample]
    idle_since: datetime | None


class Notification(Answer):
    id: str
    event: str
    destination: str
    text: str
    state: str
    """pending, sent, failed or dropped."""
    tries: int
    trouble: str | None


class Files(Answer):
    """The newest whole copy of a job's outputs or checkpoint."""

    attempt: int | None
    """Null if there is none."""
    replicas: list[int]
    """Each has a part. Unpack them in order."""
    size: int
    complete: bool
    """No more is on its way from an attempt that has ended."""
    message: str | None
    """What was not stored, and why."""


class SnapshotState(Answer):
    stored: bool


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


WAITS = {
    "new": "has just arrived",
    "held": "is held",
    "coming_free": "its GPUs are coming free",
    "protected": "waits for protections to end",
    "standing": "does not outrank what runs",
    "reserved": "the idle GPUs are promised",
    "cap": "its budget is at its cap",
    "no_idle_gpus": "waits for idle GPUs",
    "maintenance": "waits out maintenance",
    "nodes_down": "waits for nodes to return",
    "too_large": "waits for nodes to join",
    "dependency": "waits for other jobs",
    "group_limit": "waits its turn in its group",
    "retry": "pauses before a retry",
    "parked": "is parked",
}
"""Each reason for waiting, in a few words for a list."""
