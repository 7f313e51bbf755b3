"""A count of GPUs for every node of a cluster, held in one integer.

Each node has a field of its own in it, so adding two maps adds node by node, and asking which nodes have at
least some number takes three operations however many nodes there are. That is how a pass rules out nearly every
waiting job without looking at a node.
"""

import itertools
import re
from functools import lru_cache

from allot_core.filters.interface import Filters
from allot_core.filters.registry import passes
from allot_core.model.nodes import Node

GpuMap = int
NodeSet = int
"""A set of nodes in the same layout. The top bit of a node's field says whether the node is in the set."""

_BITS = 16
_TOP = 1 << (_BITS - 1)
_SPARSE = 20
"""A set with fewer than one node in this many is quicker to search than to walk."""


class _Biases(dict[int, int]):
    """Caches, for each number of GPUs, the addend that carries a field into its top bit if it holds that many."""

    ones = 0

    def __missing__(self, gpus: int) -> int:
        bias = self[gpus] = self.ones * (_TOP - gpus)
        return bias


class NodeLayout:
    """Assigns each node its field in the GPU maps of a cluster, and does the arithmetic on those maps."""

    def __init__(self) -> None:
        self._nodes: list[Node] = []
        self._shifts: dict[str, int] = {}
        self._ones = self.every_node = 0
        self.bias = _Biases()
        self.passing = lru_cache(maxsize=1024)(self._passing)
        """Returns the nodes that pass these filters, from a cache."""

    def add(self, node: Node) -> None:
        self._shifts[node.name] = len(self._nodes) * _BITS
        self._nodes.append(node)
        self._ones += self.of(node.name, 1)
        self.every_node = self._ones * _TOP
        self.bias.ones = self._ones
        self.bias.clear()
        self.passing.cache_clear()

    def _passing(self, filters: Filters) -> NodeSet:
        return sum(self.only(node.name) for node in self._nodes if passes(filters, node))

    def of(self, node: str, gpus: int) -> GpuMap:
        """Returns the map with this many GPUs on one node."""
        return gpus << self._shifts[node]

    def only(self, node: str) -> NodeSet:
        """Returns the set that holds just this node."""
        return self.of(node, _TOP)

    def at_least(self, gpus: int, counts: GpuMap) -> NodeSet:
        """Returns the nodes with at least this many GPUs. `counts` may be a difference, with fields below zero."""
        return (counts + self.bias[gpus]) & self.every_node

    def places(self, gpus: int, counts: GpuMap, nodes: NodeSet, enough: int) -> int:
        """Counts how often `gpus` fit on the nodes, stopping at `enough`. Each node must hold them at least once."""
        places, each = nodes.bit_count(), 1
        while nodes and places < enough:
            each += 1
            nodes &= counts + self.bias[each * gpus]
            places += nodes.bit_count()
        return places

    def least(self, one: GpuMap, other: GpuMap) -> GpuMap:
        """Returns the smaller of the two counts for each node."""
        excess = one - other + self.every_node
        is_over = excess & self.every_node
        return one - (excess & (is_over - (is_over >> (_BITS - 1))))

    def total(self, counts: GpuMap) -> int:
        """Adds up the counts of all nodes."""
        return sum(((counts >> bit) & self._ones).bit_count() << bit for bit in range(_BITS))

    def nodes(self, among: NodeSet) -> list[Node]:
        """Lists the nodes of a set, in the order in which they joined."""
        flags = among.to_bytes(len(self._nodes) * _BITS // 8, "little")[_BITS // 8 - 1 :: _BITS // 8]
        if among.bit_count() * _SPARSE > len(flags):
            return list(itertools.compress(self._nodes, flags))
        return [self._nodes[found.start()] for found in re.finditer(b"\x80", flags)]

    def each(self, counts: GpuMap, among: NodeSet) -> list[tuple[Node, int]]:
        """Lists the nodes of a set with their counts."""
        fields = (counts + self.every_node).to_bytes(len(self._nodes) * _BITS // 8, "little")
        starts = ((node, self._shifts[node.name] // 8) for node in self.nodes(among))
        return [(node, int.from_bytes(fields[at : at + _BITS // 8], "little") - _TOP) for node, at in starts]
