"""GPU time as intervals, in integers. The standings and the ledger both count with this module.

Amounts are thousandths of a GPU times milliseconds.
"""

import heapq
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from allot_core.policy import SECOND
from allot_core.resources import MILLI

GPU_SECOND = MILLI * SECOND


class Lane(StrEnum):
    """The right by which a job got its GPUs. All but the ordinary one are rationed."""

    ORDINARY = "ordinary"
    DEBUG = "debug"
    STARVED = "starved"


@dataclass(eq=False, slots=True)
class Span:
    """A number of milli-GPUs that held for a time. `until` is None while it lasts."""

    cluster: str
    budget: str | None
    rate: int
    since: int
    until: int | None

    def within(self, start: int, end: int) -> int:
        until = end if self.until is None else min(self.until, end)
        return self.rate * max(0, until - max(self.since, start))


@dataclass(eq=False, slots=True)
class Charge(Span):
    """An attempt's hold on GPUs, at one budget's expense or, for a free job, at nobody's."""

    job_id: str
    attempt: int
    part: int
    """Counts up when a running job moves to another budget."""
    owner: str
    lane: Lane
    granted_until: int


def owed(entitlements: Iterable[Span], demands: Iterable[Span], start: int, end: int) -> int:
    """The smaller of one leaf's entitlement and its demand, summed over a period."""
    changes = []
    for index, spans in enumerate((entitlements, demands)):
        for span in spans:
            if span.within(start, end):
                changes.append((max(span.since, start), index, span.rate))
                changes.append((end if span.until is None else min(span.until, end), index, -span.rate))
    amount, since, levels = 0, start, [0, 0]
    for at, index, change in sorted(changes):
        amount += min(levels) * (at - since)
        levels[index] += change
        since = at
    return amount


class _Ramp:
    """The sum of `rate * max(0, time - since)` over its entries, read at times that never go back."""

    __slots__ = ("_ahead", "_offset", "_rate")

    def __init__(self) -> None:
        self._ahead: list[tuple[int, int]] = []
        self._rate = self._offset = 0

    def add(self, since: int, rate: int) -> None:
        heapq.heappush(self._ahead, (since, rate))

    def at(self, time: int) -> int:
        while self._ahead and self._ahead[0][0] <= time:
            since, rate = heapq.heappop(self._ahead)
            self._rate += rate
            self._offset += rate * since
        return self._rate * time - self._offset


class Account:
    """A sliding sum of intervals. The order in which they are entered makes no difference.

    An open interval counts to the end of its grant or of the window, whichever is later.
    """

    __slots__ = ("_expired", "_fixed", "_overrun")

    def __init__(self) -> None:
        self._fixed = 0
        self._overrun = _Ramp()
        self._expired = _Ramp()

    def open(self, rate: int, since: int, granted_until: int) -> None:
        self._fixed += rate * (granted_until - since)
        self._overrun.add(granted_until, rate)
        self._expired.add(since, rate)

    def close(self, rate: int, granted_until: int, until: int) -> None:
        self._fixed += rate * (until - granted_until)
        self._overrun.add(granted_until, -rate)
        self._expired.add(until, -rate)

    def adjust(self, amount: int) -> None:
        """Count an amount that has no place in time yet, or take it back."""
        self._fixed += amount

    def total(self, start: int, end: int) -> int:
        return self._fixed + self._overrun.at(end) - self._expired.at(start)
