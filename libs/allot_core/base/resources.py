"""The resource vector, a job's request for it, and the rate at which that is charged."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from allot_core.base import dimensions
from allot_core.base.dimensions import Counts, Dimension
from allot_core.base.node_lists import NodeLists

MILLI = 1000
"""Charges count thousandths of a GPU, and CPUs thousandths of a core."""

_SLICES = 16
"""A node is cut into this many slices. One goes with no GPU, so that a small CPU job keeps no GPU idle."""

_new = tuple.__new__
"""This is three times as quick as a named tuple's own constructor, and the search makes millions of them."""


class Resources(NamedTuple):
    """An amount of every resource, in integers: whole GPUs, milli-CPUs, bytes of memory, and named dimensions.

    All arithmetic is done dimension by dimension, so code that adds and compares amounts need not know which dimensions
    there are.
    """

    gpus: int = 0
    """The number of whole GPUs, which leaves out those that are split into MIG instances."""
    millicpus: int = 0
    memory: int = 0
    named: Counts = ()
    """The units of every other dimension, such as each MIG profile."""

    def plus(self, other: Resources) -> Resources:
        named = dimensions.added(self[3], other[3], 1) if other[3] else self[3]
        return _new(Resources, (self[0] + other[0], self[1] + other[1], self[2] + other[2], named))

    def minus(self, other: Resources) -> Resources:
        named = dimensions.added(self[3], other[3], -1) if other[3] else self[3]
        return _new(Resources, (self[0] - other[0], self[1] - other[1], self[2] - other[2], named))

    def times(self, count: int) -> Resources:
        named = self[3] and dimensions.added((), self[3], count)
        return _new(Resources, (self[0] * count, self[1] * count, self[2] * count, named))

    def least(self, other: Resources) -> Resources:
        """Returns the smaller amount of each resource."""
        named = (self[3] or other[3]) and dimensions.least(self[3], other[3])
        return _new(Resources, (min(self[0], other[0]), min(self[1], other[1]), min(self[2], other[2]), named))

    def covers(self, need: Resources) -> bool:
        """Says whether there is at least `need` of every resource."""
        if self[0] >= need[0] and self[1] >= need[1] and self[2] >= need[2]:
            return not need[3] or dimensions.covers(self[3], need[3])
        return False

    def holds(self, need: Resources, at_most: int) -> int:
        """Returns how many times `need` fits, up to `at_most`."""
        for have, want in ((self[0], need[0]), (self[1], need[1]), (self[2], need[2])):
            if want and have < want * at_most:
                at_most = have // want
        for dimension, want in need[3]:
            at_most = min(at_most, dict(self[3]).get(dimension, 0) // want)
        return max(0, at_most)

    def units_of(self, name: str) -> int:
        """Returns how many units there are of the named dimension."""
        return sum(units for dimension, units in self.named if dimension.name == name)

    def dimension(self, name: str) -> Dimension:
        """Returns the dimension of that name. If there is none here, it returns one that fits on no node."""
        return next((dimension for dimension, _ in self.named if dimension.name == name), Dimension(name, 1))

    @property
    def milligpus(self) -> int:
        """The amount in thousandths of a GPU, in which each named unit counts as its part of a GPU."""
        return self[0] * MILLI + (sum(dimension.part * count for dimension, count in self[3]) if self[3] else 0)


NOTHING = Resources()


def total(parts: Iterable[Resources]) -> Resources:
    """Adds up amounts of resources."""
    gpus = millicpus = memory = 0
    named: Counts = ()
    for part in parts:
        gpus += part[0]
        millicpus += part[1]
        memory += part[2]
        if part[3]:
            named = dimensions.added(named, part[3], 1)
    return _new(Resources, (gpus, millicpus, memory, named))


class Topology(NamedTuple):
    """A demand or a preference that all replicas run on nodes with one value of a label, such as `rack`."""

    label: str
    is_required: bool


class Shape(NamedTuple):
    """What a job asks for. Its GPUs, CPUs, memory and MIG instance are for each replica.

    The stored name of a line of the queue is a hash of the `repr`, so the fields must keep their names and order.
    """

    gpus: int
    replicas: int = 1
    millicpus: int | None = None
    memory: int | None = None
    mig: str | None = None
    """The MIG profile of the one instance that a replica takes instead of whole GPUs. Read it through `named`."""
    topology: Topology | None = None
    filters: NodeLists = ()
    """The job's own lists of nodes. `filters.registry.filters_of` gives all the filters that bind it."""
    one_per_node: bool = False
    exclusive: bool = False
    """Each replica takes all CPUs of its node. Every job needs some, so no other fits there, and it pays for all."""

    @property
    def named(self) -> tuple[tuple[str, int], ...]:
        """The units of each named dimension that one replica asks for."""
        return ((self.mig, 1),) if self.mig else ()

    @property
    def is_spread(self) -> bool:
        """Whether no two of its replicas may share a node."""
        return self.one_per_node or self.exclusive

    def lists_allow(self, node: str) -> bool:
        """Says whether the job's own lists allow a node. Admission asks this, since it may know only a node's name."""
        return not self.filters or all(each.allows(node) for each in self.filters)

    @lru_cache(maxsize=4096)  # noqa: B019 - shapes are values
    def need(self, node: Resources) -> Resources:
        """Returns what one replica takes of a node. CPUs and memory default to its GPUs' part of the node."""
        need = Resources(self.gpus, named=tuple(sorted((node.dimension(name), units) for name, units in self.named)))
        if self.exclusive:
            millicpus, memory = max(self.millicpus or 0, node.millicpus), self.memory or node.memory
        elif need.milligpus:
            ours, whole = need.milligpus * (_SLICES - 1), (node.milligpus or MILLI) * _SLICES
            millicpus = self.millicpus or node.millicpus * ours // whole
            memory = self.memory or node.memory * ours // whole
        else:
            millicpus = self.millicpus or min(MILLI, node.millicpus // _SLICES if node.milligpus else node.millicpus)
            memory = self.memory or node.memory * millicpus // max(node.millicpus, 1)
        return need._replace(millicpus=millicpus, memory=memory)

    def places_in(self, free: Resources, node: Resources, at_most: int) -> int:
        """Returns how many replicas, up to `at_most`, may go into what is `free` of a node with this hardware."""
        return free.holds(self.need(node), min(at_most, 1) if self.is_spread else at_most)

    def places_on(self, nodes: Iterable[tuple[Resources, int]]) -> int:
        """Returns how many replicas these kinds and counts of nodes would hold if they were empty."""
        return sum(self.places_in(node, node, self.replicas) * count for node, count in nodes)

    def milligpus_on(self, node: Resources) -> int:
        """Returns the milli-GPUs that one replica keeps from other jobs, which for an exclusive one are all."""
        return node.milligpus if self.exclusive else self.need(node).milligpus

    def most_milligpus(self, kinds: Iterable[Resources]) -> int:
        """Returns the most milli-GPUs that the whole job would hold on any of these kinds of node.

        A named dimension, such as a MIG dimension, may be a different part of each kind of GPU.
        """
        asked = self.gpus * MILLI
        if not (self.named or self.exclusive):
            return self.replicas * asked
        apt = (kind for kind in kinds if not self.exclusive or kind.covers(self.need(kind)))
        return self.replicas * max(map(self.milligpus_on, apt), default=asked)

    def fits(self, nodes: Iterable[tuple[Resources, int]]) -> bool:
        """Says whether the job could run on these kinds and counts of nodes if they were empty."""
        return self.places_on(nodes) >= self.replicas


@lru_cache(maxsize=4096)
def charge_rate(need: Resources, node: Resources) -> int:
    """Returns the milli-GPUs that a replica is charged, which is its dominant share of the node."""
    parts = ((need.millicpus, node.millicpus), (need.memory, node.memory))
    return max([need.milligpus, *(want * node.milligpus // have for want, have in parts if have)])
