"""A job as it is submitted."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from allot_core.base.geography import Aim
from allot_core.base.resources import MILLI, Shape, Topology
from allot_protocol.base.fields import (
    Answer,
    BudgetPath,
    Input,
    Integer,
    Label,
    Name,
    Number,
    OnDisconnect,
    Region,
    Text,
    about_field,
    fold,
)
from allot_protocol.base.node_ranges import NodeRanges
from allot_protocol.base.problems import ProblemError, faults
from allot_protocol.base.times import When
from allot_protocol.base.units import AtLeastASecond, Bytes, Duration, Size
from allot_protocol.jobs.allowances import Destination, Image, WrittenMount
from allot_protocol.runtime.inherited_env import check_is_passable, inheritable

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


def _a_job_id(written: object) -> str:
    if not re.fullmatch("[1-9][0-9]{0,17}", str(written)):
        raise ValueError(f"{str(written)[:40]!r} is not the id of one job: `allot jobs` lists them")
    return str(written)


def _absolute(path: str) -> str:
    if not path.startswith("/"):
        raise ValueError("it is not an absolute path: begin it with /")
    return path


def _inside_a_snapshot(folder: str) -> str:
    if folder.startswith("/") or ".." in folder.split("/"):
        raise ValueError("it does not lie inside the snapshot: give a path from its top")
    return folder


def _an_aim(written: object) -> object:
    word = str(written).lower()
    return {"true": Aim.ANY, "yes": Aim.ANY, "false": None, "no": None, "none": None}.get(word, word)


def _a_profile(written: str) -> str:
    if not re.fullmatch(r"([0-9]{1,2}c\.)?[0-9]{1,2}g\.[0-9]{1,4}gb([+-][a-z.]{1,12})?", written.lower()):
        raise ValueError(f"{written[:40]!r} is not a MIG profile: write it like 1g.10gb")
    return written.lower()


def with_range_of_replicas(data: Any) -> Any:
    for key, value in data.items() if isinstance(data, dict) else ():
        if type(value) is str and ".." in value and fold(key) == "replicas":
            if not (found := re.fullmatch(r" *([1-9][0-9]{0,8}) *\.\. *([0-9]{1,9}) *", value)):
                raise about_field(key, f"{value[:40]!r} is not a range", "Write it like 2..8.")
            if data.get("min_replicas") is not None:
                raise about_field("min_replicas", "replicas is a range, which says the same", "Keep one.")
            return data | {"min_replicas": found[1], key: found[2]}
    return data


MigProfile = Annotated[str, AfterValidator(_a_profile)]
Argument = Annotated[Text, AfterValidator(_passable)]
VariableName = Annotated[str, AfterValidator(_variable_name)]
DIGEST = "^[0-9a-f]{64}$"
Event = Literal["started", "preempted", "failed", "finished", "protection_ending", "idle", "late"]
_Signal = Annotated[
    Literal["SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2"], BeforeValidator(_signal_name)
]
Ids = Annotated[list[Annotated[str, BeforeValidator(_an_id)]], Field(max_length=1000)]
InheritedEnv = Annotated[dict[str, str], AfterValidator(inheritable), AfterValidator(check_is_passable)]
_InSnapshot = Annotated[Text, Field(max_length=4000), AfterValidator(_inside_a_snapshot)]


class Snapshot(Answer):
    digest: str = Field(pattern=DIGEST)
    """The SHA-256 of an archive that its owner has uploaded."""
    folder: _InSnapshot = ""
    """Where in it the job runs."""
    commit: str | None = Field(None, pattern="^[0-9a-f]{7,64}$")
    modified: bool = False
    """Whether its files differ from the commit's."""
    origin: Annotated[Text, Field(max_length=4000), AfterValidator(_absolute)] | None = None
    """The folder that it was taken of. Where a node sees it, the job can read what was left out."""
    changed_at: float = Field(0, ge=0, le=2**40)
    """The Unix time of its newest file. In a later snapshot, only a newer one replaces what the job has written."""


