"""Defines maintenance windows, and rollouts of a command across nodes."""

import zoneinfo
from datetime import datetime, timedelta
from typing import Annotated, Self

from pydantic import AfterValidator, ConfigDict, Field, model_validator

from allot_protocol.base.fields import Answer, Input, Integer, Label, Moment, Name, about_field, did_you_mean
from allot_protocol.base.node_ranges import NodeRanges
from allot_protocol.base.units import AtLeastASecond, Duration
from allot_protocol.models.health import Command


def checked_zone(name: str) -> str:
    try:
        zoneinfo.ZoneInfo(name)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        hint = did_you_mean(name, zoneinfo.available_timezones(), 0.5)
        raise ValueError(f"{name[:80]!r} is not a time zone: {hint}Name one like Europe/Berlin or UTC") from None
    return name


Zone = Annotated[Label, AfterValidator(checked_zone)]


class NewWindow(Input):
    """A maintenance window to add, for `nodes` or a `cluster`. It opens once `at` a time, or repeats."""

    model_config = ConfigDict(
        json_schema_extra={"examples": [{"cluster": "main", "repeat": "0 9 * * TUE#2", "zone": "UTC", "length": "2h"}]}
    )

    nodes: NodeRanges = []
    """The nodes that it covers, written like gpu[01-16]."""
    cluster: Name | None = None
    """The cluster that it covers, in the place of `nodes`."""
    at: Moment | None = None
    """When it opens, if it opens once."""
    repeat: Label | None = None
    """When it opens, as in a crontab: minute, hour, day, month, weekday."""
    zone: Zone | None = None
    """The time zone that `repeat` is meant in."""
    length: AtLeastASecond
    """How long it stays open."""
    reason: Label = ""
    """What it is for. Everyone can see this."""

    @model_validator(mode="after")
    def _says_where_and_when(self) -> Self:
        if bool(self.nodes) == bool(self.cluster):
            raise about_field("nodes", "a window is either for nodes or for a cluster", "Name one of the two.")
        if bool(self.at) == bool(self.repeat):
            raise about_field("at", "a window either opens once or repeats", "Give one of `at` and `repeat`.")
        if self.repeat and not self.zone:
            raise about_field("zone", "a window that repeats needs a time zone", "Name one, like Europe/Berlin.")
        return self


class Window(Answer):
    """A period, or a repeating one, in which some nodes run no work."""

    id: str
    """The window's id."""
    author: str
    """The admin who added it."""
    nodes: list[str]
    """The nodes that it covers."""
    cluster: str | None
    """The cluster that it covers, if it names no nodes."""
    repeat: str | None
    """Its schedule as in a crontab, if it repeats."""
    zone: str | None
    """The time zone of that schedule."""
    length: Duration
    """How long it stays open."""
    reason: str
    """What it is for."""
    opens_at: datetime
    """The opening of the occurrence that is open, or else of the next."""
    closes_at: datetime
    """When that occurrence closes."""
    late_jobs: list[str]
    """The jobs whose protections were granted earlier, and reach into it."""
    cancelled_openings: list[datetime] = []
    """The openings of the future occurrences that were cancelled by themselves."""


class Occurrence(Answer):
    """One of the times that a window opens."""

    opens_at: datetime
    """When it opens."""
    closes_at: datetime
    """When it closes."""
    is_cancelled: bool
    """Whether this occurrence was cancelled by itself."""


class WindowCancellation(Answer):
    """What cancelling a window, or one of its occurrences, would do."""

    summary: str
    """The effect, in words."""
    ends_repeats: bool = False
    """Whether it cancels every future occurrence of a window that repeats."""
    closes_early: bool = False
    """Whether it closes an occurrence that is open now."""


class NewRollout(Input):
    """A command or a reboot to carry out on nodes in turn, each once it is drained."""

    nodes: NodeRanges = []
    """The nodes, written like gpu[01-16]."""
    cluster: Name | None = None
    """The cluster whose nodes to take, in the place of `nodes`."""
    command: Command | None = None
    """The command, which runs as the agent's account on each node once that is empty."""
    reboot: bool = False
    """The step is over when the host has restarted. Without a command, it is a plain reboot."""
    at_once: Integer = Field(1, ge=1, le=10_000)
    """How many nodes may be out of service together."""
    timeout: AtLeastASecond = timedelta(minutes=30)
    """How long the command may take on one node."""
    takes_drained: bool = False
    """Also take nodes that an admin has drained, or that are in a maintenance window. They stay so."""

    @model_validator(mode="after")
    def _says_where_and_what(self) -> Self:
        if bool(self.nodes) == bool(self.cluster):
            raise about_field("nodes", "a rollout is either for nodes or for a cluster", "Name one of the two.")
        if not (self.command or self.reboot):
            raise about_field("command", "there is nothing to do", "Give a command, or ask for a reboot.")
        return self


class Rollout(Answer):
    """A command that is carried out on nodes in turn, and how far it has come."""

    id: str
    """The rollout's id."""
    author: str
    """The admin who started it."""
    created_at: datetime
    """When it was started."""
    command: list[str]
    """The command."""
    reboot: bool
    """Whether each node's step ends with a restart."""
    at_once: int
    """How many nodes may be out of service together."""
    state: str
    """One of running, succeeded, halted and cancelled."""
    message: str
    """More about its state, in words."""
    done: list[str]
    """The nodes that are finished."""
    in_hand: list[str]
    """The nodes that are being worked on."""
    left: list[str]
    """The nodes that are still to come."""
