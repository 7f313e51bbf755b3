"""A CSV file with a column for each parameter. Values stay the text that they were."""

import itertools
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from allot_protocol.tables import DELIMITERS, Record, read_records
from allot_protocol.text_files import FileError, decode, read_bytes


def read_parameters(path: Path, largest: int, row_noun: str) -> tuple[list[str], Iterator[Record]]:
    """Its columns, and its rows with their lines. `-` is standard input."""
    content = sys.stdin.buffer.read(largest + 1) if str(path) == "-" else read_bytes(path, largest + 1)
    if len(content) > largest or content.startswith(b"PK\3\4"):
        raise FileError(f"{path} is not a CSV file of up to {largest // 2**20:,} MiB. Save it as one.")
    text = re.sub(r"\Asep=.(?=\s)", "", decode(content, str(path)))
    lines = (found[0] for found in re.finditer(r"[^\r\n]+", text))
    delimiter = max(DELIMITERS, key=next((line for line in lines if line.strip(f' "{DELIMITERS}')), "").count)

    def records(first: int = 0) -> Iterator[Record]:
        return itertools.islice(read_records(path, text, delimiter), first, None)

    if not next(records(1), None):
        remedy = f"Name the parameters in its first line, and give a line for each {row_noun}."
        raise FileError(f"{path} has no rows. {remedy}")
    header_line, header = next(records())
    columns = _columns(f"{path}, line {header_line}", header)
    rows = ((line, cells) for line, cells in records(1) if cells != header)
    if 0 not in columns and all(cells[0].isdecimal() for _, cells in records(1)):
        rows = ((line, ["", *cells[1:]]) for line, cells in rows)  # The index that pandas writes.
    checked = (Record(line, _row(f"{path}, line {line}", columns, cells, delimiter)) for line, cells in rows)
    return list(columns.values()), checked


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
