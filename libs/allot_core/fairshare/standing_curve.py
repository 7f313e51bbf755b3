"""Computes a budget's standing over time: as it was, and as it will be if the budget stops all its work now."""

import itertools
from bisect import bisect_right
from collections.abc import Iterable
from typing import NamedTuple

from allot_core.base.policy import Policy
from allot_core.base.usage import Span
from allot_core.fairshare.standings import entitlement_with_head_start


class Curve(NamedTuple):
    """A budget's standing from one fair-share window ago to one window ahead."""

    points: list[tuple[int, float | None]]
    """Pairs of a time and a standing, one step apart. The standing is None while the budget has no share."""
    recovers_at: int | None
    """The first time from now on at which the standing is 1 or below."""


class _Total:
    """Sums a set of intervals up to any time."""

    def __init__(self, spans: Iterable[Span], open_until: int) -> None:
        edges = [(span.since, span.rate, open_until if span.until is None else span.until) for span in spans]
        changes = sorted([(since, rate) for since, rate, _ in edges] + [(until, -rate) for _, rate, until in edges])
        self._times = [time for time, _ in changes]
        self._rates = [0, *itertools.accumulate(rate for _, rate in changes)]
        self._offsets = [0, *itertools.accumulate(rate * time for time, rate in changes)]

    def rate_at(self, time: int) -> int:
        return self._rates[bisect_right(self._times, time)]

    def until(self, time: int) -> int:
        index = bisect_right(self._times, time)
        return self._rates[index] * time - self._offsets[index]


def standing_curve(policy: Policy, charges: Iterable[Span], entitlements: Iterable[Span], now: int) -> Curve:
    """Computes the curve, counting time as it is used.

    A protection that was granted but has not run yet is left out.
    """
    window, steps = policy.window, policy.window // policy.step
    used, entitled = _Total(charges, now), _Total(entitlements, now + 2 * window)

    def standing(time: int) -> float | None:
        if not (rate := entitled.rate_at(time)):
            return None
        due = entitlement_with_head_start(policy, rate, entitled.until(time) - entitled.until(time - window))
        return (used.until(time) - used.until(time - window)) / due

    points = [(time, standing(time)) for step in range(-steps, steps + 1) for time in [now + step * policy.step]]
    return Curve(points, next((time for time, value in points[steps:] if value is not None and value <= 1), None))
