"""A sweep's parameters, from --grid and from a CSV file. Values stay the text that they were."""

import csv
import io
import re
import sys
from pathlib import Path

from allot.errors import AllotError
from allot_protocol.groups import MOST_MEMBERS
from allot_protocol.text_files import FileError, decode, read_bytes

_LARGEST_FILE = 2**24
_DELIMITERS = ",;\t"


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
    content = sys.stdin.buffer.read(_LARGEST_FILE + 1) if str(path) == "-" else read_bytes(path, _LARGEST_FILE + 1)
    if len(content) > _LARGEST_FILE or content.startswith(b"PK\3\4"):
        raise FileError(f"{path} is not a CSV file of up to {_LARGEST_FILE // 2**20} MiB. Save it as one.")
    text = re.sub(r"\Asep=.(?=\s)", "", decode(content, str(path)))
    first = next((line for line in text.splitlines() if line.strip(f' "{_DELIMITERS}')), "")
    delimiter = max(_DELIMITERS, key=first.count)
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        records = [(reader.line_num, cells) for record in reader if any(cells := [each.strip() for each in record])]
    except csv.Error as error:
        raise FileError(f"{path}, line {reader.line_num}: {error}. Check the quotes.") from None
    if len(records) < 2:
        raise FileError(f"{path} has no rows. Name the parameters in its first line, and give a line for each job.")
    columns = _columns(f"{path}, line {records[0][0]}", records[0][1])
    if 0 not in columns and all(cells[0].isdecimal() for _, cells in records[1:]):
        records = [(line, ["", *cells[1:]]) for line, cells in records]  # The index that pandas writes.
    rows = ((line, cells) for line, cells in records[1:] if cells != records[0][1])
    return list(columns.values()), [_row(f"{path}, line {line}", columns, cells, delimiter) for line, cells in rows]


def _columns(where: str, header: list[str]) -> dict[int, str]:
    columns = {index: re.sub(r"\s+", "_", name.lower()) for index, name in enumerate(header) if name}
    for name in columns.values():
        if not re.fullmatch(r"[a-z_][a-z0-9_-]*", name) or list(columns.values()).count(name) > 1:
            remedy = "Begin the file with a line that names each once, in letters, digits, _ and -."
            raise FileError(f"{where}: {name[:40]!r} cannot name a parameter. {remedy}")
    return columns


def _row(where: str, columns: dict[int, str], cells: list[str], delimiter: str) -> list[str]:
    if len(cells) <= max(columns) or any(cell for index, cell in enumerate(cells) if index not in columns):
        counts = f"it has {sum(map(bool, cells))} values, and the first line names {', '.join(columns.values())}"
        remedy = f"Name every column there, with no title above, and quote a cell that holds {delimiter!r}."
        raise FileError(f"{where}: {counts}. {remedy}")
    for index, name in columns.items() if delimiter != "," else ():
        if re.fullmatch(r"[-+]?[0-9]+,[0-9]+([eE][-+]?[0-9]+)?", cells[index]):
            cause = f"{cells[index]} could be a number with a decimal comma, or a list"
            raise FileError(
                f"{where}, column {name}: {cause}. Write a point, or save the file with commas between cells."
            )
    return [cells[index] for index in columns]
