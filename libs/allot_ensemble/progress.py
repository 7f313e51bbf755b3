"""Counts outcomes and busy cores, for showing progress."""

from collections import deque

from allot_ensemble.tree.gauge import Gauge
from allot_protocol.runtime.ensembles import MOST_SAMPLES, Progress

_RATE_OVER_SECONDS = 60
_RATE_OVER_TASKS = 20
"""The rate is taken over at least this many tasks, so that long tasks give a steady one."""


class ProgressTracker:
    """Works out an ensemble's rate and the time that is left, and keeps a bounded history of its busy cores."""

    def __init__(self, cores: int, now: float, *, total: int = 0, succeeded: int = 0, failed: int = 0) -> None:
        self.total, self.succeeded, self.failed = total, succeeded, failed
        self._cores, self._began_at = cores, now
        self._gauge, self._busy, self._step = Gauge(), list[float](), 1.0
        self._marks = deque([(now, succeeded + failed)])
        self._gauge.set(0, now)
        self.has_ended = False

    def note_busy(self, cores: float, now: float) -> None:
        if now >= self._began_at + self._step * (len(self._busy) + 1):
            mean = round(max(0, self._gauge.read(now)), 2)
            while now >= self._began_at + self._step * (len(self._busy) + 1):
                self._add_sample(mean)
        self._gauge.set(cores, now)

    def progress(self, now: float) -> Progress:
        done, marks = self.succeeded + self.failed, self._marks
        if done > marks[-1][1]:
            marks.append((now, done))
        while len(marks) > 1 and now - marks[1][0] >= _RATE_OVER_SECONDS and done - marks[1][1] >= _RATE_OVER_TASKS:
            marks.popleft()
        rate = (done - marks[0][1]) / max(now - marks[0][0], 1e-3)
        left = round((self.total - done) / rate, 1) if rate and not self.has_ended else None
        seconds = round(now - self._began_at, 1)
        return Progress(
            self.total, self.succeeded, self.failed, round(rate, 5), seconds, left, self._cores, [*self._busy]
        )

    def _add_sample(self, mean: float) -> None:
        self._busy.append(mean)
        if len(self._busy) == MOST_SAMPLES:
            self._busy = [round((a + b) / 2, 2) for a, b in zip(self._busy[::2], self._busy[1::2], strict=True)]
            self._step *= 2
