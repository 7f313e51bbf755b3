"""A figure that changes over time, such as a price."""

import itertools
from collections.abc import Sequence

from allot_core.base.policy import DAY, SECOND


class Series:
    """A time series of equal steps. Before and after them, the nearest whole day repeats, or else the nearest value."""

    def __init__(self, start: int, step: int, values: Sequence[float]) -> None:
        self.start, self.end, self._step, self._values = start, start + step * len(values), step, values
        self._sums = [0, *itertools.accumulate(value * step for value in values)]
        self._cycle = DAY if self.end - start >= DAY else step
        self.is_constant = len(values) == 1

    @classmethod
    def constant(cls, value: float) -> "Series":
        return cls(0, DAY, [value])

    def covers(self, since: int, until: int) -> bool:
        """Says whether there are real values for the whole period, so that none has to be repeated."""
        return self.is_constant or self.start <= since <= until <= self.end

    def mean(self, since: int, until: int) -> float:
        """Returns the average over a period."""
        if self.is_constant:
            return self._values[0]
        until = max(until, since + SECOND)  # Less would drown in the rounding of long sums.
        return (self._sum_until(until) - self._sum_until(since)) / (until - since)

    def _sum_until(self, time: int) -> float:
        if self.start <= time <= self.end:
            index, within = divmod(time - self.start, self._step)
            return self._sums[index] + (within and within * self._values[index])
        first = self.start if time < self.start else self.end - self._cycle
        cycles, within = divmod(time - first, self._cycle)
        of_cycle = self._sum_until(first + self._cycle) - self._sum_until(first)
        return cycles * of_cycle + self._sum_until(first + within)
