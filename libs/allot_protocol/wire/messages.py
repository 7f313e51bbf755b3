"""Defines the orders that the scheduler sends to an agent, and the reports that the agent sends back.

Each message is the sender's whole view of one node, so a lost, repeated or late one does no harm. Times are ages, so
the two clocks need not agree.
"""

from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field

from allot_core.api.model import Action, Cure, EndingKind, Harm, Result, XidAction
from allot_protocol.base.fields import Answer, Label
from allot_protocol.job_fields.declarations import LAUNCHED_FIELDS, ProgramFields
from allot_protocol.jobs.field_models import as_launched, model_of
from allot_protocol.jobs.snapshots import Snapshot
from allot_protocol.views.job_fields import SlurmJob

ReplicaId = tuple[str, int, int]
"""A replica's job id, attempt number and index."""
Sequence = tuple[int, int]
"""The place of a message among a scheduler's orders: its epoch, and a count within that."""
USUAL_PROCESSES = 65_536


class _AboutReplica(Answer):
    job_id: str = Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")
    attempt: int
    replica: int

    @property
    def id(self) -> ReplicaId:
        return self.job_id, self.attempt, self.replica


class Intervals(Answer):
    """The intervals from the site's policy that a replica's supervisor keeps to."""

    launch_ms: int
    copy_ms: int
    sample_ms: int
    idle_ms: int
    idle_warning_ms: int
    protection_warning_ms: int


if TYPE_CHECKING:

    class _Program(ProgramFields, Answer):
        snapshot: Snapshot | None = None
        slurm: SlurmJob | None = None

else:
    _Program = model_of(LAUNCHED_FIELDS.values(), as_launched, Answer)


def program_of(spec: ProgramFields) -> dict[str, Any]:
    """Returns the fields of a job's spec that its nodes are told, as arguments for `Launch`."""
    return {name: value for name in LAUNCHED_FIELDS if (value := getattr(spec, name)) is not None}


class SlurmAllocation(Answer):
    """What the variables of a Slurm job say about one of its attempts, beyond the job's own record."""

    name: str
    partition: str | None
    nodes: list[str]
    """The name of each replica's node."""
    addresses: list[str]
    """The address of each replica's node, even if all replicas share one."""
    default_mem_per_cpu: int | None = None
    """The site's MiB for each CPU, if that is what the job's memory follows from."""


class Launch(_Program):
    """Everything that a node needs to start one replica: the job's `ProgramFields`, and what the scheduler decided."""

    account: str | None
    replicas: int
    gpus: list[int]
    millicpus: int
    memory: int
    cpus_declared: bool
    memory_declared: bool
    grace_ms: int
    kill_timeout_ms: int
    log_limit: int
    master_address: str
    master_port: int | None
    """A gang launches when this is given, which is when all its replicas are ready."""
    hosts: list[str] = []
    """The address of each replica's node. Given to a gang together with `master_port`."""
    fence_ms: int | None = None
    """For `on_disconnect: stop`, how long after the node was last heard the replica must be gone. It also starts only
    once the node is heard."""
    min_runtime_ms: int = 0
    stop_signal: str = "SIGTERM"
    environment: str = "host"
    has_secrets: bool = False
    """It has secrets, an inherited environment or a batch script. The node asks the API for them, so that they pass
    through no stream."""
    restores: bool = False
    """An earlier attempt may have left a checkpoint or outputs, or so may the job that it resumes from."""
    lease_ms: int = 60_000
    """How long an attempt that is cut off from its storage may still write there."""
    shares_jobs_folder: bool = True
    """All nodes that it may run on see one jobs folder, so a fence there is enough."""
    rhythm: Intervals | None = None
    processes: int = USUAL_PROCESSES
    """The most processes that it may have at once, counting threads."""
    allocation: SlurmAllocation | None = None
    """A job with `slurm` has this too."""


class SignalOrder(Answer):
    """A signal that a replica's processes are to get once."""

    number: int
    """Rises from 1 within an attempt. Orders repeat their signals, so a node sends only those above its last."""
    signal: str
    to: Literal["all", "main", "steps"]
    step: int | None = None
    """With `steps`, the only step whose tasks get it."""


