"""Counts GPU time as intervals, in integers, for both the standings and the ledger.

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
    """The rule by which a job got its GPUs. All lanes but the ordinary one are rationed."""

    ORDINARY = "ordinary"
    DEBUG = "debug"
    STARVED = "starved"
    BOOKED = "booked"


@dataclass(eq=False, slots=True)
class Span:
    """A rate in milli-GPUs over an interval of time. `until` is None while the interval lasts."""

    cluster: str
    budget: str | None
    rate: int
    since: int
    until: int | None
    cap: int | None = field(default=None, kw_only=True)
    """For a span of entitlement, the milli-GPUs that the leaf's tightest cap lets it hold."""

    def within(self, start: int, end: int) -> int:
        """Returns the amount that falls inside a period."""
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
    """A number that goes up each time that the running job is moved to another budget."""
    owner: str
    lane: Lane
    granted_until: int


@dataclass(eq=False, slots=True)
class BookedCharge(Charge):
    """A booking's hold on one node or, with a negative rate, the credit for a charged job that runs on it there."""

    booking: str
    node: str
    credit_for: str
    """The id of the job that is credited, or empty for the booking's own hold."""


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
    """Sums the smallest of one leaf's entitlement, its cap and its demand over a period. Demands may overlap."""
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
        """Lists the changes of its rate. Those before the last reading count as one, at time 0."""
        return [(0, self._rate), *((due, rate) for due, (rate, _) in self._ahead.items())]


class Account:
    """The sum of intervals over a sliding window. The order in which they are entered makes no difference.

    An open interval counts to the end of its grant or of the window, whichever is later.
    """

    __slots__ = ("_expired", "_fixed", "_overrun")

    def __init__(self, window: int, step: int) -> None:
        """The account can be read for windows of this length that end at a multiple of `step`."""
        self._fixed = 0
        self._overrun = _Ramp(step, 0)
        self._expired = _Ramp(step, -window)

    def open(self, rate: int, since: int, granted_until: int) -> None:
        """Begins an interval, which counts at least until `granted_until` while it is open."""
        self._fixed += rate * (granted_until - since)
        self._overrun.add(granted_until, rate)
        self._expired.add(since, rate)

    def close(self, rate: int, granted_until: int, until: int) -> None:
        """Ends an interval that was opened with this rate and grant."""
        self._fixed += rate * (until - granted_until)
        self._overrun.add(granted_until, -rate)
        self._expired.add(until, -rate)

    def enter(self, rate: int, since: int, until: int) -> None:
        """Adds an interval that is already over."""
        self._fixed += rate * (until - since)
        self._expired.add(since, rate)
        self._expired.add(until, -rate)

    def adjust(self, amount: int) -> None:
        """Adds an amount that has no place in time yet. A negative amount takes it back."""
        self._fixed += amount

    def changes(self) -> list[tuple[int, int]]:
        """Lists when, to within a step, the sum of the rates changed inside the window, and by how much."""
        return self._expired.changes()

    def total(self, start: int, end: int) -> int:
        """Returns the sum over a window, which must not be earlier than the last one that was read."""
        return self._fixed + self._overrun.at(end) - self._expired.at(start)
