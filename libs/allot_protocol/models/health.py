"""Defines the `health`, `repair` and `retention` sections of site.yaml."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from allot_core.api.model import BUILT_IN_CHECKS, Action, Cure, Ladder, Step, XidAction
from allot_protocol.base.fields import Input, Integer, Text, about_field
from allot_protocol.base.units import AtLeastASecond, Bytes, Duration, Size, millis
from allot_protocol.jobs.allowlists import Destination

_FOR_DCGM = timedelta(minutes=10)


def _a_plain_name(name: str) -> str:
    if not (0 < len(name) <= 40 and name.isascii() and name.replace("_", "").replace("-", "").isalnum()):
        raise ValueError(f"{name[:80]!r} is not a plain name: use up to 40 ASCII letters, digits, _ and -")
    return name


def _as_words(command: object) -> object:
    return ["/bin/sh", "-c", command] if isinstance(command, str) else command


PlainName = Annotated[str, AfterValidator(_a_plain_name)]
Command = Annotated[
    list[Annotated[Text, Field(max_length=10_000)]], BeforeValidator(_as_words), Field(min_length=1, max_length=200)
]
"""A program and its arguments, or one line for the shell."""


def _check_distinct(names: Sequence[str], taken: Sequence[str] = ()) -> None:
    for index, name in enumerate(names):
        if name in (*taken, *names[:index]):
            raise about_field(index, f"the name '{name}' is taken", "Give it another `name`.")


class Check(Input):
    """A health check of the site's own, which every node runs."""

    name: PlainName
    """The name by which faults and repair steps refer to it."""
    command: Command
    """The command, which passes by exiting with 0 in time. The end of its output is the evidence."""
    timeout: AtLeastASecond = timedelta(seconds=30)
    """How long the command may take."""
    between_attempts: bool = True
    """Also run it when an attempt ends, before that attempt's GPUs are offered again."""
    needs: Cure = Cure.REBOOT
    """The mildest repair that can cure a failure of this check."""
    harms_jobs: bool = False
    """Requeue a job that fails while this check does, and do not blame the job."""


class HealthSettings(Input):
    """The settings for the health checks on nodes."""

    interval: AtLeastASecond = timedelta(minutes=1)
    """The time between two rounds of checks."""
    timeout: AtLeastASecond = timedelta(seconds=30)
    """How long the driver and the disks may take to answer."""
    min_free_disk: Size = Bytes(2**30)
    """The least free space that a node's disks must have."""
    checks: list[Check] = Field([], max_length=50)
    """The site's own checks, which run beside the built-in ones."""
    xids: dict[Annotated[Integer, Field(ge=1, le=9999)], XidAction] = {}
    """What to do about each Xid error, where that differs from the built-in table."""
    tolerated_processes: list[Annotated[Text, Field(max_length=100)]] = Field(["nvidia-cuda-mps"], max_length=100)
    """The processes that may be on an idle GPU, each named as `ps -o comm` gives it."""

    @field_validator("checks")
    @classmethod
    def _distinct(cls, checks: list[Check]) -> list[Check]:
        _check_distinct([check.name for check in checks], BUILT_IN_CHECKS)
        return checks


class LadderStep(Input):
    """One step that a repair may try."""

    action: Literal["reset_gpu", "reboot", "command", "power"] = "command"
    """What the step does."""
    name: PlainName | None = None
    """The step's name. By default it is the action's."""
    command: Command | None = None
    """The command to run. A reset and a reboot have one by default."""
    timeout: AtLeastASecond = timedelta(minutes=20)
    """How long the step may take."""
    only_for: list[PlainName] = Field([], max_length=100)
    """Try the step only for failures of the checks with these names."""

    @model_validator(mode="after")
    def _has_something_to_do(self) -> Self:
        if self.action in ("command", "power") and not self.command:
            raise about_field("command", "it is missing", "Add it, or set `action` to reset_gpu or reboot.")
        return self

    def as_step(self) -> Step:
        what = (tuple(self.command or ()), tuple(self.only_for))
        return Step(self.name or self.action, Action(self.action), millis(self.timeout), *what)


class BurnIn(Input):
    """A stress test that a node must pass before it returns to work."""

    command: Command
    """The command, which passes by exiting with 0."""
    timeout: AtLeastASecond = timedelta(minutes=20)
    """How long it may take."""


class RepairSettings(Input):
    """The settings for the automatic repair of nodes."""

    ladder: list[LadderStep] = Field([], max_length=20)
    """The steps to try, in order, until the node passes its checks."""
    burn_in: BurnIn | None = None
    """A stress test that a repaired node must pass."""
    notify: list[Destination] = Field([], max_length=20)
    """The mail addresses and webhooks that are told when a node needs a person."""

    @field_validator("ladder")
    @classmethod
    def _distinct(cls, steps: list[LadderStep]) -> list[LadderStep]:
        _check_distinct([step.as_step().name for step in steps], [Ladder().verification.name])
        return steps

    def as_ladder(self, health: HealthSettings) -> Ladder:
        """Returns the steps in the core's terms.

        The verification gets time for the checks, the burn-in or DCGM's diagnostics, and the checks again.
        """
        timeout = 2 * max([health.timeout, *(check.timeout for check in health.checks)])
        timeout += self.burn_in.timeout if self.burn_in else _FOR_DCGM
        command = tuple(self.burn_in.command) if self.burn_in else ()
        verification = Step(Ladder().verification.name, Action.VERIFY, millis(timeout), command)
        return Ladder(tuple(step.as_step() for step in self.ladder), verification)


class Retention(Input):
    """How long a job's files are kept after its end. Those without a figure are kept for ever."""

    logs: Duration | None = None
    """How long logs are kept."""
    snapshots: Duration | None = None
    """How long snapshots are kept."""
    checkpoints: Duration | None = None
    """How long checkpoints are kept."""
    outputs: Duration | None = None
    """How long outputs are kept."""
    environments: Duration = timedelta(days=14)
    """How long nodes keep uv's environments from their last use, and its downloads from their first."""
