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


def counted(profiles: Iterable[Dimension]) -> Counts:
    return tuple(sorted(Counter(profiles).items()))


def named(name: str, among: Counts) -> Dimension:
    """Or one that no node has."""
    return next((profile for profile, _ in among if profile.name == name), Dimension(name, 1))


def added(one: Counts, other: Counts, times: int) -> Counts:
    counts = dict(one)
    for profile, count in other:
        counts[profile] = counts.get(profile, 0) + count * times
    return tuple(sorted(entry for entry in counts.items() if entry[1]))


def least(one: Counts, other: Counts) -> Counts:
    return added(one, tuple(entry for entry in added(one, other, -1) if entry[1] > 0), -1)


def covers(have: Counts, need: Counts) -> bool:
    counts = dict(have)
    return all(counts.get(profile, 0) >= count for profile, count in need)
