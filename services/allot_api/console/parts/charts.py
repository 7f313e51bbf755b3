"""Computes the geometry of charts.

Positions are percentages, so a chart fits any width while its text keeps its size.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, time, timedelta, tzinfo
from typing import NamedTuple

from allot_api.console.framework.filters import figure
from allot_core.api.units import DAY, HOUR, MINUTE, SECOND
from allot_protocol.base.units import from_datetime, to_datetime

_STEPS = [
    *(seconds * SECOND for seconds in (1, 5, 15, 30)),
    *(minutes * MINUTE for minutes in (1, 2, 5, 10, 15, 30)),
    *(hours * HOUR for hours in (1, 2, 3, 6, 12)),
    *(days * DAY for days in (1, 2, 7, 14, 28, 91, 364)),
]
_MOST_TICKS = 8


class Tick(NamedTuple):
    """A tick is a label at a position on an axis."""

    at: float
    label: str


class Stretch(NamedTuple):
    """Holds the position and the width of an interval on a time axis."""

    x: float
    width: float


class TimeAxis(NamedTuple):
    """Maps a period onto the width of a chart."""

    start: int
    end: int
    zone: tzinfo
    is_daily: bool = False
    """On a daily axis, each label stands in the middle of its day."""

    def at(self, moment: int) -> float:
        return round(min(100, max(0, 100 * (moment - self.start) / max(1, self.end - self.start))), 2)

    def stretch(self, since: int, until: int) -> Stretch | None:
        """Returns where an interval is drawn, never too thin to see, or None if it is off the axis."""
        if until <= max(since, self.start) or since >= self.end:
            return None
        return Stretch(self.at(since), round(max(0.15, self.at(until) - self.at(since)), 2))

    @property
    def ticks(self) -> list[Tick]:
        """Returns ticks at round times of the reader's day."""
        span = self.end - self.start
        step = next((step for step in _STEPS if span / step <= _MOST_TICKS), span // DAY // _MOST_TICKS * DAY)
        step, shift = (max(step, DAY), min(DAY, span) // 2) if self.is_daily else (step, 0)
        first = to_datetime(self.start).astimezone(self.zone)
        midnight, stride = datetime.combine(first.date(), time(), self.zone), timedelta(milliseconds=step)
        skipped = (first - midnight) // stride
        moments = (midnight + stride * (skipped + number) for number in range(_MOST_TICKS + 3))
        ticks = (Tick(self.at(from_datetime(moment) + shift), _label(moment, step)) for moment in moments)
        return [tick for tick in ticks if 3 < tick.at < 97]


def _label(moment: datetime, step: int) -> str:
    if step >= DAY or moment.time() == time():
        return f"{moment:%a} {moment.day}" if step < 7 * DAY else f"{moment.day} {moment:%b}"
    return f"{moment:%H:%M}" if step >= MINUTE else f"{moment:%H:%M:%S}"


class Series(NamedTuple):
    """A series is one line or area of a chart. A value of None leaves a gap."""

    name: str
    style: str
    points: Sequence[tuple[int, float | None]]
    is_area: bool = False


class Chart:
    """Scales several series to one vertical axis, and turns each into an SVG path."""

    def __init__(self, axis: TimeAxis, series: Sequence[Series], unit: str = "") -> None:
        self.axis, self.series, self.unit = axis, series, unit
        highest = max((value for each in series for _, value in each.points if value), default=1)
        magnitude = 10 ** math.floor(math.log10(highest / 3))
        step = next(size * magnitude for size in (1, 2, 5, 10, 20) if highest / (size * magnitude) <= 4)
        levels = math.floor(highest / step) + 1
        self._top: float = levels * step
        self.levels = [Tick(self._height(step * number), figure(step * number, 2)) for number in range(levels + 1)]

    def path(self, series: Series) -> str:
        pieces, is_drawing = [], False
        for moment, value in series.points:
            if value is not None:
                pieces.append(f"{'L' if is_drawing else 'M'}{self.axis.at(moment)},{self._height(value)}")
            is_drawing = value is not None
        if series.is_area and pieces:
            pieces.append(f"V100H{self.axis.at(series.points[0][0])}Z")
        return "".join(pieces)

    def _height(self, value: float) -> float:
        return round(100 - 100 * value / self._top, 1)


def runs_of(gpus: Iterable[int]) -> Iterator[tuple[int, int]]:
    """Yields the first number and the length of each run of consecutive GPU numbers."""
    for _, pairs in itertools.groupby(enumerate(sorted(gpus)), lambda pair: pair[1] - pair[0]):
        run = [gpu for _, gpu in pairs]
        yield run[0], len(run)