class ReplicaOrder(_AboutReplica):
    """Tells a node to start, keep or stop one replica."""

    launch: Launch | None
    """How to start the replica. It is None once the replica is known to have started, or is to stop."""
    stop: bool
    stop_cause: str | None = None
    """Why it is to stop, as one of the core's `Cause`."""
    time_limit_ms: int | None = None
    """How long after its start the scheduler will stop it. This changes if its owner changes the limit."""
    signals: list[SignalOrder] = []


class CheckOrder(Answer):
    """One of the site's own health checks, as a node is to run it."""

    name: str
    command: list[str]
    timeout_ms: int
    between_attempts: bool
    cure: Cure
    harm: Harm


class CheckPlan(Answer):
    """The health checks that a node is to run, and how often."""

    slate: int
    """A counter. When it changes, the node forgets the Xid errors and NVLinks that it has seen."""
    interval_ms: int
    timeout_ms: int
    min_free_disk: int
    checks: list[CheckOrder]
    xids: dict[int, XidAction]
    """What to do about each Xid error, where that differs from the built-in table."""
    tolerated_processes: list[str]


class TaskOrder(Answer):
    """One step of a repair or a rollout that a node is to carry out."""

    id: str
    action: Action
    command: list[str]
    timeout_ms: int
    burn_in_ms: int
    """The part of a verification's time that its command may take."""
    env: dict[str, str]
    may_begin: bool
    """The scheduler has stored that the node accepted it."""


class Orders(Answer):
    """Everything that a node should hold. Whatever else it holds is to be stopped and forgotten."""

    version: Literal[1] = 1
    sequence: Sequence
    heartbeat_ms: int
    replicas: list[ReplicaOrder]
    heard: int | None = None
    """The `clock` of a report that these orders take into account."""
    checks: CheckPlan | None = None
    task: TaskOrder | None = None


class ExitReport(Answer):
    """How and when a replica ended."""

    kind: EndingKind
    ago_ms: int = Field(ge=0)
    exit_code: int | None = Field(ge=0, le=255)
    detail: Label
    stuck: bool
    log_size: int = Field(ge=0, le=2**60)
    hands_over: bool = False
    peak_memory: int | None = Field(None, ge=0, le=2**60)
    """The most host memory that it used, in bytes, or None where that was not measured."""
    signal: int | None = Field(None, ge=1, le=127)
    out_of_memory: bool = False


class ReplicaReport(_AboutReplica):
    """The state of one replica on its node."""

    gpus: list[int]
    port: int | None = Field(ge=1, le=65535)
    started_ago_ms: int | None = Field(ge=0)
    ended: ExitReport | None
    idle_ms: int = Field(0, ge=0, le=2**60)
    """For how long all its GPUs have been idle."""


class FaultReport(Answer):
    """A fault that one of a node's health checks has found."""

    check: str = Field(pattern=r"^[A-Za-z0-9_-]{1,40}$")
    detail: Label
    cure: Cure
    harm: Harm
    gpus: list[int] = Field(max_length=1024)
    culprits: list[tuple[Label, int]] = Field([], max_length=100)
    suspects: list[tuple[Label, int]] = Field([], max_length=100)


class HealthReport(Answer):
    """The results of a node's latest health checks."""

    slate: int
    faults: list[FaultReport] = Field(max_length=200)
    foreign: list[int] = Field(max_length=1024)


class TaskReport(Answer):
    """Says that a node has accepted a step of a repair or a rollout, and later how it went."""

    id: str
    result: Result | None = None
    detail: Label = ""


class NodeReport(Answer):
    """Everything that a node holds. An ending is repeated until the orders no longer name its replica."""

    version: Literal[1] = 1
    seen: Sequence | None
    """The last orders that it acted on. None asks for them afresh."""
    leaving: bool
    replicas: list[ReplicaReport]
    clock: int | None = Field(None, ge=0, le=2**60)
    """The node's own clock, if it wants to be told that it was heard."""
    health: HealthReport | None = None
    """The results of its checks. It is None until every check has run."""
    task: TaskReport | None = None
    refusal: Label | None = None
    """Why it takes no work, which only its operator can change."""
