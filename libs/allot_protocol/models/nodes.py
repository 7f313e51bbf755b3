"""Defines nodes as admins add and see them, and what their agents exchange with the API."""

from collections import Counter
from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from allot_core.api.model import ADMIN, CANNOT_LAUNCH, Devices, Dimension, NodeState, Resources, counted
from allot_protocol.base.fields import Answer, Input, Integer, Label, Name, NodeName, about_field
from allot_protocol.base.units import Size

PROTOCOL_VERSION = 2
"""The version of the protocol between agents and the services. An agent that speaks another one gets no new jobs.

Raise it when an agent of the last release would launch a job wrongly. Joining, orders, reports and logs must stay
readable across versions, so that the jobs which such an agent already runs can end properly.
"""


class NewNode(Input):
    """A node to add to the site."""

    name: NodeName
    """The node's name."""
    cluster: Name | None = None
    """The cluster that it joins. By default it is the site's first."""


class NodeToken(Answer):
    """The token with which a node's agent joins."""

    name: str
    """The node's name."""
    cluster: str
    """The node's cluster."""
    token: str
    """The token for `allot agent`. It is shown only once."""


class Drain(Input):
    """The options for draining a node."""

    reason: Label = ""
    """Why the node is drained. Everyone can see this."""
    force: bool = False
    """Stop protected attempts too."""


class Injection(Input):
    """A pretend fault to give to a virtual GPU."""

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
    """The kind of fault. `none` takes all faults away."""
    gpu: Integer = Field(0, ge=0, le=1023)
    """The GPU's number on the node."""
    xid: Integer | None = Field(None, ge=1, le=9999)
    """The Xid's number, for the fault `xid`."""
    fixed_by: Literal["reset_gpu", "reboot", "nothing"] = "reset_gpu"
    """The repair step that fixes it. A reboot fixes whatever a reset does."""

    @model_validator(mode="after")
    def _has_a_number(self) -> Self:
        if (self.fault == "xid") != (self.xid is not None):
            raise about_field("xid", "the fault `xid` takes a number, and no other does", "Give one like 79.")
        return self


class NodeFault(Answer):
    """A health check that a node fails."""

    check: str
    """The check's name."""
    detail: str
    """What the check found."""
    gpus: list[int]
    """The numbers of the GPUs that are affected."""
    since: datetime
    """When the check began to fail."""
    is_outbreak: bool
    """Many nodes fail this check, so none is drained for it."""


class NodeRepair(Answer):
    """The repair of a node that is under way, or that was given up."""

    since: datetime
    """When it began."""
    reason: str
    """Why it began."""
    step: str | None
    """The step that runs now."""
    tried: list[str]
    """The steps so far, with their results."""
    gave_up: str | None
    """Why the node needs a person, if the repair was given up."""


class NodeEvent(Answer):
    """One entry in the history of a node's faults and repairs."""

    id: str
    """The event's id."""
    node: str
    """The node's name."""
    at: datetime
    """When it happened."""
    kind: str
    """One of fault, outbreak, over_limit, drained, step, step_ended, returned and needs_human."""
    text: str
    """What happened, in words."""


class MigInstance(Answer):
    """One MIG instance, which is a fixed part of a GPU."""

    profile: Label
    """Its profile, such as 1g.10gb."""
    part: int = Field(ge=1, le=1000)
    """Its part of the GPU, in thousandths."""


class NodeInstance(MigInstance):
    """One MIG instance of a node, and whether it is idle."""

    number: int
    """Its number, as in a placement's `gpus` and in the node's other lists."""
    is_idle: bool
    """Whether a job could have it now."""


class Node(Answer):
    """One host, with its hardware, its work and its health."""

    name: str
    """The node's name."""
    cluster: str
    """The cluster that it belongs to."""
    state: str
    """One of ready, draining, drained, repairing, needs_human and unreachable."""
    gpus: int
    """The number of its whole GPUs. MIG instances are numbered on from here."""
    idle_gpus: int
    """The number of GPUs that a job could have now."""
    withheld_gpus: list[int]
    """The GPUs that may still hold processes of attempts that are over."""
    gpu_model: str | None
    """The model of its GPUs."""
    virtual: bool
    """Whether its GPUs are pretend ones."""
    cpus: float
    """The number of its CPUs."""
    memory: Size | None
    """The size of its memory."""
    jobs: list[str]
    """The ids of the jobs that run on it."""
    drain_reasons: list[str]
    """Why it takes no work, in words."""
    drained_for: list[str] = []
    """Any of admin, agent, agent_version, maintenance, repair and cannot_launch."""
    empty_by: datetime | None
    """When its drain is promised to be done."""
    seen_at: datetime | None
    """When its agent last reported."""
    faults: list[NodeFault] = []
    """The health checks that it fails."""
    repair: NodeRepair | None = None
    """Its repair, if one is under way or was given up."""
    is_over_limit: bool = False
    """It has a fault, and stays in service since too many others are being repaired."""
    unusable_gpus: list[int] = []
    """The GPUs that are broken, and those in `foreign_gpus`."""
    foreign_gpus: list[int] = []
    """The GPUs that hold a process which belongs to no job."""
    agent_version: str | None = None
    """The release of its agent."""
    why_not_isolated: str | None = None
    """Why a job there can open other jobs' GPUs. It is null if a job can open only its own."""
    missing_limits: list[str] = []
    """The limits that its agent cannot set, among CPU, memory and processes."""
    labels: dict[str, str] = {}
    """Its labels from its cluster's `topology`, such as its rack."""
    mig: list[NodeInstance] = []
    """Its MIG instances."""
    gpu_groups: list[list[int]] = []
    """The sets of whole GPUs that share NVLink, and then those that share a NUMA node."""

    @property
    def device_count(self) -> int:
        return self.gpus + len(self.mig)

    @property
    def can_be_resumed(self) -> bool:
        """Whether resuming would change anything.

        It lifts neither a maintenance window nor a repair that is under way.
        """
        return self.state == NodeState.NEEDS_HUMAN or not {ADMIN, CANNOT_LAUNCH}.isdisjoint(self.drained_for)

    def mig_in_words(self) -> list[str]:
        """Returns a phrase such as `7x1g.10gb (5 idle)` for each MIG profile."""
        idle = Counter(each.profile for each in self.mig if each.is_idle)
        return [f"{n}x{name} ({idle[name]} idle)" for name, n in Counter(each.profile for each in self.mig).items()]


