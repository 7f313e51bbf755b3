"""Prints the reports of sacct, sshare and sacctmgr, which have a rule under their header or are parsable."""

import re
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Generic, NamedTuple, TypeVar

from allot.cli.common.tables import printable
from allot.cli.slurm.common.command_line import Given
from allot.cli.slurm.common.options import honoured
from allot.cli.slurm.common.session import SlurmError
from allot.cli.slurm.reports.aligned import WIDEST, texts

_Row = TypeVar("_Row")

STYLE_OPTIONS = (
    honoured("-n, --noheader", "Prints no header."),
    honoured("-p, --parsable", "Ends each field with a bar, and pads none."),
    honoured("-P, --parsable2", "Puts a bar between the fields, and pads none."),
)


class Column(NamedTuple, Generic[_Row]):
    """One field of a report. A negative width aligns it to the left."""

    header: str
    width: int
    value: Callable[[_Row], object] | str = ""
    """A function of the row, or the text that every row has."""
    names: str = ""
    """The words by which a format chooses it, if that is not its header alone."""


def choose(
    known: Iterable[Column[_Row]], written: str, unknown: str = 'Invalid field requested: "{}"'
) -> list[Column[_Row]]:
    """Return the columns of a format such as `jobid,state%20`. An abbreviation stands for the first that it fits."""
    by_name = {name: each for each in known for name in (each.names or each.header).lower().split()}
    chosen = []
    for name, _, width in (each.partition("%") for each in re.split(r"[,\s]+", written) if each):
        fitting = (each for full, each in by_name.items() if name and full.startswith(name.lower()))
        if not (column := by_name.get(name.lower()) or next(fitting, None)):
            raise SlurmError(unknown.format(printable(name)), bare=not unknown.startswith("Invalid"))
        if not re.fullmatch("([-+]?[0-9]{1,9})?", width):
            raise SlurmError(f'Invalid width of field "{printable(name)}": write it like {column.header}%20')
        chosen.append(column._replace(width=max(-WIDEST, min(int(width or 0), WIDEST)) or column.width))
    return chosen


def print_table(columns: Sequence[Column[_Row]], rows: Sequence[_Row], given: Given) -> None:
    style, has_header = given.last_of("parsable", "parsable2"), "noheader" not in given
    cells = []
    for header, width, value, _ in columns:
        values = [value] * len(rows) if isinstance(value, str) else texts(map(value, rows))
        if style:
            cells.append([header, *values] if has_header else values)
            continue
        room, pad = abs(width), str.ljust if width < 0 else str.rjust
        padded = [pad(each, room) if len(each) <= room else f"{each[: room - 1]}+" for each in values]
        cells.append([pad(header[:room], room), "-" * room, *padded] if has_header else padded)
    between = (given["delimiter"] or "|") if style else " "
    end = "\n" if style == "parsable2" else f"{between}\n"
    sys.stdout.writelines(between.join(line) + end for line in zip(*cells, strict=True))


def print_names(names: Sequence[str], width: int) -> None:
    """List the fields that a format can name, four to a line."""
    for start in range(0, len(names), 4):
        print(" ".join(name.ljust(width) for name in names[start : start + 4]))
