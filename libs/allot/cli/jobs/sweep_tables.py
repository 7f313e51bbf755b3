"""Reads a sweep's parameters from --grid and from a CSV file. Values stay the text that they were."""

import csv
import itertools
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from allot.cli.common.options import tell
from allot.errors import AllotError
from allot.named_scripts import scripts_in
from allot_protocol.files.parameter_tables import ParameterTable
from allot_protocol.jobs.groups import LARGEST_TABLE, MOST_MEMBERS
from allot_protocol.runtime.templates import unused_parameters, variable_of

_RANGE = re.compile(r"(-?[0-9]{1,18})\.\.(-?[0-9]{1,18})(?::(-?[0-9]{1,18}))?")
_OTHER_RANGE = re.compile(r"([0-9]{1,18})-([0-9]{1,18})(:[0-9]{1,18})?")
"""A range as Slurm's --array takes it, which is a likely slip here."""


def read_grid(written: list[str]) -> dict[str, list[str]]:
    grid: dict[str, list[str]] = {}
    for entry in written:
        name, _, values = (part.strip() for part in entry.partition("="))
        if not (name and values) or name in grid:
            raise AllotError(f"--grid {entry}: write each parameter once, like lr=0.1,0.01 or seed=1..5.")
        cells = next(csv.reader([values], skipinitialspace=True))
        if values.count('"') % 2 or any(
            cell.count(a) != cell.count(b) for cell in cells for a, b in ("[]", "()", "{}")
        ):
            raise AllotError(f'--grid {entry}: a bracket or quote is left open. Quote a value with commas: "[64,128]".')
        grid[name] = list(itertools.islice((each for value in cells for each in _spread(value)), MOST_MEMBERS + 1))
        if math.prod(map(len, grid.values())) > MOST_MEMBERS:
            raise AllotError(f"--grid {name} takes the sweep over {MOST_MEMBERS:,} members. Split it.")
        if (found := _OTHER_RANGE.fullmatch(values)) and int(found[1]) < int(found[2]):
            tell(f"--grid {entry} is the one value {values}. For a range, write {name}={values.replace('-', '..')}.")
        if "" in grid[name] and '""' not in values:
            raise AllotError(f'--grid {entry}: a value is empty. Remove the comma, or write "" for it.')
    return grid


def _spread(value: str) -> list[str]:
    if not (found := _RANGE.fullmatch(value.strip())):
        if re.fullmatch(r"[-+.0-9e]*[0-9]\.\.[-+.0-9e]+(:[-+.0-9e]*)?", value.strip()):
            remedy = "Write it like 1..7 or 1..7:2, or list the values, with commas."
            raise AllotError(f"--grid: {value} is not a range of whole numbers. {remedy}")
        return [value]
    first, last, step = map(int, found.groups("1"))
    if step < 1 or not 0 <= (last - first) // step < MOST_MEMBERS:
        raise AllotError(f"--grid: {value} must count upwards, through at most {MOST_MEMBERS:,} numbers.")
    width = len(found[1]) if found[1].startswith("0") else 0
    return [f"{number:0{width}}" for number in range(first, last + 1, step)]


def point_out_unused(names: Sequence[str], job: Mapping[str, Any]) -> None:
    """Warn of parameters that the command does not use.

    That is no error, since the program may read their variables in a file that the command does not name.
    """
    texts = [*job["command"], *job.get("env", {}).values()]
    for name in unused_parameters(names, texts, (text for _, text in scripts_in(job["command"], Path()))):
        remedy = f"Put {{{name}}} in it, unless the program reads ${variable_of(name)}."
        tell(f"Nothing in the command uses the parameter {name}. {remedy}")


def read_table(path: Path, command: Sequence[str] = ()) -> tuple[list[str], list[list[str]]]:
    """Return a CSV file's columns, and a row for each member. The path `-` is standard input."""
    table = ParameterTable(path, LARGEST_TABLE, "job", command)
    rows = [values for _, values in itertools.islice(table.rows(), MOST_MEMBERS + 1)]
    if len(rows) > MOST_MEMBERS:
        raise AllotError(f"{path} has more than {MOST_MEMBERS:,} rows. Split it, or run it as an ensemble.")
    for note in table.notes:
        tell(note)
    return table.columns, rows
