"""What someone may ask of a job after its submission: other terms, a signal or a longer protection."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple

from allot_core.base.geography import NO_WISHES, Wishes
from allot_core.model.dependencies import Dependency


class Signal(NamedTuple):
    """A signal that someone has asked to have sent to an attempt's processes."""

    id: str
    """Tells a repeated request from a new one."""
    name: str
    to: Literal["all", "main", "steps"]
    step: int | None = None
    number: int = 0
    """Its place among the attempt's signals, from 1."""


class Terms(NamedTuple):
    """The settings of a job that its owner may change while it waits."""

    budget: str | None
    priority: int
    clusters: tuple[str, ...]
    min_runtime: int
    grace: int
    after: tuple[Dependency, ...]
    wishes: Wishes = NO_WISHES


@dataclass(eq=False, slots=True)
class Extension:
    """An owner's request to have an attempt protected for longer, together with the scheduler's answer."""

    id: str
    job_id: str
    attempt: int
    until: int
    """The new end of the protection. It is a time and not a length, so that repeating a request adds nothing."""
    refusal: str | None = None
    remedy: str = ""
