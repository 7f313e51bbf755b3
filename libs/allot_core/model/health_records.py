"""What is known of a node's health, and how far its repair has come. These are stored by their fields' names."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from allot_core.base.policy import MINUTE
from allot_core.model.faults import Fault


class Action(StrEnum):
    RESET_GPU = "reset_gpu"
    REBOOT = "reboot"
    COMMAND = "command"
    POWER = "power"
    VERIFY = "verify"


class Result(StrEnum):
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    INTERRUPTED = "interrupted"
    """The host restarted, or lost its record of the task."""


@dataclass(frozen=True, slots=True)
class Step:
    name: str
    action: Action
    timeout: int
    command: tuple[str, ...] = ()
    only_for: tuple[str, ...] = ()


class Ladder(NamedTuple):
    steps: tuple[Step, ...] = ()
    verification: Step = Step("verification", Action.VERIFY, 5 * MINUTE)


@dataclass(slots=True)
class Task:
    """A step that a node was given. It may begin only once it is known to have accepted, so that none is run twice."""

    id: str
    step: Step
    given_at: int
    is_accepted: bool = False
    result: Result | None = None
    detail: str = ""
    has_run: bool = False
    """Of a power step: its command has ended, and the host is awaited."""

    def __str__(self) -> str:
        return f"{self.step.name} {self.result or 'got no answer'}{f' ({self.detail})' if self.detail else ''}"


@dataclass(slots=True)
class Repair:
    since: int
    reason: str
    asked_by: str | None = None
    rollout: str | None = None
    tasks: list[Task] = field(default_factory=list)
    task: Task | None = None
    """The one in hand, which is not yet among `tasks`."""
    gave_up: str = ""
    """Why it needs a person."""


@dataclass(slots=True)
class Health:
    found: tuple[Fault, ...] = ()
    """By the node's own checks."""
    suspected: dict[str, Fault] = field(default_factory=dict)
    """By the scheduler, from how attempts fare there."""
    failing: dict[str, int] = field(default_factory=dict)
    """Since when, by check."""
    outbreaks: dict[str, int | None] = field(default_factory=dict)
    """The checks that it fails along with many others, and until when that excuses it once they have recovered."""
    foreign: tuple[int, ...] = ()
    """GPUs with a process that belongs to no job."""
    failed_launches: list[tuple[int, str]] = field(default_factory=list)
    """When and whose, since the last that worked."""
    repair: Repair | None = None
    is_over_limit: bool = False
    returns: list[int] = field(default_factory=list)
    """When it came back from its latest faults."""
    is_shut_down: bool = False
    """Its agent has said so, and has not been heard since."""
    slate: int = 0
    """Counts up when an admin vouches for the node, which then forgets what it has seen."""

    @property
    def faults(self) -> tuple[Fault, ...]:
        return (*self.found, *self.suspected.values())

    @property
    def own_faults(self) -> tuple[Fault, ...]:
        """Those that are part of no outbreak."""
        return tuple(fault for fault in self.faults if fault.check not in self.outbreaks)

    @property
    def needs_attention(self) -> bool:
        return bool(self.failing or self.repair or self.outbreaks or self.is_over_limit)


class RolloutState(StrEnum):
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    HALTED = "halted"
    CANCELLED = "cancelled"


@dataclass(eq=False, slots=True)
class Rollout:
    """One command, taken through some nodes a few at a time."""

    id: str
    author: str
    nodes: tuple[str, ...]
    at_once: int
    step: Step
    takes_drained: bool = False
    """Also the nodes that an admin has drained, or that are in a window."""
    done: list[str] = field(default_factory=list)
    state: RolloutState = RolloutState.RUNNING
    message: str = ""


class NodeEventKind(StrEnum):
    FAULT = "fault"
    OUTBREAK = "outbreak"
    OVER_LIMIT = "over_limit"
    DRAINED = "drained"
    STEP = "step"
    STEP_ENDED = "step_ended"
    RETURNED = "returned"
    NEEDS_HUMAN = "needs_human"


class NodeEvent(NamedTuple):
    node: str
    at: int
    kind: NodeEventKind
    text: str
    calls_a_person: bool = False
