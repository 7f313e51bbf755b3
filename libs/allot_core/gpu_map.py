"""A count of GPUs for every node of a cluster, held in one integer.

Each node has a field of its own in it, so adding two maps adds node by node, and asking which nodes have at
least some number takes three operations however many nodes there are. That is how a pass rules out nearly every
waiting job without looking at a node.
"""

from collections.abc import Iterator

from allot_core.nodes import Node

GpuMap = int
NodeSet = int
"""The top bit of a node's field says whether the node is in the set."""

_BITS = 16
_TOP = 1 << (_BITS - 1)


class Layout:
    """Which field belongs to which node."""

    def __init__(self) -> None:
        self._nodes: list[Node] = []
        self._shifts: dict[str, int] = {}
        self._ones = self.every_node = 0
        self._biases: dict[int, int] = {}

    def add(self, node: Node) -> None:
        self._shifts[node.name] = len(self._nodes) * _BITS
        self._nodes.append(node)
        self._ones += self.of(node.name, 1)
        self.every_node = self._ones * _TOP
        self._biases.clear()

    def of(self, node: str, gpus: int) -> GpuMap:
        return gpus << self._shifts[node]

    def only(self, node: str) -> NodeSet:
        return self.of(node, _TOP)

    def at_least(self, gpus: int, counts: GpuMap) -> NodeSet:
        """`counts` may be a difference of maps, with fields below zero."""
        if (bias := self._biases.get(gpus)) is None:
            # The bias carries a field into its top bit exactly when it holds enough.
            bias = self._biases[gpus] = self._ones * (_TOP - gpus)
        return (counts + bias) & self.every_node

    def total(self, counts: GpuMap) -> int:
        return sum(((counts >> bit) & self._ones).bit_count() << bit for bit in range(_BITS))

    def nodes(self, among: NodeSet) -> Iterator[Node]:
        while among:
            top = among.bit_length()
            yield self._nodes[top // _BITS - 1]
            among ^= 1 << (top - 1)
