"""Reads every table that Allot takes: it finds a file's separator and header, and yields the rows below that."""

import contextlib
import functools
import itertools
import operator
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from allot_protocol.base.fields import fold
from allot_protocol.files.records import Record, split_csv
from allot_protocol.files.stray_rows import Stray, Totals, as_units, is_marked_as_data, is_number
from allot_protocol.files.text_files import LARGEST_FILE, FileError, read_text

_SEPARATORS = ",;\t|"
_FENCE = re.compile(r"```\w*")
"""A Markdown code fence, which stands around a table that was copied from a page."""
_MOST_COLUMNS = 16_384
"""This is as many columns as a sheet in Excel has."""
_SAMPLED_ROWS, _SAMPLED_CHARACTERS = 200, 2**20


class Heading(NamedTuple):
    """Where a table would begin, if its file had a certain separator."""

    evidence: int
    """How well the header matches. The separator with the most is chosen."""
    header: Record
    after_line: int
    """The rows are what follows this line."""


FindHeading = Callable[[list[Record]], Heading | None]
"""A function that finds the header among a file's first rows. It is given at least one, and none that is blank."""


def naming(names: Iterable[str]) -> FindHeading:
    """Returns a function that takes for the header the first line with most of these names.

    Titles may stand above it.
    """
    wanted = {*map(fold, names)}

    def find(records: list[Record]) -> Heading:
        headings = (Heading(len(wanted.intersection(map(fold, each.cells))), each, each.line) for each in records)
        return max(headings, key=lambda heading: heading.evidence)

    return find


class Table:
    """A table in a text file, with whatever separator and encoding it turns out to have."""

    def __init__(
        self,
        path: Path,
        find_heading: FindHeading,
        largest: int = LARGEST_FILE,
        split: Callable[[Path, str, str], Iterator[Record]] = split_csv,
        text: str | None = None,
    ) -> None:
        """`-` is standard input, and with `text` the path only names it.

        If no heading is found, the table has no evidence, no columns and no rows.
        """
        self.path, self._split, self._text = path, split, read_text(path, largest) if text is None else text
        found = [
            (heading, separator)
            for separator in _SEPARATORS
            if (sample := self._sample(separator)) and (heading := find_heading(sample))
        ]
        (self.evidence, self.header, self._after_line), self.separator = max(
            found,
            key=lambda each: (each[0].evidence, -each[0].header.line, len(each[0].header.cells)),
            default=(Heading(0, Record(0, []), len(self._text)), ","),
        )
        if len(self.header.cells) > _MOST_COLUMNS:
            cause = f"{path}, line {self.header.line}: it has more than {_MOST_COLUMNS:,} columns"
            raise FileError(f"{cause}. Keep those that are needed.")
        self._names = _names(self.header)

    def records(self) -> Iterator[Record]:
        """Yields the rows below the header, except blank ones and the headers of other files that were joined to it."""
        return (record for _, record in self._below_headers())

    def rows(self, is_dropped: Callable[[Stray], bool] = lambda stray: stray.is_certain) -> Iterator[Record]:
        """Yields the rows of data. `is_dropped` decides on each that looks like a row of units, a total or a note."""
        second_pass = self.records()
        # Each of several files that were joined may have its own units and its own total.
        for _, part in itertools.groupby(self._below_headers(), key=operator.itemgetter(0)):
            records = (record for _, record in part)
            sample = list(itertools.islice(records, _SAMPLED_ROWS))
            if (units := as_units(self.header, sample)) and is_dropped(units):
                del sample[0]
            last, totals = sample[0], Totals(self.header, sample, second_pass)
            for record in itertools.chain(sample[1:], records):
                if not ((stray := totals.as_stray(last, is_last=False)) and is_dropped(stray)):
                    yield last
                last = record
            if not ((stray := totals.as_stray(last, is_last=True)) and is_dropped(stray)):
                yield last

    def check_width(self, record: Record, fewest: int) -> None:
        """Refuses a row of the wrong width.

        It may lack cells after the first `fewest`, and have empty ones beyond the header.
        """
        if any(record.cells[len(self.header.cells) :]) or len(record.cells) < fewest:
            counts = f"it has {len(record.cells)} cells, and the header {len(self.header.cells)}"
            raise FileError(f"{self.path}, line {record.line}: {counts}. Quote a cell that holds {self.separator!r}.")

    def _below_headers(self) -> Iterator[tuple[int, Record]]:
        """Yields each row together with the line number of the last header above it."""
        has_one_column, header_line = len(self.header.cells) == 1, self.header.line
        for record in self._split(self.path, self._text, self.separator):
            if record.line <= self._after_line or not (any(record.cells) or (has_one_column and record.quoted)):
                continue
            if self._repeats_the_header(record):
                header_line = record.line
            elif not _is_a_fence(record):
                yield header_line, record

    def _repeats_the_header(self, record: Record) -> bool:
        """Returns whether a row is the header again. In a table of one column, the column's name may be a value too."""
        if fold(next(filter(None, record.cells), "")) not in self._names:
            return False
        if (names := _names(record)) != self._names and sorted(names) == sorted(self._names):
            cause = f"{self.path}, line {record.line}: this is the header again, in another order"
            raise FileError(f"{cause}. Give all the rows one order of columns.")
        if names != self._names or len(self.header.cells) > 1 or record.begins_a_file:
            return names == self._names
        return self._has_only_numbers and not is_marked_as_data(self.header, record)

    @functools.cached_property
    def _has_only_numbers(self) -> bool:
        below = (each for each in self._sample(self.separator) if each.line > self._after_line)
        return {is_number(each.cells[0]) for each in below if _names(each) != self._names} == {True}

    def _sample(self, separator: str) -> list[Record]:
        sample: list[Record] = []
        with contextlib.suppress(FileError):  # Under a wrong separator, the quotes need not make sense.
            records = self._split(self.path, self._text[:_SAMPLED_CHARACTERS], separator)
            sample.extend(itertools.islice(filter(_has_content, records), _SAMPLED_ROWS))
        return sample


def _has_content(record: Record) -> bool:
    """Returns whether a row says anything, which neither Excel's `sep=;` nor a row of mere separators does."""
    text = "".join(record.cells).strip(f' "{_SEPARATORS}')
    return bool(text) and text != "sep=" and not _is_a_fence(record)


def _is_a_fence(record: Record) -> bool:
    return len(record.cells) == 1 and not record.quoted and bool(_FENCE.fullmatch(record.cells[0]))


def _names(record: Record) -> list[str]:
    return [fold(cell) for cell in record.cells if cell]
