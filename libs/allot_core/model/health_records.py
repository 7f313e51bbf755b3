"""The records of a node's health, of its repair, and of rollouts.

`Health` and all that it holds are stored under the names of their fields, so those names must not change.
"""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from allot_core.base.policy import MINUTE
from allot_core.model.faults import Fault


class Action(StrEnum):
    """What a step of a repair does to a node."""

    RESET_GPU = "reset_gpu"
    REBOOT = "reboot"
    COMMAND = "command"
    POWER = "power"
    VERIFY = "verify"


class Result(StrEnum):
    """How a step of a repair has ended."""

    SUCCEEDED = "succeeded"
    FAILED = "failed"
    INTERRUPTED = "interrupted"
    """The host restarted, or lost its record of the task."""


@dataclass(frozen=True, slots=True)
class Step:
    """One thing that a repair may try, as the operator has configured it."""

    name: str
    action: Action
    timeout: int
    command: tuple[str, ...] = ()
    only_for: tuple[str, ...] = ()
    """The checks whose faults this step is meant for. If it is empty, the step is tried for any that it may cure."""


class Ladder(NamedTuple):
    """The steps that a repair tries, from the mildest on, and the verification that follows each."""

    steps: tuple[Step, ...] = ()
    verification: Step = Step("verification", Action.VERIFY, 5 * MINUTE)


@dataclass(slots=True)
class Task:
    """A step that was given to a node.

    It may begin only once the node is known to have accepted it, so that no step is run twice.
    """

    id: str
    step: Step
    given_at: int
    is_accepted: bool = False
    result: Result | None = None
    detail: str = ""
    has_run: bool = False
    """For a power step, whether its command has ended, so that only the host's answer is still awaited."""

    def __str__(self) -> str:
        return f"{self.step.name} {self.result or 'got no answer'}{f' ({self.detail})' if self.detail else ''}"


@dataclass(slots=True)
class Repair:
    """The progress of one node from being drained for a fault or a rollout to returning to service."""

    since: int
    reason: str
    asked_by: str | None = None
    rollout: str | None = None
    tasks: list[Task] = field(default_factory=list)
    task: Task | None = None
    """The step that is under way. It joins `tasks` when it has ended."""
    gave_up: str = ""
    """Why the repair has given up and needs a person. It is empty until then."""


@dataclass(slots=True)
class Health:
    """All that the scheduler knows about the health of one node."""

    found: tuple[Fault, ...] = ()
    """The faults that the node's own checks report."""
    suspected: dict[str, Fault] = field(default_factory=dict)
    """The faults that the scheduler has inferred from how attempts fare on the node, by check."""
    failing: dict[str, int] = field(default_factory=dict)
    """Maps each failing check to the time at which it began to fail."""
    outbreaks: dict[str, int | None] = field(default_factory=dict)
    """The checks that the node fails together with many others.

    The value is None during the outbreak, and afterwards the time until which the outbreak still excuses the node.
    """
    foreign: tuple[int, ...] = ()
    """The GPUs that are used by a process which belongs to no job."""
    failed_launches: list[tuple[int, str]] = field(default_factory=list)
    """The time and the owner of each launch that has failed since the last one that worked."""
    repair: Repair | None = None
    is_over_limit: bool = False
    returns: list[int] = field(default_factory=list)
    """The times at which the node came back from its latest repairs."""
    is_shut_down: bool = False
    """Whether its agent has announced a shutdown, and has not been heard from since."""
    slate: int = 0
    """A generation number, which rises when an admin resumes the node.

    The agent then forgets the faults that it has seen, and reports of an earlier generation are ignored.
    """

    @property
    def faults(self) -> tuple[Fault, ...]:
        return (*self.found, *self.suspected.values())

    @property
    def own_faults(self) -> tuple[Fault, ...]:
        """Returns the faults that are not part of an outbreak across many nodes."""
        return tuple(fault for fault in self.faults if fault.check not in self.outbreaks)

    @property
    def needs_attention(self) -> bool:
        return bool(self.failing or self.repair or self.outbreaks or self.is_over_limit)


class RolloutState(StrEnum):
    """Whether a rollout is still running, or how it has ended."""

    RUNNING = "running"
    SUCCEEDED = "succeeded"
    HALTED = "halted"
    CANCELLED = "cancelled"


@dataclass(eq=False, slots=True)
class Rollout:
    """A command or a reboot that is carried out on a list of nodes, a few at a time."""

    id: str
    author: str
    nodes: tuple[str, ...]
    at_once: int
    step: Step
    takes_drained: bool = False
    """Whether it also takes nodes that an admin has drained, or that are in a maintenance window."""
    done: list[str] = field(default_factory=list)
    state: RolloutState = RolloutState.RUNNING
    message: str = ""


class NodeEventKind(StrEnum):
    """The kinds of entry in a node's history."""

    FAULT = "fault"
    OUTBREAK = "outbreak"
    OVER_LIMIT = "over_limit"
    DRAINED = "drained"
    STEP = "step"
    STEP_ENDED = "step_ended"
    RETURNED = "returned"
    NEEDS_HUMAN = "needs_human"


class NodeEvent(NamedTuple):
    """One entry in a node's history. If it `calls_a_person`, the admins are alerted."""

    node: str
    at: int
    kind: NodeEventKind
    text: str
    calls_a_person: bool = False
