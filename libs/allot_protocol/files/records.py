"""Splits the text of a table into rows of cells."""

import csv
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from allot_protocol.files.text_files import FileError, lines_of

_MARK = "\N{BYTE ORDER MARK}"
_QUOTED = re.compile(r'"([^"]*(?:""[^"]*)*)" *')


class Record(NamedTuple):
    """One row of a table, with the number of its line."""

    line: int
    cells: list[str]
    """The cells, without the spaces around them."""
    quoted: dict[int, str] = {}
    """The cells that stood in quotes, by their places, with every space that they held."""
    begins_a_file: bool = False
    """The row followed a byte-order mark, as happens where two files were joined."""

    @property
    def values(self) -> list[str]:
        """The cells as their writer meant them."""
        return [self.quoted.get(index, cell) for index, cell in enumerate(self.cells)] if self.quoted else self.cells


def split_csv(path: Path, text: str, separator: str) -> Iterator[Record]:
    """Yields the rows of a text by CSV's usual rules for quotes. A row of several lines has the number of its last."""
    lines, copies = itertools.tee(lines_of(text))
    unmarked = (line.removeprefix(_MARK) for line in lines)
    reader, read = csv.reader(unmarked, delimiter=separator, skipinitialspace=True), 0
    try:
        for cells in reader:
            written = "".join(itertools.islice(copies, reader.line_num - read))
            quoted = _quoted(written.removeprefix(_MARK), cells, separator) if '"' in written else {}
            read = reader.line_num
            yield Record(read, [cell.strip() for cell in cells], quoted, written.startswith(_MARK))
    except csv.Error as error:
        raise FileError(f"{path}, line {read + 1}: {error}. Check the quotes.") from None


def split_unquoted(_: Path, text: str, separator: str) -> Iterator[Record]:
    """Yields the rows that a program wrote without quotes, though a spreadsheet that saved them may have added some."""
    for number, line in enumerate((line.removeprefix(_MARK) for line in lines_of(text)), 1):
        is_quoted = separator == "," or (line.startswith('"') and line.rstrip().endswith('"'))
        if is_quoted and len(line) < csv.field_size_limit():
            cells = next(csv.reader([line], delimiter=separator))
        else:
            cells = line.split(separator)
        yield Record(number, [cell.strip() for cell in cells])


def _quoted(written: str, cells: list[str], separator: str) -> dict[int, str]:
    """The csv module does not say which cells it found in quotes, so this follows it through the text.

    It also takes the place of that module's strict mode, which allows no space after a closing quote.
    """
    found, at = {}, 0
    for index, cell in enumerate(cells):
        while written.startswith(" ", at):
            at += 1
        if not written.startswith('"', at):
            at += len(cell) + 1
        elif (quoted := _QUOTED.match(written, at)) and written.startswith((separator, "\n"), quoted.end()):
            found[index], at = quoted[1].replace('""', '"'), quoted.end() + 1
        else:
            raise csv.Error("a quote is left open, or text follows a closing one")
    return found
