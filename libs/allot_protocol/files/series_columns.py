"""Finds the times and the values in a CSV file, whatever else it holds and whatever its columns are called."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from allot_core.api.units import listed
from allot_protocol.base.fields import did_you_mean, fold
from allot_protocol.files.date_parsing import CLOCK_ALONE, read_time
from allot_protocol.files.records import Record
from allot_protocol.files.table_reader import Heading, Table
from allot_protocol.files.tables import Row, as_rows
from allot_protocol.files.text_files import FileError

NUMBER = re.compile(
    r"(?P<sign>[-+\N{MINUS SIGN}]?)[$€£¥]?\s?(?P<late_sign>-?)"
    r"(?P<digits>[.,]?[0-9][0-9.,'\N{RIGHT SINGLE QUOTATION MARK}\s]{0,30}?)(?P<power>[eE][-+]?[0-9]{1,2})?\s?[$€£¥]?"
)
_SAMPLED, _LARGEST_FILE = 200, 32 * 2**20
_WORDS = {"price": "price|preis|prix|cost", "carbon": "carbon|co2|co₂|intensity"}
_STARTS = re.compile(r"^(time|timestamp|date_?time|date)(?![a-z_])|start|from|begin")
_ENDS = re.compile(r"(?<![a-z])(end|ending|to|until)(?![a-z])")


class Columns(NamedTuple):
    """The rows of a time series' file, with the names of the columns that hold its times and values."""

    rows: Iterator[Row]
    delimiter: str
    time: str
    clock: str | None
    """The column with the time of day, where that stands apart from the date."""
    value: str

    @property
    def times_are_ends(self) -> bool:
        return _is_an_end(self.clock or self.time)


def find_columns(path: Path, subject: str, time: str | None, value: str | None) -> Columns:
    """Opens a time series' file and chooses its columns. `time` and `value` name them, if the site file does."""
    if not (table := Table(path, _above_the_first_value, _LARGEST_FILE)).evidence:
        example = f"Begin it with time,{subject} and go on with rows like 2026-11-30T17:00Z,0.5"
        raise FileError(f"{path} has no row with a date and a number (a date saved as 46023 is none). {example}.")
    header, sample = table.header.cells, list(itertools.islice(table.records(), _SAMPLED))
    uses = Counter(header)
    names = [name if name and uses[name] == 1 else f"{name} {number}".lstrip() for number, name in enumerate(header, 1)]
    cells = {name: [r.cells[i] for r in sample if r.cells[i : i + 1] and r.cells[i]] for i, name in enumerate(names)}
    times = [name for name in names if any(map(read_time, cells[name][:3]))]
    time = _named(path, time, names) if time else min(times, key=lambda name: _as_a_time(name, cells[name]))
    clock = None
    if not any(written and written.clock is not None for written in map(read_time, cells[time])):
        clocks = [name for name in names if cells[name] and CLOCK_ALONE.fullmatch(cells[name][0])]
        clock = min(clocks, key=_is_an_end, default=None)
    others = [name for name in names if name not in (time, clock)]
    numeric = [name for name in others if name not in times and any(map(NUMBER.fullmatch, cells[name]))]
    value = _named(path, value, others) if value else _values(path, subject, others, numeric)
    # A note below the table has neither a time nor a value.
    records = (each for each in table.rows() if any(each.cells[1:]) or read_time(each.cells[0]))
    return Columns(as_rows(table, records, names, names.index(value) + 1), table.separator, time, clock, value)


def _above_the_first_value(head: list[Record]) -> Heading | None:
    """Finds the header, which may be blank. Its evidence is how many rows have a time and a number."""
    dated = [{index for index, cell in enumerate(record.cells) if read_time(cell)} for record in head]
    whole = [
        number
        for number, record in enumerate(head)
        if dated[number] and any(NUMBER.fullmatch(c) for i, c in enumerate(record.cells) if i not in dated[number])
    ]
    if not whole:
        return None
    time_at = min(dated[first := whole[0]])
    while first and (time_at in dated[first - 1] or _is_a_spoilt_row(head[:first])):
        first -= 1
    # A line of units may stand below the names.
    above = [r for r in head[max(0, first - 2) : first] if sum(map(bool, r.cells)) > 1 or any(r.cells[1:])]
    header = next((r for r in reversed(above) if any(r.cells[time_at : time_at + 1])), above[-1] if above else None)
    if not header or len(header.cells) <= time_at or not any(map(re.compile(r"[^\W\d]").search, header.cells)):
        header = Record(head[first].line, [""] * len(head[first].cells))
    return Heading(len(whole), header, head[first - 1].line if first else 0)


def _is_a_spoilt_row(above: Sequence[Record]) -> bool:
    """Whether the last of these is a row with a mistyped time, which must not pass for the header."""
    return (
        len(above) > 1 and len(above[-1].cells) == len(above[-2].cells) and any(map(NUMBER.fullmatch, above[-1].cells))
    )


def _is_an_end(name: str) -> bool:
    return bool(_ENDS.search(fold(name))) and not re.search("start|from|begin", fold(name))


def _as_a_time(name: str, cells: Sequence[str]) -> tuple[bool, ...]:
    """Ranks a column as the series' time, the likeliest lowest.

    A column with only one time says when the file was made.
    """
    first = read_time(cells[0])
    has_zone = bool(first and first.zone) or "utc" in name.lower()
    return len(set(cells)) == 1 and not _STARTS.search(fold(name)), _is_an_end(name), cells[0].isdigit(), not has_zone


def _named(path: Path, wanted: str, names: Sequence[str]) -> str:
    """Returns the column that has this heading, or the only one whose heading contains it."""
    found = [name for name in names if fold(name) == fold(wanted)] or [n for n in names if fold(wanted) in fold(n)]
    if len(found) > 1:
        raise FileError(f"{path}: '{wanted}' could be the column {_quoted(found)}. Give the whole heading.")
    if not found:
        raise FileError(f"{path} has no column '{wanted}'. {did_you_mean(wanted, names)}It has {_quoted(names)}.")
    return found[0]


def _values(path: Path, subject: str, names: Sequence[str], numeric: Sequence[str]) -> str:
    of_others = re.compile("|".join(words for each, words in _WORDS.items() if each != subject))
    possible = [name for name in numeric if not of_others.search(fold(name))]
    for found in (
        [name for name in names if fold(name) in (subject, "value")],
        [name for name in possible if re.search(_WORDS[subject], fold(name))],
        possible,
    ):
        if len(found) == 1:
            return found[0]
    remedy = f"Say which, as in {subject}: {{file: {path.name}, column: ...}}"
    raise FileError(f"{path}: it is not clear which column holds the {subject}: {_quoted(numeric or names)}. {remedy}.")


def _quoted(names: Sequence[str]) -> str:
    return listed([repr(name[:80]) for name in names])
