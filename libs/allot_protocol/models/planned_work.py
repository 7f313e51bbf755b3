"""Maintenance windows and rollouts."""

import zoneinfo
from datetime import datetime, timedelta
from typing import Annotated, Self

from pydantic import AfterValidator, ConfigDict, Field, model_validator

from allot_protocol.base.fields import Answer, Input, Integer, Label, Moment, Name, about_field, did_you_mean
from allot_protocol.base.node_ranges import NodeRanges
from allot_protocol.base.units import AtLeastASecond, Duration
from allot_protocol.models.upkeep import Command


def checked_zone(name: str) -> str:
    try:
        zoneinfo.ZoneInfo(name)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        hint = did_you_mean(name, zoneinfo.available_timezones(), 0.5)
        raise ValueError(f"{name[:80]!r} is not a time zone: {hint}Name one like Europe/Berlin or UTC") from None
    return name


Zone = Annotated[Label, AfterValidator(checked_zone)]


class NewWindow(Input):
    """For `nodes` or a `cluster`, and once `at` a time or again and again."""

    model_config = ConfigDict(
        json_schema_extra={"examples": [{"cluster": "main", "repeat": "0 9 * * TUE#2", "zone": "UTC", "length": "2h"}]}
    )

    nodes: NodeRanges = []
    cluster: Name | None = None
    at: Moment | None = None
    repeat: Label | None = None
    """As in a crontab: minute, hour, day, month, weekday."""
    zone: Zone | None = None
    """That `repeat` is meant in."""
    length: AtLeastASecond
    reason: Label = ""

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
    id: str
    author: str
    nodes: list[str]
    cluster: str | None
    repeat: str | None
    zone: str | None
    length: Duration
    reason: str
    opens_at: datetime
    """Of the one that is open, or else the next."""
    closes_at: datetime
    late_jobs: list[str]
    """Their protections were granted earlier, and reach into it."""
    cancelled_openings: list[datetime] = []
    """Of the occurrences ahead that were cancelled alone."""


class Occurrence(Answer):
    """One of the times that a window opens."""

    opens_at: datetime
    closes_at: datetime
    is_cancelled: bool


class WindowCancellation(Answer):
    """What cancelling a window, or one of its occurrences, would do."""

    summary: str
    ends_repeats: bool = False
    closes_early: bool = False
    """It is open now."""


class NewRollout(Input):
    nodes: NodeRanges = []
    cluster: Name | None = None
    """Instead of `nodes`."""
    command: Command | None = None
    """It runs as the agent's account, on each node once that is empty."""
    reboot: bool = False
    """The step is over when the host has restarted. Without a command, it is a plain reboot."""
    at_once: Integer = Field(1, ge=1, le=10_000)
    timeout: AtLeastASecond = timedelta(minutes=30)
    takes_drained: bool = False
    """Also nodes that an admin has drained, or that are in a window. They stay so."""

    @model_validator(mode="after")
    def _says_where_and_what(self) -> Self:
        if bool(self.nodes) == bool(self.cluster):
            raise about_field("nodes", "a rollout is either for nodes or for a cluster", "Name one of the two.")
        if not (self.command or self.reboot):
            raise about_field("command", "there is nothing to do", "Give a command, or ask for a reboot.")
        return self


class Rollout(Answer):
    id: str
    author: str
    created_at: datetime
    command: list[str]
    reboot: bool
    at_once: int
    state: str
    """running, succeeded, halted or cancelled."""
    message: str
    done: list[str]
    in_hand: list[str]
    left: list[str]
