"""Nodes, as admins add and see them, and as their agents join."""

from collections import Counter
from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from allot_core.base.dimensions import Dimension, counted
from allot_core.base.resources import Resources
from allot_core.model.faults import CANNOT_LAUNCH
from allot_core.model.nodes import ADMIN, Devices, NodeState
from allot_protocol.base.fields import Answer, Input, Integer, Label, Name, NodeName, about_field
from allot_protocol.base.units import Size

PROTOCOL_VERSION = 2
"""The version of the protocol between agents and the services. An agent that speaks another one gets no new jobs.

Raise it when an agent of the last release would launch a job wrongly. Joining, orders, reports and logs must stay
readable across versions, so that the jobs which such an agent already runs can end properly.
"""


class NewNode(Input):
    name: NodeName
    cluster: Name | None = None
    """The site's first by default."""


class NodeToken(Answer):
    name: str
    cluster: str
    token: str
    """For `allot agent`. Shown once."""


class Drain(Input):
    reason: Label = ""
    force: bool = False
    """Stop protected attempts too."""


class Injection(Input):
    """A pretend fault of a virtual GPU."""

    fault: Literal[
        "xid",
        "ecc",
        "remap_pending",
        "remap_failed",
        "missing",
        "nvlink",
        "throttling",
        "foreign_process",
        "hang",
        "none",
    ]
    """`none` takes all away."""
    gpu: Integer = Field(0, ge=0, le=1023)
    xid: Integer | None = Field(None, ge=1, le=9999)
    fixed_by: Literal["reset_gpu", "reboot", "nothing"] = "reset_gpu"
    """A reboot fixes what a reset does."""

    @model_validator(mode="after")
    def _has_a_number(self) -> Self:
        if (self.fault == "xid") != (self.xid is not None):
            raise about_field("xid", "the fault `xid` takes a number, and no other does", "Give one like 79.")
        return self


class NodeFault(Answer):
    check: str
    detail: str
    gpus: list[int]
    since: datetime
    is_outbreak: bool
    """Many nodes fail this check, so none is drained for it."""


class NodeRepair(Answer):
    since: datetime
    reason: str
    step: str | None
    """The one that runs now."""
    tried: list[str]
    gave_up: str | None
    """Why it needs a person."""


class NodeEvent(Answer):
    id: str
    node: str
    at: datetime
    kind: str
    """fault, outbreak, over_limit, drained, step, step_ended, returned or needs_human."""
    text: str


class MigInstance(Answer):
    profile: Label
    part: int = Field(ge=1, le=1000)
    """Of its GPU, in thousandths."""


class NodeInstance(MigInstance):
    number: int
    """As in a placement's `gpus`, and in the node's other lists."""
    is_idle: bool
    """A job could have it now."""


class Node(Answer):
    name: str
    cluster: str
    state: str
    """ready, draining, drained, repairing, needs_human or unreachable."""
    gpus: int
    """Whole ones. MIG instances are numbered on from here."""
    idle_gpus: int
    """That a job could have now."""
    withheld_gpus: list[int]
    """GPUs that may still hold processes of attempts that are over."""
    gpu_model: str | None
    virtual: bool
    cpus: float
    memory: Size | None
    jobs: list[str]
    drain_reasons: list[str]
    drained_for: list[str] = []
    """Any of admin, agent, agent_version, maintenance, repair and cannot_launch."""
    empty_by: datetime | None
    """When a drain is promised to be done."""
    seen_at: datetime | None
    faults: list[NodeFault] = []
    repair: NodeRepair | None = None
    is_over_limit: bool = False
    """It has a fault, and stays in service since too many others are being repaired."""
    unusable_gpus: list[int] = []
    """Broken ones, and `foreign_gpus`."""
    foreign_gpus: list[int] = []
    """A process that belongs to no job is on them."""
    agent_version: str | None = None
    why_not_isolated: str | None = None
    """None if a job there can open only its own GPUs."""
    missing_limits: list[str] = []
    """Any of CPU, memory and processes, where its agent cannot set them."""
    labels: dict[str, str] = {}
    """From its cluster's `topology`, such as its rack."""
    mig: list[NodeInstance] = []
    gpu_groups: list[list[int]] = []
    """Whole GPUs that share NVLink, and then those that share a NUMA node."""

    @property
    def device_count(self) -> int:
        return self.gpus + len(self.mig)

    @property
    def can_be_resumed(self) -> bool:
        """Resuming lifts neither a window nor a repair that is under way."""
        return self.state == NodeState.NEEDS_HUMAN or not {ADMIN, CANNOT_LAUNCH}.isdisjoint(self.drained_for)

    def mig_in_words(self) -> list[str]:
        """For each profile: `7x1g.10gb (5 idle)`."""
        idle = Counter(each.profile for each in self.mig if each.is_idle)
        return [f"{n}x{name} ({idle[name]} idle)" for name, n in Counter(each.profile for each in self.mig).items()]


class Resumption(Node):
    """The node as it was when it was resumed, and what comes of that."""

    stays_out_for: list[str]
    """What still keeps it from work: an open window, a repair, or an agent that does not answer."""
    message: str


class Hardware(Answer):
    """Fields that a newer agent adds are ignored."""

    gpus: int = Field(ge=0, le=1024)
    gpu_model: Label | None
    virtual: bool
    millicpus: int = Field(gt=0, le=10**8)
    memory: int = Field(gt=0, le=2**60)
    address: Label
    """Where other nodes reach this one."""
    agent_id: Label = ""
    """Belongs to the agent's data folder, which is what knows the node's running jobs."""
    storage_id: Label = ""
    """Belongs to its jobs folder, so nodes that share one have the same."""
    version: Label = ""
    protocol: int = Field(1, ge=1, le=10**6)
    """The version of the protocol that the agent speaks. Agents of version 1 do not send this field."""
    why_not_isolated: Label | None = "its agent is from an earlier release"
    missing_limits: list[Label] = Field([], max_length=10)
    mig: list[MigInstance] = Field([], max_length=1024)
    """They are numbered on from `gpus`, which counts the whole GPUs alone."""
    gpu_groups: list[list[int]] = Field([], max_length=2048)
    """Whole GPUs that share NVLink, and then those that share a NUMA node."""

    @property
    def devices(self) -> Devices:
        return Devices(
            tuple(Dimension(each.profile, each.part) for each in self.mig), tuple(map(tuple, self.gpu_groups))
        )

    @property
    def resources(self) -> Resources:
        return Resources(self.gpus, self.millicpus, self.memory, counted(self.devices.instances))


class NewNodeToken(Answer):
    token: str = Field(pattern=r"^allot_[A-Za-z0-9_-]{43}$")


class JobIds(Answer):
    ids: list[Annotated[int, Field(ge=0, le=2**60)]] = Field(max_length=5000)


class Expired(Answer):
    """Of the jobs that a node asked about, those whose folders it may remove."""

    checkpoints: list[int]
    outputs: list[int]
    environments_after_ms: int | None = None
    """How long it keeps a uv environment that no job uses."""


class Pruned(Answer):
    """What the blob store no longer holds, in bytes."""

    logs: int = 0
    snapshots: int = 0
    checkpoints: int = 0
    outputs: int = 0


class Welcome(Answer):
    node: str
    site_id: str
    redis_url: str
    """Holds credentials for this node's two streams alone."""
    epoch: int | None = None
    """The newest scheduler's. Orders of an earlier one are ignored."""


class LogReceipt(Answer):
    size: int
    """How much of the log is stored: the offset of the next piece."""
