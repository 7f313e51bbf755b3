"""Turns the jobs that have ended so far into a baseline forecast and a row of model features for a new job."""

import bisect
import math
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from allot_core.api.units import SECOND
from allot_learning.records import EndedJob, JobTraits, Target

Array = NDArray[np.float64]
LOW, MEDIAN, HIGH = LEVELS = (0.1, 0.5, 0.9)
FEW = 10
"""With fewer jobs than this, a person's own quantiles are not to be trusted."""

_LATEST, _VERY_LATEST = 30, 5
_ABSENT = -100.0
"""This marks a missing feature, below any real one. NaN would not do: scikit-learn refuses a whole column of it."""


class _RecentJobs:
    """Summarises the latest 30 jobs of one set of similar jobs, such as one person's runs of one script."""

    __slots__ = ("_last", "_summary", "_values")

    def __init__(self) -> None:
        self._values: list[float] = []

    def add(self, record: EndedJob, value: float) -> None:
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


_NO_RECENT_JOBS = [_ABSENT] * 11


class FeatureHistory:
    """Holds running statistics of ended jobs for one target. Jobs must be added in the order in which they ended."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self._site: list[float] = []
        self._people: dict[str, list[float]] = {}
        self._recent: dict[Hashable, _RecentJobs] = {}

    def add(self, record: EndedJob) -> None:
        if (value := record.value(self.target)) is None:
            return
        bisect.insort(self._site, value)
        bisect.insort(self._people.setdefault(record.traits.owner, []), value)
        for key in filter(None, _similarity_keys(record.traits)):
            (self._recent.get(key) or self._recent.setdefault(key, _RecentJobs())).add(record, value)

    def count(self, owner: str | None = None) -> int:
        return len(self._site if owner is None else self._people.get(owner, ()))

    def row(self, traits: JobTraits, now: int) -> list[float]:
        """Returns a job's features, of which the first three are the baseline's low end, median and high end.

        At least one job must have been added.
        """
        baseline = self._baseline(own := self._people.get(traits.owner, []))
        sizes = (traits.gpus, traits.replicas, traits.gpus * traits.replicas, traits.memory, len(own))
        lengths = (traits.min_runtime, traits.timeout, traits.estimate)
        row = [*baseline, *sizes, *(math.log(length) - baseline[1] if length else _ABSENT for length in lengths)]
        for key in _similarity_keys(traits):
            row += recent.features(baseline[1], now) if (recent := self._recent.get(key)) else _NO_RECENT_JOBS
        return row

    def _baseline(self, own: list[float]) -> list[float]:
        """Returns the person's deciles and median, or their failure rate. The site's make up for a short history."""
        if self.target is Target.EARLY_FAILURE:
            usual = (_ones(self._site) + 0.5) / (len(self._site) + 1)
            return [(_ones(own) + 2 * usual) / (len(own) + 2)] * 3
        spread = own if len(own) >= FEW else self._site
        shift = _quantile(own or self._site, MEDIAN) - _quantile(spread, MEDIAN)
        return [_quantile(spread, level) + shift for level in LEVELS]


class Examples(NamedTuple):
    """A training set holds jobs in the order in which they ended, with the features that each had at submission."""

    records: Sequence[EndedJob]
    rows: Array
    values: Array

    def part(self, start: int | None, stop: int | None) -> "Examples":
        return Examples(self.records[start:stop], self.rows[start:stop], self.values[start:stop])


def build_examples(records: Iterable[EndedJob], history: FeatureHistory) -> Examples:
    """Adds every record to `history`, and returns the training set.

    A job's features use only jobs that ended before it was submitted, so nothing leaks from the future.
    """
    ended = sorted((each for each in records if each.value(history.target) is not None), key=lambda r: r.ended_at)
    rows: dict[int, Array] = {}
    known = 0
    for index, record in sorted(enumerate(ended), key=lambda entry: entry[1].submitted_at):
        while known < len(ended) and ended[known].ended_at < record.submitted_at:
            history.add(ended[known])
            known += 1
        if known:
            rows[index] = np.array(history.row(record.traits, record.submitted_at))
    for record in ended[known:]:
        history.add(record)
    kept = [ended[index] for index in sorted(rows)]
    values = np.array([record.value(history.target) for record in kept], dtype=float)
    return Examples(kept, np.array([rows[index] for index in sorted(rows)]), values)


def _similarity_keys(traits: JobTraits) -> tuple[Hashable, ...]:
    """Returns a key for each set of similar jobs that this job belongs to, or an empty value where it has none."""
    owner, shape = traits.owner, (traits.gpus, traits.replicas)
    return (
        ("owner", owner),
        ("shape", owner, shape),
        traits.program and ("program", owner, traits.program),
        traits.task and ("task", owner, traits.task, shape),
        ("team", traits.budget, shape),
    )


def _quantile(ordered: Sequence[float], level: float) -> float:
    below, part = divmod(level * (len(ordered) - 1), 1)
    value = ordered[int(below)]
    return value + part * (ordered[int(below) + 1] - value) if part else value


def _ones(ordered: Sequence[float]) -> int:
    return len(ordered) - bisect.bisect_left(ordered, 1)
