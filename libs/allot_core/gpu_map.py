"""A count of GPUs for every node of a cluster, held in one integer.

Each node has a field of its own in it, so adding two maps adds node by node, and asking which nodes have at
least some number takes three operations however many nodes there are. That is how a pass rules out nearly every
waiting job without looking at a node.
"""

import itertools

from allot_core.nodes import Node

GpuMap = int
NodeSet = int
"""The top bit of a node's field says whether the node is in the set."""

_BITS = 16
_TOP = 1 << (_BITS - 1)


class _Biases(dict[int, int]):
    """By a number of GPUs: what carries a field into its top bit exactly when it holds that many."""

    ones = 0

    def __missing__(self, gpus: int) -> int:
        bias = self[gpus] = self.ones * (_TOP - gpus)
        return bias


class Layout:
    """Which field belongs to which node."""

    def __init__(self) -> None:
        self._nodes: list[Node] = []
        self._shifts: dict[str, int] = {}
        self._ones = self.every_node = 0
        self.bias = _Biases()

    def add(self, node: Node) -> None:
        self._shifts[node.name] = len(self._nodes) * _BITS
        self._nodes.append(node)
        self._ones += self.of(node.name, 1)
        self.every_node = self._ones * _TOP
        self.bias.ones = self._ones
        self.bias.clear()

    def of(self, node: str, gpus: int) -> GpuMap:
        return gpus << self._shifts[node]

    def only(self, node: str) -> NodeSet:
        return self.of(node, _TOP)

    def at_least(self, gpus: int, counts: GpuMap) -> NodeSet:
        """`counts` may be a difference of maps, with fields below zero."""
        return (counts + self.bias[gpus]) & self.every_node

    def least(self, one: GpuMap, other: GpuMap) -> GpuMap:
        """Node by node."""
        excess = one - other + self.every_node
        is_over = excess & self.every_node
        return one - (excess & (is_over - (is_over >> (_BITS - 1))))

    def total(self, counts: GpuMap) -> int:
        return sum(((counts >> bit) & self._ones).bit_count() << bit for bit in range(_BITS))

    def nodes(self, among: NodeSet) -> list[Node]:
        flags = among.to_bytes(len(self._nodes) * _BITS // 8, "little")[_BITS // 8 - 1 :: _BITS // 8]
        return list(itertools.compress(self._nodes, flags))
