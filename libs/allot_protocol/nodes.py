"""Nodes, as admins add and see them, and as their agents join."""

from datetime import datetime

from pydantic import Field

from allot_protocol.fields import Answer, Input, Label, Name, NodeName
from allot_protocol.units import Size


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


class Node(Answer):
    name: str
    cluster: str
    state: str
    """ready, draining, drained or unreachable."""
    gpus: int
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
    empty_by: datetime | None
    """When a drain is promised to be done."""
    seen_at: datetime | None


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
    """Belongs to its jobs folder, so nodes that share one have the same. An agent without it knows no snapshots."""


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
