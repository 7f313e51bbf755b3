"""Gathers a child's news into reports to its parent, and keeps its results until the root has them."""

import math
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from allot_ensemble.tasks import Result, Task
from allot_ensemble.tree.branch import Branch
from allot_ensemble.tree.gauge import Gauge
from allot_ensemble.tree.messages import Batch, GangAddress, Hello, Report

_LINGER = 0.05
_NEGLIGIBLE = 0.01
"""This part of the busy cores may idle while results linger. Else a big branch sends its parent each by itself."""
_BETWEEN_READINGS = 1.0
_NOTICEABLE, _UNHURRIED = 0.05, 10.0
"""A change in the busy cores by less than this part of them may wait this long to be reported."""


class Receipt(NamedTuple):
    """Stands for a child's report, which is confirmed once the results that it brought have reached the root."""

    branch: Branch
    session: int
    serial: int


class _Sent(NamedTuple):
    serial: int
    results: list[Result]
    receipts: list[Receipt]


class Uplink:
    """Decides when a worker or manager reports, and holds its unconfirmed results for the next session."""

    def __init__(self, index: int, cpus: int) -> None:
        self._index, self._noticeable = index, cpus * _NOTICEABLE
        self._session = self._serial = 0
        self._results: list[Result] = []
        self._receipts: list[Receipt] = []
        self._unconfirmed: deque[_Sent] = deque()
        self.returned: list[tuple[int, int]] = []
        self.waiting: list[GangAddress] = []
        self._gauge, self._busy = Gauge(), 0.0
        self._results_due = self._reading_due = math.inf

    @property
    def wake_at(self) -> float:
        return min(self._results_due, self._reading_due) if self._session else math.inf

    def hello(self, session: int, tasks: Iterable[Task]) -> Hello:
        """Begins a new session.

        `session` must be higher than any that this child has had, also in an earlier process.
        """
        results = [result for sent in self._unconfirmed for result in sent.results] + self._results
        receipts = [receipt for sent in self._unconfirmed for receipt in sent.receipts] + self._receipts
        self._session, self._serial, self._unconfirmed = session, 0, deque([_Sent(0, results, receipts)])
        self._results, self._receipts, self.returned, self._results_due = [], [], [], math.inf
        return Hello(self._index, session, list(tasks), results)

    def accepts(self, batch: Batch) -> bool:
        if batch.session != self._session:
            return False
        while self._unconfirmed and self._unconfirmed[0].serial <= batch.confirmed:
            for branch, session, serial in self._unconfirmed.popleft().receipts:
                if branch.session == session:
                    branch.confirmed = serial
        return True

    def add(self, results: list[Result], now: float, receipt: Receipt | None = None) -> None:
        self._results += results
        self._results_due = min(self._results_due, now + _LINGER)
        if receipt:
            self._receipts.append(receipt)

    def report(self, now: float, *, busy: float, queued: int, is_last: bool = False) -> Report | None:
        """Returns a report if one is due.

        Results wait for others only while enough is queued to keep nearly all cores busy.
        """
        self._gauge.set(busy, now)
        self._reading_due = min(self._reading_due, now + self._patience_with(busy))
        runs_dry = len(self._results) >= max(1, queued, busy * _NEGLIGIBLE)
        is_urgent = is_last or self.returned or self.waiting or runs_dry
        if not (self._session and (is_urgent or now >= self.wake_at)):
            return None
        if now >= self._reading_due or self._gauge.age(now) >= _BETWEEN_READINGS:
            self._busy = round(self._gauge.read(now), 2)
            self._reading_due = now + self._patience_with(busy)
        self._serial += 1
        news = (self._results, self.returned, self.waiting)
        if self._results:
            self._unconfirmed.append(_Sent(self._serial, self._results, self._receipts))
            self._receipts = []
        self._results, self.returned, self.waiting, self._results_due = [], [], [], math.inf
        return Report(self._index, self._session, self._serial, self._busy, *news, is_last)

    def _patience_with(self, busy: float) -> float:
        change = abs(busy - self._busy)
        return _BETWEEN_READINGS if change > self._noticeable else _UNHURRIED if change > 0.01 else math.inf
