"""Turns the jobs that have ended so far into a baseline and features for the next one."""

import bisect
import math
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from allot_core.base.policy import SECOND
from allot_learning.records import Asked, Record, Target

Array = NDArray[np.float64]
LOW, MEDIAN, HIGH = LEVELS = (0.1, 0.5, 0.9)
FEW = 10
"""Fewer jobs than this say little about their spread."""

_LATEST, _VERY_LATEST = 30, 5
_ABSENT = -100.0
"""Below any real feature. The library's own NaN cannot fill a whole column."""


class _Lately:
    """The latest of some set of like jobs."""

    __slots__ = ("_last", "_summary", "_values")

    def __init__(self) -> None:
        self._values: list[float] = []

    def add(self, record: Record, value: float) -> None:
        self._values = [*self._values[1 - _LATEST :], value]
        self._last, self._summary = record, list[float]()

    def features(self, centre: float, now: int) -> list[float]:
        if not self._summary:
            values = self._values
            newest, ordered = sorted(values[-_VERY_LATEST:]), sorted(values)
            self._summary = [values[-1], newest[0], _quantile(newest, MEDIAN), newest[-1], sum(values) / len(values)]
            self._summary += [_quantile(ordered, level) for level in LEVELS]
        ages = (math.log(SECOND + max(0, now - then)) for then in (self._last.ended_at, self._last.submitted_at))
        return [*(value - centre for value in self._summary), len(self._values), *ages]


_NOTHING_LATELY = [_ABSENT] * 11


class Experience:
    """Of one target. Jobs are added in the order in which they ended."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self._site: list[float] = []
        self._people: dict[str, list[float]] = {}
        self._lately: dict[Hashable, _Lately] = {}

    def add(self, record: Record) -> None:
        if (value := record.value(self.target)) is None:
            return
        bisect.insort(self._site, value)
        bisect.insort(self._people.setdefault(record.asked.owner, []), value)
        for key in filter(None, _likenesses(record.asked)):
            (self._lately.get(key) or self._lately.setdefault(key, _Lately())).add(record, value)

    def count(self, owner: str | None = None) -> int:
        return len(self._site if owner is None else self._people.get(owner, ()))

    def row(self, asked: Asked, now: int) -> list[float]:
        """The baseline's three figures, and then the other features. Needs one job to have been added."""
        baseline = self._baseline(own := self._people.get(asked.owner, []))
        sizes = (asked.gpus, asked.replicas, asked.gpus * asked.replicas, asked.memory, len(own))
        lengths = (asked.min_runtime, asked.timeout, asked.estimate)
        row = [*baseline, *sizes, *(math.log(length) - baseline[1] if length else _ABSENT for length in lengths)]
        for key in _likenesses(asked):
            row += lately.features(baseline[1], now) if (lately := self._lately.get(key)) else _NOTHING_LATELY
        return row

    def _baseline(self, own: list[float]) -> list[float]:
        """The person's running median and deciles, or their rate. The site's make up for what they lack."""
        if self.target is Target.EARLY_FAILURE:
            usual = (_ones(self._site) + 0.5) / (len(self._site) + 1)
            return [(_ones(own) + 2 * usual) / (len(own) + 2)] * 3
        spread = own if len(own) >= FEW else self._site
        shift = _quantile(own or self._site, MEDIAN) - _quantile(spread, MEDIAN)
        return [_quantile(spread, level) + shift for level in LEVELS]


class Examples(NamedTuple):
    """Jobs in the order in which they ended, each with the row that it would have had at its submission."""

    records: Sequence[Record]
    rows: Array
    values: Array

    def part(self, start: int | None, stop: int | None) -> "Examples":
        return Examples(self.records[start:stop], self.rows[start:stop], self.values[start:stop])


def relive(records: Iterable[Record], experience: Experience) -> Examples:
    """Adds every record to `experience`. A job's row knows only of jobs that ended before it was submitted."""
    ended = sorted((each for each in records if each.value(experience.target) is not None), key=lambda r: r.ended_at)
    rows: dict[int, Array] = {}
    known = 0
    for index, record in sorted(enumerate(ended), key=lambda entry: entry[1].submitted_at):
        while known < len(ended) and ended[known].ended_at < record.submitted_at:
            experience.add(ended[known])
            known += 1
        if known:
            rows[index] = np.array(experience.row(record.asked, record.submitted_at))
    for record in ended[known:]:
        experience.add(record)
    kept = [ended[index] for index in sorted(rows)]
    values = np.array([record.value(experience.target) for record in kept], dtype=float)
    return Examples(kept, np.array([rows[index] for index in sorted(rows)]), values)


def _likenesses(asked: Asked) -> tuple[Hashable, ...]:
    owner, shape = asked.owner, (asked.gpus, asked.replicas)
    return (
        ("owner", owner),
        ("shape", owner, shape),
        asked.program and ("program", owner, asked.program),
        asked.task and ("task", owner, asked.task, shape),
        ("team", asked.budget, shape),
    )


def _quantile(ordered: Sequence[float], level: float) -> float:
    below, part = divmod(level * (len(ordered) - 1), 1)
    value = ordered[int(below)]
    return value + part * (ordered[int(below) + 1] - value) if part else value


def _ones(ordered: Sequence[float]) -> int:
    return len(ordered) - bisect.bisect_left(ordered, 1)
