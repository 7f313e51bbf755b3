"""Works out the shape of the tree, and the node that each manager runs on."""

import itertools
import math
from collections.abc import Iterator

from msgspec import Struct


class TreeNode(Struct, array_like=True, frozen=True):
    """This is a place in the tree, which covers a range of nodes. It is a worker if it has no children."""

    first: int
    size: int
    children: tuple["TreeNode", ...]
    home: int | None
    """The node that it runs on, or None for the root. No node is home to two managers."""

    @property
    def nodes(self) -> range:
        return range(self.first, self.first + self.size)

    @property
    def height(self) -> int:
        return 1 + max((child.height for child in self.children), default=-1)

    def below(self) -> Iterator[tuple["TreeNode", int, "TreeNode"]]:
        """Yields every place below this one, each as its parent, its index there, and itself."""
        for index, child in enumerate(self.children):
            yield self, index, child
            yield from child.below()


def lay_out(nodes: int, fan_out: int, depth: int | None = None) -> TreeNode:
    depth = depth or next(levels for levels in itertools.count(1) if fan_out**levels >= nodes)
    return TreeNode(0, nodes, _children(range(nodes), depth, set()), None)


def _children(nodes: range, depth: int, taken: set[int]) -> tuple[TreeNode, ...]:
    parts = min(len(nodes), max(2, math.ceil(len(nodes) ** (1 / depth) - 1e-9)))
    edges = [len(nodes) * part // parts for part in range(parts + 1)]
    return tuple(_place(nodes[start:end], depth - 1, taken) for start, end in itertools.pairwise(edges))


def _place(nodes: range, depth: int, taken: set[int]) -> TreeNode:
    if len(nodes) == 1:
        return TreeNode(nodes[0], 1, (), nodes[0])
    children = _children(nodes, depth, taken)
    taken.add(home := next(node for node in reversed(nodes) if node not in taken))
    return TreeNode(nodes[0], len(nodes), children, home)
