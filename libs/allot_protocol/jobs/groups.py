"""Defines sweeps, in which one job's spec and a table of parameters become a group of jobs."""

import itertools
import math
import re
from collections.abc import Iterator
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from allot_protocol.base.fields import Input, Integer, Name, Text, about_field
from allot_protocol.base.paging import Paging
from allot_protocol.jobs.specs import JobSpec
from allot_protocol.runtime.templates import (
    Expansion,
    TemplateError,
    check_is_plain_to_a_shell,
    check_placeholders,
    names_in_a_script,
    variable_of,
)

MOST_MEMBERS = 50_000
LARGEST_TABLE = 2**23
"""The most bytes that a sweep's file or its request may have."""
LARGEST_SWEEP = 2**27
"""The most characters that may be stored for all the members of a sweep."""
STORED_ONCE = ("after", "after_failure", "after_end", "nodelist", "exclude")
"""The fields of a spec whose lists, if they are long, the members of a group share."""
_LONGEST_MEMBER = 2**18
"""No job's command and variables may be longer."""


def _a_parameter(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,99}", name):
        raise ValueError(f"{name[:80]!r} cannot name a parameter: use letters, digits, _ and -, a letter first")
    return name


_Parameter = Annotated[str, AfterValidator(_a_parameter)]
_Value = Annotated[
    Text,
    Field(max_length=10_000),
    BeforeValidator(lambda value: str(value) if isinstance(value, int | float) else value),
]


class Sweep(Input):
    """A job with a table of parameters, each row or combination of which becomes one member of a group."""

    job: JobSpec
    """The job that each member runs. `{name}` in its command, name and variables stands for a parameter."""
    grid: dict[_Parameter, Annotated[list[_Value], Field(min_length=1)]] = Field({}, max_length=100)
    """The values of each parameter. Every combination is a member, and with `rows` one for each row."""
    columns: list[_Parameter] = Field([], max_length=100)
    """The names of the parameters in `rows`."""
    rows: list[list[_Value]] = Field([], max_length=MOST_MEMBERS)
    """The rows of a table, each with a value for every column."""
    limit: Integer | None = Field(None, ge=1, le=MOST_MEMBERS)
    """The most members that may be in line or running at once."""

    @model_validator(mode="after")
    def _is_a_table(self) -> Self:
        if not (self.grid or self.rows):
            raise about_field("grid", "there are no parameters", "Give a grid, or columns and rows.")
        for index, row in enumerate(self.rows or [[]]):
            if len(row) != len(self.columns):
                cause = f"row {index + 1} has {len(row)} values for {len(self.columns)} columns"
                raise about_field("rows", cause, "Give one for each.")
        if twice := [name for name in self.names if [*map(variable_of, self.names)].count(variable_of(name)) > 1]:
            raise about_field("grid", f"the parameter {twice[0]} is given twice", "Keep one.")
        if self.size > MOST_MEMBERS:
            raise about_field("grid", f"it makes {self.size:,} members", f"Split it into sweeps of {MOST_MEMBERS:,}.")
        if self.job.session:
            raise about_field("job", "it is a session", "Start sessions one by one.")
        if self.job.slurm:
            raise about_field(("job", "slurm"), "a Slurm job has no parameters", "Submit an array with sbatch.")
        if others := set(self.job.notify_on or ()) - {"finished", "failed"}:
            cause = f"a sweep tells only of its end, and not of {min(others)}"
            raise about_field(("job", "notify_on"), cause, "Choose among finished and failed.")
        try:
            self._check_size()
            self._check_placeholders()
        except TemplateError as error:
            raise about_field("job", *error.args) from None
        return self

    @property
    def names(self) -> list[str]:
        return [*self.columns, *self.grid]

    @property
    def size(self) -> int:
        return max(1, len(self.rows)) * math.prod(map(len, self.grid.values()))

    def members(self) -> Iterator[dict[str, str]]:
        """Yields each member's parameters, by the names of the variables that hold them."""
        variables = [variable_of(name) for name in self.names]
        for row, *values in itertools.product(self.rows or [[]], *self.grid.values()):
            yield dict(zip(variables, [*row, *values], strict=True))  # type: ignore[list-item]

    @property
    def _templates(self) -> list[str]:
        return [*self.job.command, *self.job.env.values(), self.job.name or ""]

    def _check_size(self) -> None:
        """Refuses a sweep that would be too large, by arithmetic, since a short template and a long value can make a
        huge command."""
        expansion = Expansion(self._templates, self.names)
        choices = [[expansion.added_by(row) for row in self.rows or [[]]]]
        for index, values in enumerate(self.grid.values(), len(self.columns)):
            choices.append([expansion.added_by([value], index) for value in values])
        expansion.check(sum(map(max, choices)), _LONGEST_MEMBER)
        each = expansion.written + sum(map(len, [*self.job.env, *map(variable_of, self.names)]))
        each += len(self.job.model_dump_json(exclude={"command", "env", "name", *STORED_ONCE}, exclude_defaults=True))
        if each * self.size + sum(sum(added) * (self.size // len(added)) for added in choices) > LARGEST_SWEEP:
            cause = f"the members' commands, variables and other fields take over {LARGEST_SWEEP // 2**20} MiB"
            raise TemplateError(cause, "Put the data in a file, or split the sweep.")

    def _check_placeholders(self) -> None:
        check_placeholders("\n".join(self._templates), self.names)
        for name in names_in_a_script(self.job.command, self.names):
            for value in self.grid.get(name) or [row[self.columns.index(name)] for row in self.rows]:
                check_is_plain_to_a_shell(name, value)


class GroupFilter(Paging):
    """Chooses which groups to list."""

    owner: Name | None = None
    """List only this user's groups."""


class GroupChange(Input):
    """A change to a group."""

    limit: Integer | None = Field(ge=1, le=MOST_MEMBERS)
    """The most members that may be in line or running at once, or null for no limit. Running members go on."""


class Retry(Input):
    """The options for running a group's failed members again."""

    cancelled: bool = False
    """Also run the members again that were cancelled."""
    from_scratch: bool = False
    """Start them without their checkpoints and outputs."""
