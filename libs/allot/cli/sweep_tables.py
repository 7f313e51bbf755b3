"""A sweep's parameters, from --grid and from a CSV file. Values stay the text that they were."""

import csv
import re
from pathlib import Path

from allot.errors import AllotError
from allot_protocol.groups import MOST_MEMBERS
from allot_protocol.parameter_tables import read_parameters

_LARGEST_FILE = 2**24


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
        grid[name] = [each for value in cells for each in _spread(value)]
        if "" in grid[name] and '""' not in values:
            raise AllotError(f'--grid {entry}: a value is empty. Remove the comma, or write "" for it.')
    return grid


def _spread(value: str) -> list[str]:
    if not (found := re.fullmatch(r"(-?[0-9]{1,18})\.\.(-?[0-9]{1,18})", value.strip())):
        if re.fullmatch(r"[-+.0-9e]*[0-9]\.\.[-+.0-9e]+", value.strip()):
            raise AllotError(f"--grid: {value} is not a range of whole numbers. List the values, with commas.")
        return [value]
    first, last = int(found[1]), int(found[2])
    if not 0 <= last - first < MOST_MEMBERS:
        raise AllotError(f"--grid: {value} must count upwards, through at most {MOST_MEMBERS:,} numbers.")
    width = len(found[1]) if found[1].startswith("0") else 0
    return [f"{number:0{width}}" for number in range(first, last + 1)]


def read_table(path: Path) -> tuple[list[str], list[list[str]]]:
    """Its columns, and a row for each member. `-` is standard input."""
    columns, rows = read_parameters(path, _LARGEST_FILE, "job")
    return columns, [cells for _, cells in rows]
