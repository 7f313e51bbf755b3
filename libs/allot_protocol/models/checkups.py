"""What `allot doctor` is told, and what it asks of nodes."""

from pydantic import Field

from allot_protocol.base.fields import Answer, Label


class Finding(Answer):
    check: str
    """database, leader, redis, services, nodes, clocks, versions, disk, drivers, isolation, containers or accounts."""
    verdict: str
    """ok, warning or failed."""
    detail: str
    remedy: str = ""
    people: list[str] = []
    """Those who need a Unix account, if that is what was found."""


class Examination(Answer):
    accounts: list[str]


class Vitals(Answer):
    clock: int = Field(ge=0, le=2**60)
    account: Label | None
    """The only one that it can run jobs as. None if it is root."""
    missing_accounts: list[Label] = Field(max_length=100)
    driver: Label | None
    trouble_with_containers: Label | None = None
    unknown_xids: list[int] = Field([], max_length=100)