class Resumption(Node):
    """The node as it was when it was resumed, and what comes of that."""

    stays_out_for: list[str]
    """What still keeps it from work: an open window, a repair, or an agent that does not answer."""
    message: str
    """What resuming has done, in words."""


class Hardware(Answer):
    """The hardware and the agent's version that a node declares when it joins."""

    gpus: int = Field(ge=0, le=1024)
    """The number of its whole GPUs."""
    gpu_model: Label | None
    """The model of its GPUs."""
    virtual: bool
    """Whether its GPUs are pretend ones."""
    millicpus: int = Field(gt=0, le=10**8)
    """Its CPUs, in thousandths."""
    memory: int = Field(gt=0, le=2**60)
    """Its memory, in bytes."""
    address: Label
    """The address at which other nodes reach this one."""
    agent_id: Label = ""
    """The id of the agent's data folder, which is what knows the node's running jobs."""
    storage_id: Label = ""
    """The id of its jobs folder. Nodes that share that folder have the same."""
    version: Label = ""
    """The agent's release."""
    protocol: int = Field(1, ge=1, le=10**6)
    """The version of the protocol that the agent speaks. Agents of version 1 do not send this field."""
    why_not_isolated: Label | None = "its agent is from an earlier release"
    """Why a job there can open other jobs' GPUs. It is null if a job can open only its own."""
    missing_limits: list[Label] = Field([], max_length=10)
    """The limits that the agent cannot set, among CPU, memory and processes."""
    mig: list[MigInstance] = Field([], max_length=1024)
    """Its MIG instances, which are numbered on from `gpus`."""
    gpu_groups: list[list[int]] = Field([], max_length=2048)
    """The sets of whole GPUs that share NVLink, and then those that share a NUMA node."""

    @property
    def devices(self) -> Devices:
        return Devices(
            tuple(Dimension(each.profile, each.part) for each in self.mig), tuple(map(tuple, self.gpu_groups))
        )

    @property
    def resources(self) -> Resources:
        return Resources(self.gpus, self.millicpus, self.memory, counted(self.devices.instances))


class NewNodeToken(Answer):
    """The token that an agent has chosen to replace its own."""

    token: str = Field(pattern=r"^allot_[A-Za-z0-9_-]{43}$")
    """The new token."""


class JobIds(Answer):
    """The jobs whose folders a node still has."""

    ids: list[Annotated[int, Field(ge=0, le=2**60)]] = Field(max_length=5000)
    """The jobs' ids."""


class Expired(Answer):
    """Tells a node which folders it may remove, among those of the jobs that it asked about."""

    checkpoints: list[int]
    """The jobs whose checkpoints have expired."""
    outputs: list[int]
    """The jobs whose outputs have expired."""
    environments_after_ms: int | None = None
    """How long the node keeps a uv environment that no job uses."""


class Pruned(Answer):
    """How much pruning removed from the blob stores."""

    logs: int = 0
    """The bytes of logs."""
    snapshots: int = 0
    """The bytes of snapshots."""
    checkpoints: int = 0
    """The bytes of checkpoints."""
    outputs: int = 0
    """The bytes of outputs."""


class JoinResponse(Answer):
    """What an agent is told when it joins."""

    node: str
    """The name of its node."""
    site_id: str
    """The site's id."""
    redis_url: str
    """The address of Redis, with credentials for this node's own streams alone."""
    epoch: int | None = None
    """The epoch of the newest scheduler. The agent ignores orders from an earlier one."""


class LogReceipt(Answer):
    """The answer to an uploaded piece of a log."""

    size: int
    """How much of the log is stored, which is the offset of the next piece."""
