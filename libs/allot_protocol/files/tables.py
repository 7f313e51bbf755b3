"""Reads and writes tables whose columns are known and whose cells have types.

Every error names the file, the line and the column.
"""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from pathlib import Path

from allot_core.api.units import DAY, SECOND
from allot_protocol.base.fields import composed, did_you_mean, fold
from allot_protocol.files.records import Record
from allot_protocol.files.table_reader import Table, naming
from allot_protocol.files.text_files import FileError

_LONGEST = 36_500 * DAY
_TRUTHS = dict.fromkeys(("true", "yes", "1"), True) | dict.fromkeys(("false", "no", "0"), False)


class Row:
    """One row of such a table, whose methods read a cell as a given type or raise `FileError`."""

    def __init__(self, path: Path, line: int, cells: dict[str, str], decimal_comma: bool) -> None:
        self._path, self.line, self._cells, self._decimal_comma = path, line, cells, decimal_comma

    def error(self, column: str, message: str) -> FileError:
        return FileError(f"{self._path}, line {self.line}, column {column}: {message}")

    def has(self, column: str) -> bool:
        return bool(self._cells.get(column))

    def text(self, column: str) -> str:
        if not self.has(column):
            raise self.error(column, "it is empty. Fill it in.")
        return composed(self._cells[column])

    def integer(self, column: str, lowest: int, highest: int) -> int:
        number = self._number(column)
        if number != int(number) or not lowest <= number <= highest:
            raise self.error(column, f"it is {number}. Give a whole number from {lowest:,} to {highest:,}.")
        return int(number)

    def time(self, column: str) -> int:
        """Reads a cell that holds seconds, and returns milliseconds."""
        if not 0 <= (millis := round(self._number(column) * SECOND)) <= _LONGEST:
            raise self.error(column, "it is below zero or over a century. Give seconds from the scenario's start.")
        return millis

    def truth(self, column: str) -> bool:
        if (value := _TRUTHS.get(self.text(column).lower())) is None:
            raise self.error(column, f"it is {self.text(column)[:40]!r}. Write true or false.")
        return value

    def _number(self, column: str) -> Decimal:
        text = self.text(column)
        if re.fullmatch(r"-?[0-9]{1,18}", text):
            return Decimal(text)
        # With semicolons, 1.500 and 1,500 could each be a fraction or fifteen hundred.
        if re.fullmatch(
            r"-?[1-9][0-9]{0,2}[.,][0-9]{3}" if self._decimal_comma else r"-?[1-9][0-9]{0,2},[0-9]{3}", text
        ):
            raise self.error(column, f"{text} could be a fraction or thousands. Write it without the separator.")
        plain = text.replace(",", ".") if self._decimal_comma else text
        if not re.fullmatch(r"[-+]?[0-9]{1,18}(\.[0-9]{0,18})?([eE][-+]?[0-9]{1,2})?", plain):
            raise self.error(column, f"{text[:40]!r} is not a plain number. Write digits only, like 3600 or 0.5.")
        return Decimal(plain)


def read_rows(path: Path, required: Sequence[str], optional: Sequence[str] = ()) -> Iterator[Row]:
    """Yields a file's rows. Unknown columns are ignored, unless one looks like a misspelling of one that is absent."""
    if not (table := Table(path, naming(required))).evidence:
        raise FileError(f"{path} has no header. Begin it with a line that names its columns: {','.join(required)}.")
    header = [fold(cell) for cell in table.header.cells]
    _check_header(f"{path}, line {table.header.line}", header, required, optional)
    yield from as_rows(table, table.rows(), header, len([name for name in header if name]))


def as_rows(table: Table, records: Iterable[Record], names: Sequence[str], fewest: int) -> Iterator[Row]:
    for record in records:
        table.check_width(record, fewest)
        yield Row(table.path, record.line, dict(zip(names, record.cells, strict=False)), table.separator == ";")


def write_rows(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(header)
        writer.writerows(rows)


def seconds(millis: int) -> str:
    return f"{millis // SECOND}.{millis % SECOND:03}".rstrip("0").rstrip(".")


def _check_header(where: str, header: list[str], required: Sequence[str], optional: Sequence[str]) -> None:
    others = [name for name in header if name and name not in (*required, *optional)]
    for name in (*required, *optional):
        if header.count(name) > 1:
            raise FileError(f"{where}: the column {name} is there twice. Keep one.")
        alike = [other for other in others if did_you_mean(other, [name], cutoff=0.8)] if name not in header else []
        if alike:
            raise FileError(f"{where}, column {alike[0]}: unknown column. Did you mean '{name}'?")
        if name in required and name not in header:
            raise FileError(f"{where}: there is no column {name}. Add it.")
