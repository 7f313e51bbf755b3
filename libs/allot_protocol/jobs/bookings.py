"""GPUs that are guaranteed to a leaf: for a period, or for the replicas of a service."""

from datetime import datetime, timedelta

from pydantic import ConfigDict, Field

from allot_protocol.base.fields import Answer, BudgetPath, Input, Integer, Label, Moment, Name
from allot_protocol.base.paging import Paging
from allot_protocol.base.units import Duration
from allot_protocol.jobs.specs import JobSpec


class NewBooking(Input):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"budget": "vision", "gpus": 8, "until": "2030-03-01T17:00:00Z"}]}
    )

    budget: BudgetPath
    """The leaf that has the GPUs, and pays for them whether or not it uses them."""
    cluster: Name | None = None
    """By default the first that the budget's regions permit."""
    gpus: Integer = Field(ge=1, le=1_000_000)
    since: Moment | None = None
    """Now by default."""
    until: Moment
    reason: Label = ""
    """Shown to everyone."""


class NewService(Input):
    job: JobSpec
    """One replica. Of its clusters, the service takes the first in which its budget has room."""
    replicas: Integer = Field(1, ge=1, le=256)
    warm_up: Duration = timedelta(seconds=30)
    """How long a replica runs before it counts as ready, and the one that it replaces is stopped."""


class BookingFilter(Paging):
    live: bool = False
    """Only those that have not ended."""


class Holding(Answer):
    node: str
    gpus: list[int]


class _Guarantee(Answer):
    id: str
    state: str
    """pending, active, short (of some of its GPUs), over or cancelled."""
    message: str | None
    author: str
    budget: str
    cluster: str
    gpus: int
    """In all."""
    held_gpus: int
    since: datetime
    warning: str | None = None
    """Only the answer to its making has one."""


class Booking(_Guarantee):
    until: datetime
    reason: str
    placement: list[Holding]
    """The GPUs that it holds now."""


class ServiceReplica(Holding):
    job: str
    address: str | None
    """Its node's."""
    running_at: datetime
    ready: bool
    """It has run for the service's `warm_up`, and its node answers. Allot does not probe the program."""


class Service(_Guarantee):
    name: str | None
    group: str
    """Its jobs: one for each replica, and as many again that stand by."""
    replicas: int
    warm_up: Duration
    running: list[ServiceReplica]
    """While one moves there are more than `replicas`. One that has been told to stop is left out."""
