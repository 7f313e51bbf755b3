"""Formats durations, times, counts and lists for the messages that people read."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime

from allot_core.base.policy import DAY, HOUR, MINUTE, SECOND

_UNITS = (("d", DAY), ("h", HOUR), ("m", MINUTE), ("s", SECOND), ("ms", 1))


def duration(millis: int) -> str:
    """Formats a duration, as in `1h30m`."""
    parts = []
    for unit, length in _UNITS:
        number, millis = divmod(millis, length)
        if number:
            parts.append(f"{number}{unit}")
    return "".join(parts) or "0s"


def moment(millis: int) -> str:
    """Formats a time in UTC. It is rounded up, so that a promised time is never shown earlier than it is."""
    return datetime.fromtimestamp(-(-millis // SECOND), UTC).strftime("%Y-%m-%d %H:%M:%S UTC")


def count(number: float, noun: str) -> str:
    """Formats a number with its noun in the singular or plural, as in `2 GPUs`."""
    return f"{round(number, 2):,.10g} {noun}{'' if number == 1 else 's'}"


def stands(path: str, standing: float) -> str:
    """States a budget's standing, as in `vision stands at 0.71`."""
    return f"{path} has no share" if math.isinf(standing) else f"{path} stands at {standing:.2f}"


def listed(names: Sequence[str]) -> str:
    """Joins the first eight names, and says how many more there are."""
    return ", ".join(names[:8]) + (f" and {len(names) - 8:,} more" if names[8:] else "")


def as_label(text: str) -> str:
    """Shortens a program's output and replaces unprintable characters, so that it can go into a report."""
    return "".join(letter if letter.isprintable() else "?" for letter in text[:500])
