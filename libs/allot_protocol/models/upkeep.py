"""The `health`, `repair` and `retention` sections of site.yaml."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from allot_core.model.faults import BUILT_IN_CHECKS, Cure
from allot_core.model.health_records import Action, Ladder, Step
from allot_core.model.xids import XidAction
from allot_protocol.base.fields import Input, Integer, Text, about_field
from allot_protocol.base.units import AtLeastASecond, Bytes, Duration, Size, millis
from allot_protocol.jobs.allowances import Destination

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
    name: PlainName
    command: Command
    """It passes by exiting with 0 in time. The end of its output is the evidence."""
    timeout: AtLeastASecond = timedelta(seconds=30)
    between_attempts: bool = True
    """Also run when an attempt ends, before its GPUs are offered again."""
    needs: Cure = Cure.REBOOT
    harms_jobs: bool = False
    """A job that fails while this does is requeued, and not blamed."""


class HealthSettings(Input):
    interval: AtLeastASecond = timedelta(minutes=1)
    timeout: AtLeastASecond = timedelta(seconds=30)
    """For the driver and the disks to answer."""
    min_free_disk: Size = Bytes(2**30)
    checks: list[Check] = Field([], max_length=50)
    xids: dict[Annotated[Integer, Field(ge=1, le=9999)], XidAction] = {}
    tolerated_processes: list[Annotated[Text, Field(max_length=100)]] = Field(["nvidia-cuda-mps"], max_length=100)
    """These may be on an idle GPU. A name is as `ps -o comm` gives it."""

    @field_validator("checks")
    @classmethod
    def _distinct(cls, checks: list[Check]) -> list[Check]:
        _check_distinct([check.name for check in checks], BUILT_IN_CHECKS)
        return checks


class LadderStep(Input):
    action: Literal["reset_gpu", "reboot", "command", "power"] = "command"
    name: PlainName | None = None
    command: Command | None = None
    """A reset and a reboot have one by default."""
    timeout: AtLeastASecond = timedelta(minutes=20)
    only_for: list[PlainName] = Field([], max_length=100)
    """The names of checks."""

    @model_validator(mode="after")
    def _has_something_to_do(self) -> Self:
        if self.action in ("command", "power") and not self.command:
            raise about_field("command", "it is missing", "Add it, or set `action` to reset_gpu or reboot.")
        return self

    def as_step(self) -> Step:
        what = (tuple(self.command or ()), tuple(self.only_for))
        return Step(self.name or self.action, Action(self.action), millis(self.timeout), *what)


class BurnIn(Input):
    command: Command
    timeout: AtLeastASecond = timedelta(minutes=20)


class RepairSettings(Input):
    ladder: list[LadderStep] = Field([], max_length=20)
    burn_in: BurnIn | None = None
    notify: list[Destination] = Field([], max_length=20)
    """Who is told when a node needs a person."""

    @field_validator("ladder")
    @classmethod
    def _distinct(cls, steps: list[LadderStep]) -> list[LadderStep]:
        _check_distinct([step.as_step().name for step in steps], [Ladder().verification.name])
        return steps

    def as_ladder(self, health: HealthSettings) -> Ladder:
        """A verification has time for the checks, the burn-in or DCGM's diagnostics, and the checks again."""
        timeout = 2 * max([health.timeout, *(check.timeout for check in health.checks)])
        timeout += self.burn_in.timeout if self.burn_in else _FOR_DCGM
        command = tuple(self.burn_in.command) if self.burn_in else ()
        verification = Step(Ladder().verification.name, Action.VERIFY, millis(timeout), command)
        return Ladder(tuple(step.as_step() for step in self.ladder), verification)


class Retention(Input):
    """How long after a job's end each is kept. Without a figure, for ever."""

    logs: Duration | None = None
    snapshots: Duration | None = None
    checkpoints: Duration | None = None
    outputs: Duration | None = None
    environments: Duration = timedelta(days=14)
    """On the nodes: uv's environments from their last use, and its downloads from the first."""
