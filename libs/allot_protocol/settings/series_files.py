"""Reads a price or a carbon intensity from a CSV file. Nothing that is ambiguous is guessed."""

import itertools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import Literal, NamedTuple
from zoneinfo import ZoneInfo

from pydantic import Field

from allot_core.api.units import HOUR, SECOND, formatting
from allot_protocol.base.fields import Input, Label, Number
from allot_protocol.base.local_times import instants
from allot_protocol.base.units import from_datetime, millis, to_datetime
from allot_protocol.files.date_parsing import ParsedTime, read_time, zone_in
from allot_protocol.files.series_columns import NUMBER, Columns, find_columns
from allot_protocol.files.tables import Row
from allot_protocol.files.text_files import FileError
from allot_protocol.models.maintenance import Zone

MOST_VALUES, LARGEST_VALUE = 40_000, 10**9

_NOTHING = ("", "-", "--", "n/a", "n/e", "na", "#n/a", "nan", "null", "none")
_EITHER_WAY = re.compile(r"[1-9][0-9]{0,2}[.,][0-9]{3}")
_WITH_A_POINT = re.compile(r"([0-9]*|[1-9][0-9]{0,2}(,[0-9]{3})+)(\.[0-9]*)?")
_SWAPPED = str.maketrans(".,", ",.")


class SeriesFile(Input):
    """Names the CSV file of a series in site.yaml, and settles whatever the file leaves ambiguous."""

    file: Label = Field(min_length=1)
    """The file's path, from the folder of site.yaml."""
    column: Label | None = None
    """The heading of the column with the values."""
    time_column: Label | None = None
    """The heading of the column with the times."""
    zone: Zone | None = None
    """The zone of times for which neither the cell nor the heading names one."""
    dates: Literal["day-first", "month-first"] | None = None
    """Whether a date like 01/02/2026 has the day or the month first."""
    decimal: Literal["point", "comma"] | None = None
    """Whether numbers have a decimal point or a decimal comma."""
    scale: Number = Field(1, gt=0, le=LARGEST_VALUE)
    """The factor by which each value is multiplied."""


class _Point(NamedTuple):
    time: datetime
    row: Row
    value: float | None

    @property
    def at(self) -> int:
        return from_datetime(self.time)


def read_series(folder: Path, source: SeriesFile, subject: str) -> tuple[int, int, list[float]]:
    """Returns the start, the step and the values of a file's series. `subject` is `price` or `carbon`."""
    path = folder / source.file
    columns = find_columns(path, subject, source.time_column, source.column)
    return _Reader(path, source, subject, columns).read()


