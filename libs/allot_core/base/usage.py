"""GPU time as intervals, in integers. The standings and the ledger both count with this module.

Amounts are thousandths of a GPU times milliseconds.
"""

import heapq
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum

from allot_core.base.policy import SECOND
from allot_core.base.resources import MILLI

GPU_SECOND = MILLI * SECOND


class Lane(StrEnum):
    """The right by which a job got its GPUs. All but the ordinary one are rationed."""

    ORDINARY = "ordinary"
    DEBUG = "debug"
    STARVED = "starved"
    BOOKED = "booked"


@dataclass(eq=False, slots=True)
class Span:
    """A number of milli-GPUs that held for a time. `until` is None while it lasts."""

    cluster: str
    budget: str | None
    rate: int
    since: int
    until: int | None
    cap: int | None = field(default=None, kw_only=True)
    """Of an entitlement: the milli-GPUs that the leaf's tightest cap lets it hold."""

    def within(self, start: int, end: int) -> int:
        until = end if self.until is None else min(self.until, end)
        return self.rate * max(0, until - max(self.since, start))


@dataclass(eq=False, slots=True)
class Charge(Span):
    """An attempt's hold on GPUs, at one budget's expense or, for a free job, at nobody's.

    A `BookedCharge` has no job and no owner.
    """

    job_id: str
    attempt: int
    part: int
    """Counts up when a running job moves to another budget."""
    owner: str
    lane: Lane
    granted_until: int


@dataclass(eq=False, slots=True)
class BookedCharge(Charge):
    """A booking's hold on one node or, with a negative rate, the credit for a charged job that runs on it there."""

    booking: str
    node: str
    credit_for: str
    """The id of that job."""


def set_level(levels: dict[str, Span], new: Span) -> list[Span]:
    """Replaces a leaf's open span. Returns the one that this closes, if any, and the one that it opens."""
    assert new.budget is not None
    old = levels.get(new.budget)
    if (new.rate, new.cap) == ((old.rate, old.cap) if old else (0, None)):
        return []
    changed = []
    if old:
        old.until = new.since = max(new.since, old.since)
        changed.append(levels.pop(new.budget))
    if new.rate:
        levels[new.budget] = new
        changed.append(new)
    return changed


def owed(entitlements: Iterable[Span], demands: Iterable[Span], start: int, end: int) -> int:
    """The smallest of one leaf's entitlement, its cap and its demand, summed over a period. Demands may overlap."""
    changes = []
    for index, spans in enumerate((entitlements, demands)):
        for span in spans:
            if span.within(start, end):
                rate = span.rate if span.cap is None else min(span.rate, span.cap)
                changes.append((max(span.since, start), index, rate))
                changes.append((end if span.until is None else min(span.until, end), index, -rate))
    amount, since, levels = 0, start, [0, 0]
    for at, index, change in sorted(changes):
        amount += max(0, min(levels)) * (at - since)
        levels[index] += change
        since = at
    return amount


class _Ramp:
    """The sum of `rate * max(0, time - since)` over its entries, read at times that never go back.

    Those times are `phase` plus a multiple of `step`, so the entries between two of them are kept as one.
    """

    __slots__ = ("_ahead", "_due", "_offset", "_phase", "_rate", "_step")

    def __init__(self, step: int, phase: int) -> None:
        self._step, self._phase = step, phase
        self._ahead: dict[int, tuple[int, int]] = {}
        self._due: list[int] = []
        self._rate = self._offset = 0

    def add(self, since: int, rate: int) -> None:
        due = since + (self._phase - since) % self._step
        if due not in self._ahead:
            heapq.heappush(self._due, due)
        rates, offsets = self._ahead.get(due, (0, 0))
        self._ahead[due] = (rates + rate, offsets + rate * since)

    def at(self, time: int) -> int:
        while self._due and self._due[0] <= time:
            rate, offset = self._ahead.pop(heapq.heappop(self._due))
            self._rate += rate
            self._offset += offset
        return self._rate * time - self._offset

    def changes(self) -> list[tuple[int, int]]:
        """Of its rate. Those before the last reading count as one, at the beginning of time."""
        return [(0, self._rate), *((due, rate) for due, (rate, _) in self._ahead.items())]


class Account:
    """A sliding sum of intervals. The order in which they are entered makes no difference.

    An open interval counts to the end of its grant or of the window, whichever is later.
    """

    __slots__ = ("_expired", "_fixed", "_overrun")

    def __init__(self, window: int, step: int) -> None:
        """It is read for windows of that length which end at a multiple of `step`."""
        self._fixed = 0
        self._overrun = _Ramp(step, 0)
        self._expired = _Ramp(step, -window)

    def open(self, rate: int, since: int, granted_until: int) -> None:
        self._fixed += rate * (granted_until - since)
        self._overrun.add(granted_until, rate)
        self._expired.add(since, rate)

    def close(self, rate: int, granted_until: int, until: int) -> None:
        self._fixed += rate * (until - granted_until)
        self._overrun.add(granted_until, -rate)
        self._expired.add(until, -rate)

    def enter(self, rate: int, since: int, until: int) -> None:
        """An interval that is over."""
        self._fixed += rate * (until - since)
        self._expired.add(since, rate)
        self._expired.add(until, -rate)

    def adjust(self, amount: int) -> None:
        """Count an amount that has no place in time yet, or take it back."""
        self._fixed += amount

    def changes(self) -> list[tuple[int, int]]:
        """When, to a step, the sum of its rates changed inside the window, and by how much."""
        return self._expired.changes()

    def total(self, start: int, end: int) -> int:
        return self._fixed + self._overrun.at(end) - self._expired.at(start)