class JobSpec(Input):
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
    inherited_env: InheritedEnv | None = Field(None, exclude=True, repr=False, max_length=10_000)
    """The submitting shell's variables, which `env` overrides. They are stored as secrets are, and never shown."""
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
    resume_from: Annotated[str, BeforeValidator(_a_job_id)] | None = None
    """A job of the same owner, whose checkpoint and outputs it starts with."""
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
    after: Ids = []
    """Jobs and groups that must have succeeded first."""
    after_failure: Ids = []
    after_end: Ids = []
    notify: list[Destination] = Field([], max_length=10)
    """Mail addresses and webhooks. `slack:` before one asks for Slack's form."""
    notify_on: list[Event] = Field([], max_length=20)
    """By default failed, finished, idle and late."""
    session: bool = False
    """Run in a terminal that one can attach to. When it stops it is parked, with its files, until it is woken."""
    ensemble: bool = False
    """Give its replicas a key to share, and let them report progress. `allot ensemble` sets this."""
    job_class: Name | None = Field(None, alias="class")
    """Names defaults in the site's settings."""
    gpu_types: list[Label] = Field([], max_length=100)
    """It accepts the clusters that have one of these."""
    regions: list[Region] = Field([], max_length=100)
    """It accepts the clusters in these, the first for preference. It never leaves them, nor do its logs."""
    labels: dict[Name, Label] = Field({}, max_length=20)
    """It accepts the clusters that have all of these."""
    datasets: list[Name] = Field([], max_length=100)
    """It prefers the clusters that hold them, and keeps to their regions."""
    near: Label | None = None
    """The region that its user is in, for a session to be close to."""
    mig: MigProfile | None = None
    """Each replica takes one MIG instance of this profile, in the place of GPUs."""
    require_same: Name | None = None
    """A label of nodes, such as `rack`, in which all its nodes must agree."""
    prefer_same: Name | None = None
    nodelist: NodeRanges = Field([], max_length=10_000)
    """It runs only on nodes among these, written like `gpu[01-16,20]`."""
    exclude: NodeRanges = Field([], max_length=10_000)
    """It never runs on these nodes."""
    leader: bool = False
    """When replica 0 exits, the others are stopped, and the job ends as replica 0 did."""
    min_replicas: Integer | None = Field(None, ge=1, le=4096)
    """It may start with as few as this. `replicas: 2..8` says the same."""
    not_before: When | None = None
    """A time, or a duration from its submission. So is `deadline`."""
    deadline: When | None = None
    """When it should have ended."""
    estimate: AtLeastASecond | None = None
    """How long it runs in all. By default its `timeout`, or else its `min_runtime`."""
    flexible: Annotated[Aim | None, BeforeValidator(_an_aim)] = None
    """The hours to wait for, as far as its deadline allows."""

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
        return workdir if workdir is None else _absolute(workdir)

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
        if self.session and (self.flexible or self.deadline is not None):
            field = "flexible" if self.flexible else "deadline"
            raise about_field(field, "a session runs when its user wants it", "Leave it out.")
        return self

    def with_program(self, command: list[str], env: dict[str, str], who: str) -> "JobSpec":
        try:
            return JobSpec.model_validate(dict(self) | {"command": command, "env": env})
        except ValidationError as error:
            fault = faults(error.errors())[0]
            raise ProblemError(422, f"{who}: {fault.sentence}", fault.remedy, fault.field) from None

    @property
    def shape(self) -> Shape:
        return shape_of(self)


def shape_of(spec: Any) -> Shape:
    """Of a spec, new or stored. An elastic gang has its smallest."""
    label, replicas = spec.require_same or spec.prefer_same, spec.min_replicas or spec.replicas
    return Shape(
        0 if spec.mig else spec.gpus,
        replicas,
        round(spec.cpus * MILLI) if spec.cpus else None,
        spec.memory,
        spec.mig,
        Topology(label, bool(spec.require_same)) if label else None,
    )
