"""Reads the table of a sweep or an ensemble, which has a column for each parameter.

Values stay the text that they were.
"""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from allot_protocol.files.records import Record
from allot_protocol.files.stray_rows import Stray, how_to_keep, is_marked_as_data
from allot_protocol.files.table_reader import FindHeading, Heading, Table, naming
from allot_protocol.files.text_files import FileError
from allot_protocol.runtime.templates import placeholders

_NAME = re.compile(r"[a-z_][a-z0-9_-]*")
_DECIMAL_COMMA = re.compile(r"[-+]?[0-9]+,[0-9]+([eE][-+]?[0-9]+)?")
_FAILED_FORMULA = re.compile(r"#(DIV/0!|N/A|NAME\?|NULL!|NUM!|REF!|VALUE!|SPILL!)")


class ParameterTable:
    """A table of parameters in a file. `row_noun` is what errors call a row, such as "task"."""

    def __init__(self, path: Path, largest: int, row_noun: str, command: Sequence[str]) -> None:
        self._table, self._row_noun = Table(path, _below_any_title(command), largest), row_noun
        if not next(self._table.records(), None):
            remedy = f"Name the parameters in its first line, and give a line for each {row_noun}."
            raise FileError(f"{path} has no rows. {remedy}")
        self._columns = self._name_columns(self._table.header)
        self._left_out: dict[int, str] = {}

    @property
    def columns(self) -> list[str]:
        return list(self._columns.values())

    @property
    def notes(self) -> list[str]:
        """A sentence for each row that `rows` has left out."""
        return list(self._left_out.values())

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Yields each row's line number, and its value for each column."""
        for record in self._table.rows(self._leave_out):
            self._check(record)
            values = record.values
            yield record.line, [values[index] for index in self._columns]

    def _name_columns(self, header: Record) -> dict[int, str]:
        columns = {index: _as_a_name(name) for index, name in enumerate(header.cells) if name}
        seen = set[str]()
        for name in columns.values():
            if not _NAME.fullmatch(name) or name in seen:
                remedy = "Begin the file with a line that names each once, in letters, digits, _ and -."
                raise FileError(f"{self._place(header)}: {name[:40]!r} cannot name a parameter. {remedy}")
            seen.add(name)
        return columns

    def _leave_out(self, stray: Stray) -> bool:
        """Drops a row that is surely a total or units, and refuses a doubtful one.

        Any text can be a parameter's value, so nothing later would notice it.
        """
        place, noun = self._place(stray.record), self._row_noun
        if not stray.is_certain:
            shown = repr(self._table.separator.join(stray.record.cells)[:60])
            remedy = f"Remove it, or if it is a {noun}, {how_to_keep(self._table.header)}."
            raise FileError(f"{place}: {shown} could be {stray.kind} or a {noun}. {remedy}")
        self._left_out[stray.record.line] = f"{place} is {stray.kind}, and makes no {noun}."
        return True

    def _check(self, record: Record) -> None:
        cells, header, separator = record.cells, self._table.header, self._table.separator
        unnamed = [index for index, cell in enumerate(cells) if cell and index not in self._columns]
        is_pandas_index = unnamed == [0] and cells[0].isdecimal()
        if len(cells) <= max(self._columns) or (unnamed and not is_pandas_index):
            counts = f"it has {sum(map(bool, cells))} values, and the header names {', '.join(self.columns)}"
            remedy = f"Name every column on line {header.line}, and quote a cell that holds {separator!r}."
            raise FileError(f"{self._place(record)}: {counts}. {remedy}")
        for index, name in self._columns.items():
            if _FAILED_FORMULA.fullmatch(cells[index]) and not is_marked_as_data(header, record):
                remedy = f"Mend it, or if it is meant, {how_to_keep(header)}."
                raise FileError(f"{self._place(record)}, column {name}: {cells[index]} is a formula's error. {remedy}")
            if separator != "," and _DECIMAL_COMMA.fullmatch(cells[index]):
                cause = f"{cells[index]} could be a number with a decimal comma, or a list"
                remedy = "Write a point, or save the file with commas between cells."
                raise FileError(f"{self._place(record)}, column {name}: {cause}. {remedy}")

    def _place(self, record: Record) -> str:
        return f"{self._table.path}, line {record.line}"


def _below_any_title(command: Sequence[str]) -> FindHeading:
    """Finds the header by the names that the command uses.

    The first line is no title if it could be the header itself.
    """
    find_named = naming(placeholders("\n".join(command)))

    def find(records: list[Record]) -> Heading | None:
        heading, first = find_named(records), [_as_a_name(cell) for cell in records[0].cells if cell]
        is_wide_enough = heading and len(first) >= sum(map(bool, heading.header.cells))
        stands_apart = len(records) > 1 and records[1].line > records[0].line + 1
        if is_wide_enough and not stands_apart and all(map(_NAME.fullmatch, first)):
            return find_named(records[:1])
        return heading

    return find


def _as_a_name(heading: str) -> str:
    return re.sub(r"\s+", "_", heading.lower())
