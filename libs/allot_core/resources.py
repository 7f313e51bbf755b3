"""What a job asks for, what that takes of a node, and what it costs."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

MILLI = 1000
"""Charges count thousandths of a GPU, and CPUs thousandths of a core."""

_SLICES = 16
"""One slice of a node goes with no GPU, so that a small job without GPUs does not keep one idle."""

_new = tuple.__new__
"""Three times as quick as a named tuple's own constructor, and the search makes millions."""


class Resources(NamedTuple):
    gpus: int = 0
    millicpus: int = 0
    memory: int = 0

    def plus(self, other: Resources) -> Resources:
        return _new(Resources, (self[0] + other[0], self[1] + other[1], self[2] + other[2]))

    def minus(self, other: Resources) -> Resources:
        return _new(Resources, (self[0] - other[0], self[1] - other[1], self[2] - other[2]))

    def times(self, count: int) -> Resources:
        return _new(Resources, (self[0] * count, self[1] * count, self[2] * count))

    def least(self, other: Resources) -> Resources:
        return _new(Resources, (min(self[0], other[0]), min(self[1], other[1]), min(self[2], other[2])))

    def covers(self, need: Resources) -> bool:
        return self[0] >= need[0] and self[1] >= need[1] and self[2] >= need[2]

    def holds(self, need: Resources, at_most: int) -> int:
        """How many times `need` fits."""
        for have, want in zip(self, need, strict=True):
            if want and have < want * at_most:
                at_most = have // want
        return max(0, at_most)


NOTHING = Resources()


def total(parts: Iterable[Resources]) -> Resources:
    gpus = millicpus = memory = 0
    for part in parts:
        gpus += part[0]
        millicpus += part[1]
        memory += part[2]
    return _new(Resources, (gpus, millicpus, memory))


class Shape(NamedTuple):
    """A job's request. All but `replicas` is per replica."""

    gpus: int
    replicas: int = 1
    millicpus: int | None = None
    memory: int | None = None

    @classmethod
    def of(cls, gpus: int, replicas: int, cpus: float | None, memory: int | None) -> Shape:
        return cls(gpus, replicas, round(cpus * MILLI) if cpus else None, memory)

    @lru_cache(maxsize=4096)  # noqa: B019 - shapes are values
    def need(self, node: Resources) -> Resources:
        """What one replica takes of a node. What the job left unsaid is its GPUs' part of the node."""
        if self.gpus:
            ours, whole = self.gpus * (_SLICES - 1), max(node.gpus, 1) * _SLICES
            millicpus = self.millicpus or node.millicpus * ours // whole
            memory = self.memory or node.memory * ours // whole
        else:
            millicpus = self.millicpus or min(MILLI, node.millicpus // _SLICES if node.gpus else node.millicpus)
            memory = self.memory or node.memory * millicpus // max(node.millicpus, 1)
        return Resources(self.gpus, millicpus, memory)

    def fits(self, nodes: Iterable[tuple[Resources, int]]) -> bool:
        """Whether the job could run on these kinds and counts of nodes, were they empty."""
        places = sum(node.holds(self.need(node), self.replicas) * count for node, count in nodes)
        return places >= self.replicas


@lru_cache(maxsize=4096)
def charge_rate(need: Resources, node: Resources) -> int:
    """Thousandths of a GPU that a replica is charged: its dominant part of the node."""
    return max((want * node.gpus * MILLI // have for want, have in zip(need, node, strict=True) if have), default=0)
