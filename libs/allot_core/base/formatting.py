"""Numbers as people read them."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime

from allot_core.base.policy import DAY, HOUR, MINUTE, SECOND

_UNITS = (("d", DAY), ("h", HOUR), ("m", MINUTE), ("s", SECOND), ("ms", 1))


def duration(millis: int) -> str:
    """`1h30m`"""
    parts = []
    for unit, length in _UNITS:
        number, millis = divmod(millis, length)
        if number:
            parts.append(f"{number}{unit}")
    return "".join(parts) or "0s"


def moment(millis: int) -> str:
    """Rounded up, so that a promised time is never shown earlier than it is."""
    return datetime.fromtimestamp(-(-millis // SECOND), UTC).strftime("%Y-%m-%d %H:%M:%S UTC")


def count(number: float, noun: str) -> str:
    return f"{round(number, 2):,.10g} {noun}{'' if number == 1 else 's'}"


def stands(path: str, standing: float) -> str:
    return f"{path} has no share" if math.isinf(standing) else f"{path} stands at {standing:.2f}"


def listed(names: Sequence[str]) -> str:
    return ", ".join(names[:8]) + (f" and {len(names) - 8:,} more" if names[8:] else "")


def as_label(text: str) -> str:
    """Whatever a program has printed, made fit for a report."""
    return "".join(letter if letter.isprintable() else "?" for letter in text[:500])
