"""Defines bookings and services, which guarantee GPUs to a budget for a period or for a set of replicas."""

from datetime import datetime, timedelta
from typing import Self

from pydantic import ConfigDict, Field, model_validator

from allot_protocol.base.fields import Answer, BudgetPath, Input, Integer, Label, Moment, Name, about_field
from allot_protocol.base.paging import Paging
from allot_protocol.base.units import Duration
from allot_protocol.jobs.specs import JobSpec


class NewBooking(Input):
    """A request to hold GPUs for one budget during a period."""

    model_config = ConfigDict(
        json_schema_extra={"examples": [{"budget": "vision", "gpus": 8, "until": "2030-03-01T17:00:00Z"}]}
    )

    budget: BudgetPath
    """The leaf budget that gets the GPUs, and pays for them whether or not it uses them."""
    cluster: Name | None = None
    """The cluster to book in. By default it is the first that the budget's regions permit."""
    gpus: Integer = Field(ge=1, le=1_000_000)
    """The number of GPUs to hold."""
    since: Moment | None = None
    """When the booking begins. By default it begins now."""
    until: Moment
    """When the booking ends."""
    reason: Label = ""
    """What the GPUs are for. Everyone can see this."""


class NewService(Input):
    """A request to keep some replicas of a job running until they are stopped."""

    job: JobSpec
    """The job that each replica runs. Of its clusters, the service takes the first in which its budget has room."""
    replicas: Integer = Field(1, ge=1, le=256)
    """The number of replicas to keep running."""
    warm_up: Duration = timedelta(seconds=30)
    """How long a replica runs before it counts as ready, and the one that it replaces is stopped."""

    @model_validator(mode="after")
    def _is_no_slurm_job(self) -> Self:
        if self.job.slurm:
            raise about_field(("job", "slurm"), "a Slurm job cannot be a service", "Leave it out.")
        return self


class BookingFilter(Paging):
    """Chooses which bookings or services to list."""

    live: bool = False
    """List only those that have not ended."""


class Holding(Answer):
    """Some GPUs on one node."""

    node: str
    """The node's name."""
    gpus: list[int]
    """The GPUs' numbers on that node."""


class _Guarantee(Answer):
    id: str
    """The id of the booking or service."""
    state: str
    """One of pending, active, short (of some of its GPUs), over and cancelled."""
    message: str | None
    """More about its state, in words."""
    author: str
    """The user who made it."""
    budget: str
    """The path of the budget that pays."""
    cluster: str
    """The cluster in which it holds GPUs."""
    gpus: int
    """The number of GPUs that it asked for in all."""
    held_gpus: int
    """The number of GPUs that it holds now."""
    since: datetime
    """When it begins or began."""
    warning: str | None = None
    """Why it may be short of GPUs at first. Only the response that creates it has this."""


class Booking(_Guarantee):
    """GPUs that are held for one budget during a period."""

    until: datetime
    """When it ends."""
    reason: str
    """What the GPUs are for."""
    placement: list[Holding]
    """The GPUs that it holds now."""


class ServiceReplica(Holding):
    """One running replica of a service."""

    job: str
    """The id of its job."""
    address: str | None
    """The address of its node."""
    running_at: datetime
    """When its program started."""
    ready: bool
    """It has run for the service's `warm_up`, and its node answers. Allot does not probe the program."""


class Service(_Guarantee):
    """A set of replicas that are kept running on booked GPUs."""

    name: str | None
    """The name of its job."""
    group: str
    """The id of the group of its jobs, which has one for each replica and as many again that stand by."""
    replicas: int
    """The number of replicas that it should have."""
    warm_up: Duration
    """How long a replica runs before it counts as ready."""
    running: list[ServiceReplica]
    """Its running replicas, without any that was told to stop. While one moves there are more than `replicas`."""
