"""Arithmetic on the named dimensions of the resource vector, such as MIG profiles.

Most nodes and jobs have none, so they are kept as a sparse tuple beside GPUs, CPUs and memory.
"""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple


class Dimension(NamedTuple):
    """A kind of device that is counted in whole units, such as a MIG profile."""

    name: str
    """The name by which jobs ask for it, such as `1g.10gb`."""
    part: int
    """What one unit counts as in charges and caps, in thousandths of a GPU."""


Counts = tuple[tuple[Dimension, int], ...]
"""The units of each dimension. It is sorted and has no zeros, so that equal amounts are equal tuples."""


def counted(dimensions: Iterable[Dimension]) -> Counts:
    """Counts how often each dimension occurs."""
    return tuple(sorted(Counter(dimensions).items()))


def added(one: Counts, other: Counts, times: int) -> Counts:
    """Returns `one` plus `times` times `other`."""
    counts = dict(one)
    for dimension, count in other:
        counts[dimension] = counts.get(dimension, 0) + count * times
    return tuple(sorted(entry for entry in counts.items() if entry[1]))


def least(one: Counts, other: Counts) -> Counts:
    """Returns the smaller count of each dimension."""
    return added(one, tuple(entry for entry in added(one, other, -1) if entry[1] > 0), -1)


def covers(have: Counts, need: Counts) -> bool:
    """Says whether `have` holds at least the units of every dimension in `need`."""
    counts = dict(have)
    return all(counts.get(dimension, 0) >= count for dimension, count in need)
