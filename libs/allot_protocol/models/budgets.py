"""Defines budgets as the API shows them, with their shares, use and standings."""

from __future__ import annotations

from datetime import datetime
from typing import Any

from allot_protocol.base.fields import (
    Answer,
)
from allot_protocol.base.paging import Page


class StandingCurve(Answer):
    """A budget's standing from a window ago to a window ahead, if it stopped all its work now."""

    now: datetime
    points: list[tuple[datetime, float | None]]
    recovers_at: datetime | None


class Budget(Answer):
    """One budget, with its share, use and standing in one cluster."""

    id: str
    """Its stable id, which survives renames and moves."""
    path: str
    """Its path in the tree."""
    leaf: bool
    """Whether it has no children. Only a leaf is charged."""
    share: float
    """Its weight among its siblings."""
    gpus: float
    """The GPUs that the share comes to in this cluster, over a week."""
    gpus_now: float | None = None
    """The GPUs that it comes to at this hour, which differs only where there are calendars."""
    cap: int | None
    """The most GPUs that it may hold at once."""
    standing: float | None
    """Its use over its entitlement in the window, granted protection included. It is null with no entitlement."""
    used_gpu_seconds: float
    """The time that it was charged in the window."""
    held_gpus: float
    """The GPUs that it holds now."""
    members: list[str]
    """The users who may charge jobs to it."""
    managers: list[str]
    """The users who may edit what lies below it."""
    regions: list[str] = []
    """The regions that it names itself. Those of the budgets above bind it too."""
    calendar: dict[str, Any] | None = None
    """Its working week as a file has it, with every field."""
    order: str | None = None
    """The order in which its waiting jobs start, if it sets one."""


class Budgets(Page[Budget]):
    """The budget tree, depth first, with the figures of one cluster."""

    version: int
    """The tree's version, which an edit must name."""
    cluster: str
    """The cluster that the figures are for."""
    window: str
    """The length of time over which use is counted."""
    other_clusters: list[Budgets] = []
    """The same for each of the site's other clusters, if `all_clusters` asked for them."""
