"""Recognises the rows that people add to a table and that are not data: units under the header, a total, a note."""

import collections
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from allot_protocol.files.records import Record

_NUMBER = re.compile(r"[-+]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]{1,3})?")
_UNIT = re.compile(
    r"[\[(][^\W\d]*[%°$€£]?[\w/]*[\])](?<!\[\]|\(\))|[-%#$€£]|°[CF]"
    r"|(in )?([mµ]?s|secs?|seconds|min|minutes|h|hours|days|[kmgt]i?b|[km]?g|[kcm]?m|[km]?wh?|[kmg]?hz|eur|usd|gbp"
    r"|count|units?)(/\w+)?",
    re.IGNORECASE,
)
_KEYWORD = re.compile(
    r"auto|none|null|default|-?inf|nan|n/?a|true|false|all|full|max|best|last|latest|off", re.IGNORECASE
)
_TOTAL = re.compile(r"((grand|sub)[- ]?)?totals?( \(.*\))?:?|summe:?|gesamt\w*:?", re.IGNORECASE)
_STATISTIC = re.compile(r"(sum|mean|average|avg|median|count):?", re.IGNORECASE)
"""These are ordinary values too, as of a parameter that chooses a reduction."""
_LETTER, _FIGURE = re.compile(r"[^\W\d_eE]"), re.compile(r"\W*\d")
"""A figure may have a currency sign before it, and a unit after it."""


class Stray(NamedTuple):
    """A row that looks like a total, a note or a row of units, and so may not be data."""

    record: Record
    kind: str
    """What it looks like, in words such as `a total`."""
    is_certain: bool


def how_to_keep(header: Record) -> str:
    """Returns the remedy for a user whose row of data was taken for a stray one."""
    return f"put a cell of it in quotes{', and none of the header' if header.quoted else ''}"


def is_number(cell: str) -> bool:
    return len(cell) < 100 and bool(_NUMBER.fullmatch(cell))


def as_units(header: Record, sample: Sequence[Record]) -> Stray | None:
    """Returns the first row as a stray one, if it has words and no numbers where the others have numbers."""
    if len(sample) < 2 or is_marked_as_data(header, first := sample[0]) or any(map(is_number, first.cells)):
        return None
    words = [cell for index, cell in enumerate(first.cells) if cell and _holds_numbers(sample[1:], index)]
    if not words or any(map(_KEYWORD.fullmatch, words)):
        return None
    if all(_UNIT.fullmatch(cell) for cell in first.cells if cell):
        # Dashes alone may stand for values that are left out, unless the row also lacks a cell that all others have.
        has_gap = any(not cell and len(_column(sample, i)) == len(sample) - 1 for i, cell in enumerate(first.cells))
        return Stray(first, "a row of units", len(first.cells) > 1 and (has_gap or set(words) != {"-"}))
    return Stray(first, "a row of units", is_certain=False) if len(sample) > 2 or _UNIT.fullmatch(words[0]) else None


class Totals:
    """Recognises totals and a closing note among the rows below one header. It is asked in the order of the rows."""

    def __init__(self, header: Record, sample: Sequence[Record], second_pass: Iterator[Record]) -> None:
        """`sample` has the first rows. `second_pass` has the whole file's, and is read only as far as a sum needs."""
        self._header, self._sample, self._second_pass = header, sample, second_pass
        self._sums, self._terms = collections.defaultdict[int, float](float), collections.Counter[int]()
        self._begins_with_digits: dict[int, bool] = {}
        self._has_gaps = sum(not each.cells[0] for each in sample) > 1

    def as_stray(self, record: Record, *, is_last: bool) -> Stray | None:
        """Returns the row as a stray one if it may be a total or a note.

        Only the last row is ever certain to be a total.
        """
        first = record.cells[0]
        if not is_last and first and not (_TOTAL.fullmatch(first) or _STATISTIC.fullmatch(first)):
            return None
        filled = [each for each in enumerate(record.cells) if each[1]]
        if not filled or len(self._sample) < 2 or is_marked_as_data(self._header, record):
            return None
        (place, label), others = filled[0], [cell for _, cell in filled[1:]]
        has_columns, lettered = len(self._header.cells) > 1, [cell for cell in others if _LETTER.search(cell)]
        if not all(map(_FIGURE.match, lettered)):
            is_total = bool(_TOTAL.fullmatch(label)) and self._is_among_numbers(place)
        elif _TOTAL.fullmatch(label):
            is_evident = self._is_among_numbers(place) or self._adds_up(record)
            if is_last:
                return Stray(record, "a total", is_certain=is_evident and has_columns and not lettered)
            is_total = is_evident or label != "total"
        elif _STATISTIC.fullmatch(label):
            is_out_of_place = (is_last or not label.islower()) and self._is_among_numbers(place)
            is_total = is_out_of_place or (label.lower().startswith("sum") and self._adds_up(record))
        elif is_last and has_columns and not others and " " in label:
            is_alone = all(sum(map(bool, each.cells)) > 1 for each in self._sample if each is not record)
            return Stray(record, "a note", is_certain=False) if is_alone else None
        else:
            is_total = bool(place) and is_number(label) and not self._has_gaps and self._adds_up(record)
        return Stray(record, "a total", is_certain=False) if is_total else None

    def _is_among_numbers(self, place: int) -> bool:
        """Returns whether the column's other values begin with digits, as numbers and dates do."""
        if place not in self._begins_with_digits:
            cells = _column(self._sample, place)
            values = (cell for cell in cells if not (_TOTAL.fullmatch(cell) or _STATISTIC.fullmatch(cell)))
            self._begins_with_digits[place] = {cell.lstrip("-+.")[:1].isdigit() for cell in values} == {True}
        return self._begins_with_digits[place]

    def _adds_up(self, record: Record) -> bool:
        """Whether one of its figures is the sum of the two or more above it."""
        is_sum = False
        for above in self._second_pass:
            for index, figure in _figures(above) if above.line >= self._sample[0].line else ():
                if above.line == record.line and figure and self._terms[index] > 1:
                    is_sum |= math.isclose(self._sums[index], figure)
                self._sums[index] += figure
                self._terms[index] += 1
            if above.line == record.line:
                break
        return is_sum


def is_marked_as_data(header: Record, record: Record) -> bool:
    """Returns whether a row has quotes, which mark it as data unless the file quotes its header too."""
    return bool(record.quoted) and not header.quoted


def _column(records: Iterable[Record], index: int) -> list[str]:
    return [each.cells[index] for each in records if index < len(each.cells) and each.cells[index]]


def _holds_numbers(records: Sequence[Record], index: int) -> bool:
    return {*map(is_number, _column(records, index))} == {True}


def _figures(record: Record) -> Iterator[tuple[int, float]]:
    return ((index, float(cell.replace(",", "."))) for index, cell in enumerate(record.cells) if is_number(cell))
