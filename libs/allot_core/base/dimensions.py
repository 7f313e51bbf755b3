"""Counts of MIG instances, by profile."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple


class Dimension(NamedTuple):
    name: str
    """Such as `1g.10gb`."""
    part: int
    """Of its GPU, in thousandths."""


Counts = tuple[tuple[Dimension, int], ...]
"""Sorted, and with no count of zero."""


def counted(dimensions: Iterable[Dimension]) -> Counts:
    return tuple(sorted(Counter(dimensions).items()))


def added(one: Counts, other: Counts, times: int) -> Counts:
    counts = dict(one)
    for dimension, count in other:
        counts[dimension] = counts.get(dimension, 0) + count * times
    return tuple(sorted(entry for entry in counts.items() if entry[1]))


def least(one: Counts, other: Counts) -> Counts:
    return added(one, tuple(entry for entry in added(one, other, -1) if entry[1] > 0), -1)


def covers(have: Counts, need: Counts) -> bool:
    counts = dict(have)
    return all(counts.get(dimension, 0) >= count for dimension, count in need)
