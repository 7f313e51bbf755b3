"""Defines the findings of `allot doctor`, and the diagnostics that it asks of nodes."""

from pydantic import Field

from allot_protocol.base.fields import Answer, Label


class Finding(Answer):
    """The result of one of the doctor's checks."""

    check: str
    """What was checked, such as database, leader, redis, services, nodes, clocks, versions, disk or accounts."""
    verdict: str
    """One of ok, warning and failed."""
    detail: str
    """What was found."""
    remedy: str = ""
    """What to do about it."""
    people: list[str] = []
    """The users who need a Unix account, if that is what was found."""


class DiagnosticsRequest(Answer):
    """What the doctor wants a node to look for."""

    accounts: list[str]
    """The Unix accounts that jobs may run as."""


class NodeDiagnostics(Answer):
    """What a node tells the doctor about itself."""

    clock: int = Field(ge=0, le=2**60)
    """The node's Unix time in milliseconds."""
    account: Label | None
    """The only account that the agent can run jobs as, or null if it is root."""
    missing_accounts: list[Label] = Field(max_length=100)
    """The accounts that were asked about and do not exist there."""
    driver: Label | None
    """The version of the NVIDIA driver."""
    trouble_with_containers: Label | None = None
    """Why the node cannot run containers, if it cannot."""
    unknown_xids: list[int] = Field([], max_length=100)
    """The Xid errors that were seen and whose meaning Allot does not know."""