class _Reader:
    def __init__(self, path: Path, source: SeriesFile, subject: str, columns: Columns) -> None:
        self._path, self._source, self._subject, self._columns = path, source, subject, columns
        self._zone = zone_in(f"{columns.time} {columns.clock}") or (ZoneInfo(source.zone) if source.zone else None)
        self._rows = list(itertools.islice(columns.rows, MOST_VALUES + 1))

    def read(self) -> tuple[int, int, list[float]]:
        self._check_length(len(self._rows))
        points = sorted(self._points(), key=lambda point: point.at)
        for one, other in itertools.pairwise(points):
            if one.at == other.at:
                raise self._at(other.row, f"{_shown(other.time)} is also on line {one.row.line}. Keep one.")
        # The last hours, which are not published yet, may have rows without values.
        known = [index for index, point in enumerate(points) if point.value is not None]
        if len(known) < 2:
            raise FileError(f"{self._path} has fewer than two values. Write a constant as a number in the site file.")
        return self._evenly(points[: known[-1] + 1])

    def _points(self) -> Iterator[_Point]:
        written, values = [self._written(row) for row in self._rows], self._values()
        month_first, twice = self._is_month_first(written), defaultdict(list)
        order = []
        for row, each, value in zip(self._rows, written, values, strict=True):
            times = self._meanings(row, each, month_first)
            if len(times) == 2:
                twice[times[0].timestamp()].append(_Point(times[0], row, value))
            elif times:
                order.append(times[0].timestamp())
                yield _Point(times[0], row, value)
            elif value is not None:
                cause = f"{self._text(row)} is no time in {self._zone}, where the clocks went forward"
                raise self._at(row, f"{cause}. Check the zone; one without summer time is like Etc/GMT-1 for UTC+1.")
        is_rising, is_falling = order == sorted(order), order == sorted(order, reverse=True)
        for points in twice.values():
            if not (is_rising or is_falling) and len({point.value for point in points}) > 1:
                cause = f"{self._text(points[0].row)} came twice as the clocks went back, and the rows are in no order"
                raise self._at(points[-1].row, f"{cause}. Sort them, or give these times their offsets.")
            for index, point in enumerate(points if is_rising else points[::-1]):
                yield point._replace(time=point.time.replace(fold=min(index, 1)))

    def _text(self, row: Row) -> str:
        clock = f" {row.text(self._columns.clock).partition('-')[0].strip()}" if self._columns.clock else ""
        return f"{row.text(self._columns.time)}{clock}"[:100]

    def _written(self, row: Row) -> ParsedTime:
        if not (written := read_time(self._text(row))) or not 2000 <= written.year < 2999:
            raise self._at(row, f"{self._text(row)!r} is not a time since 2000. Write it like 2026-11-30T17:00Z.")
        return written

    def _is_month_first(self, written: Sequence[ParsedTime]) -> bool:
        if self._source.dates:
            return self._source.dates == "month-first"
        open_ones = [(row, each) for row, each in zip(self._rows, written, strict=True) if each.may_swap]
        if telling := next((each for _, each in open_ones if max(each.day, each.month) > 12), None):
            return telling.month > 12
        for row, each in open_ones:
            if each.day != each.month:
                remedy = self._say("dates: day-first", "or month-first")
                raise self._at(row, f"{self._text(row)} could have the day or the month first. {remedy}")
        return False

    def _meanings(self, row: Row, written: ParsedTime, month_first: bool) -> list[datetime]:
        """Returns the instants that a row's time may mean: none where the clocks went forward, and two where they went
        back."""
        try:
            wall = written.on_the_wall(month_first=month_first)
        except ValueError:
            read_so = f" with the {'month' if month_first else 'day'} first" if written.may_swap else ""
            raise self._at(row, f"{self._text(row)} is no date{read_so}. Correct it.") from None
        if (zone := written.zone or self._zone) is None:
            lack = f"{written.abbreviation} could be several zones" if written.abbreviation else "it names no time zone"
            raise self._at(row, f"{self._text(row)}: {lack}. {self._say('zone: Europe/Berlin', 'or UTC')}")
        times = instants(wall, zone) or ([wall.replace(tzinfo=zone)] if written.clock is None else [])
        if written.abbreviation and not (times := [time for time in times if time.tzname() == written.abbreviation]):
            raise self._at(row, f"{self._text(row)} is no time in {zone}. Check the zone.")
        return times[:1] if written.clock is None else times

    def _values(self) -> list[float | None]:
        column, found = self._columns.value, list[re.Match[str] | None]()
        for row in self._rows:
            text = row.text(column) if row.has(column) else ""
            found.append(NUMBER.fullmatch(text))
            if not found[-1] and text.lower() not in _NOTHING:
                raise row.error(column, f"{text[:40]!r} is not a number. Write it in digits, like 0.5.")
        digits = [re.sub(r"[^0-9.,]", "", match["digits"]) if match else "" for match in found]
        has_comma, scale = self._has_decimal_comma(digits), Decimal(repr(self._source.scale))
        values: list[float | None] = []
        for row, match, written in zip(self._rows, found, digits, strict=True):
            if not match:
                values.append(None)
                continue
            if not _WITH_A_POINT.fullmatch(plain := written.translate(_SWAPPED) if has_comma else written):
                cause = f"{match[0]} is no number with a decimal {'comma' if has_comma else 'point'}"
                raise row.error(column, f"{cause}. Write all the values alike.")
            if (size := Decimal(plain.replace(",", "") + (match["power"] or "")) * scale) > LARGEST_VALUE:
                raise row.error(column, f"{match[0]} is too large. The limit is {LARGEST_VALUE:,}.")
            values.append(float(-size if match["late_sign"] or match["sign"] not in ("", "+") else size))
        return values

    def _has_decimal_comma(self, digits: Sequence[str]) -> bool:
        """Returns whether the file has decimal commas.

        One value such as 0,95 tells how to read another such as 1,250.
        """
        if self._source.decimal:
            return self._source.decimal == "comma"
        marked = [(row, each) for row, each in zip(self._rows, digits, strict=True) if not each.isdigit() and each]
        if telling := next((each for _, each in marked if not _EITHER_WAY.fullmatch(each)), None):
            return not _WITH_A_POINT.fullmatch(telling)
        for row, each in marked:
            if "," in each or self._columns.delimiter == ";":
                remedy = self._say("decimal: comma", "or point")
                raise row.error(self._columns.value, f"{each} could be a fraction or thousands. {remedy}")
        return False

    def _evenly(self, points: Sequence[_Point]) -> tuple[int, int, list[float]]:
        pairs = list(itertools.pairwise(points))
        lengths = [other.at - one.at for one, other in pairs]
        usual = Counter(lengths)
        step = min(usual, key=lambda length: (-usual[length], length))
        for (one, other), length in zip(pairs, lengths, strict=True):
            # A day has 23 or 25 hours when the clocks change.
            on_the_wall = millis(other.time.replace(tzinfo=None) - one.time.replace(tzinfo=None))
            if length != step and not (step > HOUR and on_the_wall == step):
                raise self._uneven(one, other, step)
            if one.value is None:
                raise one.row.error(self._columns.value, f"there is no value for {_shown(one.time)}. Fill it in.")
        fine = max(math.gcd(*usual), SECOND)
        spans = [step, *lengths] if self._columns.times_are_ends else [*lengths, step]
        self._check_length(sum(spans) // fine)
        values = [point.value or 0.0 for point, span in zip(points, spans, strict=True) for _ in range(span // fine)]
        return points[0].at - step * self._columns.times_are_ends, fine, values

    def _uneven(self, one: _Point, other: _Point, step: int) -> FileError:
        apart = f"The rows are {formatting.duration(step)} apart"
        if other.at - one.at < step:
            cause = f"{_shown(other.time)} is only {formatting.duration(other.at - one.at)} after line {one.row.line}"
            return self._at(other.row, f"{cause}. {apart} elsewhere: space them evenly.")
        missing = _shown(to_datetime(one.at + step).astimezone(one.time.tzinfo))
        cause = f"there is a gap, with no row for {missing}, between line {one.row.line} and this {_shown(other.time)}"
        return self._at(other.row, f"{cause}. {apart} elsewhere: add what is missing.")

    def _check_length(self, values: int) -> None:
        if values > MOST_VALUES:
            raise FileError(f"{self._path} has more than {MOST_VALUES:,} values. Keep a shorter time, or hourly ones.")

    def _at(self, row: Row, message: str) -> FileError:
        return row.error(self._columns.time, message)

    def _say(self, option: str, otherwise: str) -> str:
        return (
            f"Say which in the site file, as in {self._subject}: {{file: {self._source.file}, {option}}}, {otherwise}."
        )


def _shown(time: datetime) -> str:
    return time.isoformat(timespec="seconds").replace("+00:00", "Z")
