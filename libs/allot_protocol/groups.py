"""Sweeps: one job's spec and a table of parameters, which become a group of jobs."""

import itertools
import math
import re
from collections.abc import Iterator
from datetime import datetime
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from allot_protocol.fields import Answer, Input, Integer, Name, Text, about_field, did_you_mean
from allot_protocol.paging import Paging
from allot_protocol.specs import JobSpec

MOST_MEMBERS = 50_000

_PLACEHOLDER = re.compile(r"\{(\{[A-Za-z_][\w-]*\})\}|(?<!\$)\{([A-Za-z_][\w-]*)\}")
"""Doubled braces stand for single ones."""
_FORMATTED = re.compile(r"(?<![${])\{([A-Za-z_][\w-]*)[:!][^{} ]*\}")
_SHELLS = ("sh", "bash", "dash", "zsh", "ksh")
_PLAIN_IN_A_SHELL = re.compile(r"[\w@%+=:,./-]*")


def _a_parameter(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,99}", name):
        raise ValueError(f"{name[:80]!r} cannot name a parameter: use letters, digits, _ and -, a letter first")
    return name


def variable_of(parameter: str) -> str:
    return f"ALLOT_PARAM_{parameter.upper().replace('-', '_')}"


_Parameter = Annotated[str, AfterValidator(_a_parameter)]
_Value = Annotated[
    Text,
    Field(max_length=10_000),
    BeforeValidator(lambda value: str(value) if isinstance(value, int | float) else value),
]


class Sweep(Input):
    job: JobSpec
    """`{name}` in its command, name and variables stands for a parameter."""
    grid: dict[_Parameter, Annotated[list[_Value], Field(min_length=1)]] = Field({}, max_length=100)
    """Every combination is a member, and with `rows` one for each row."""
    columns: list[_Parameter] = Field([], max_length=100)
    rows: list[list[_Value]] = []
    limit: Integer | None = Field(None, ge=1, le=MOST_MEMBERS)
    """How many may be in line or running at once."""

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
        if others := set(self.job.notify_on or ()) - {"finished", "failed"}:
            cause = f"a sweep tells only of its end, and not of {min(others)}"
            raise about_field(("job", "notify_on"), cause, "Choose among finished and failed.")
        self._check_placeholders()
        return self

    @property
    def names(self) -> list[str]:
        return [*self.columns, *self.grid]

    @property
    def size(self) -> int:
        return max(1, len(self.rows)) * math.prod(map(len, self.grid.values()))

    def members(self) -> Iterator[dict[str, str]]:
        """Each one's parameters, by the variables that hold them."""
        variables = [variable_of(name) for name in self.names]
        for row, *values in itertools.product(self.rows or [[]], *self.grid.values()):
            yield dict(zip(variables, [*row, *values], strict=True))  # type: ignore[list-item]

    def _check_placeholders(self) -> None:
        known = {variable_of(name): name for name in self.names}
        text = "\n".join([*self.job.command, *self.job.env.values(), self.job.name or ""])
        named = _placeholders(text)
        unused = [
            name
            for variable, name in known.items()
            if variable not in (*map(variable_of, named), *re.findall(r"\w+", text))
        ]
        for name in (name for name in named if variable_of(name) not in known):
            if (hint := did_you_mean(name, self.names, cutoff=0.75)) or unused:
                hint = hint or f"Nothing names {unused[0]}. "
                raise about_field(
                    "job", f"there is no parameter {name}", f"{hint}For plain braces, write {{{{{name}}}}}."
                )
        for found in (found for found in _FORMATTED.finditer(text) if variable_of(found[1]) in known):
            raise about_field("job", f"{found[0]} has a format, and values are text", f"Write {{{found[1]}}}.")
        self._check_script(known)

    def _check_script(self, known: dict[str, str]) -> None:
        """Of the first shell in the command."""
        words = list(itertools.dropwhile(lambda word: word.rpartition("/")[2] not in _SHELLS, self.job.command))
        after_flag = list(itertools.dropwhile(lambda word: not re.fullmatch("-[a-z]*c[a-z]*", word), words))
        script = next((word for word in after_flag if not word.startswith("-")), "")
        for variable in known.keys() & map(variable_of, _placeholders(script)):
            name = known[variable]
            values = self.grid.get(name) or [row[self.columns.index(name)] for row in self.rows]
            if odd := [value for value in values if not _PLAIN_IN_A_SHELL.fullmatch(value)]:
                cause = f"the shell would read {odd[0][:40]!r} as code"
                raise about_field("job", cause, f'Write "${variable}" in the place of {{{name}}}.')


def _placeholders(text: str) -> list[str]:
    return [name for _, name in _PLACEHOLDER.findall(text) if name]


def filled_in(text: str, member: dict[str, str]) -> str:
    def value(found: re.Match[str]) -> str:
        return found[1] or member.get(variable_of(found[2]), found[0])

    return _PLACEHOLDER.sub(value, text) if "{" in text else text


class Group(Answer):
    id: str
    name: str | None
    owner: str
    state: str
    """queued or running while any member is; then failed if any failed, else cancelled if any was, else succeeded."""
    size: int
    limit: int | None
    states: dict[str, int]
    """How many members are in each. One that was tried again counts by its latest job."""
    submitted_at: datetime

    @property
    def ended(self) -> bool:
        return self.state not in ("queued", "running")

    @property
    def summary(self) -> str:
        return ", ".join(f"{jobs:,} {state}" for state, jobs in self.states.items())


class GroupFilter(Paging):
    owner: Name | None = None


class Retry(Input):
    cancelled: bool = False
    """Also the members that were cancelled."""
