"""Counts a cluster's nodes by their hardware, to answer whether a job could ever fit there."""

from collections import Counter, defaultdict

from allot_core.base.resources import Resources, Shape
from allot_core.filters.registry import filters_of, passes
from allot_core.model.nodes import Node


class NodeInventory:
    """Counts the nodes of each kind of hardware, in all and within each rack or other topology domain."""

    def __init__(self) -> None:
        self.kinds: Counter[Resources] = Counter()
        self._domains: defaultdict[tuple[str, str], Counter[Resources]] = defaultdict(Counter)
        self._nodes: set[Node] = set()
        self._fits: dict[Shape, bool] = {}
        self._most_milligpus: dict[Shape, int] = {}

    def add(self, node: Node, sign: int) -> None:
        self.kinds[node.hardware] += sign
        self.kinds = +self.kinds
        (self._nodes.add if sign > 0 else self._nodes.remove)(node)
        for domain in node.labels.items():
            self._domains[domain][node.hardware] += sign
        self._fits.clear()
        self._most_milligpus.clear()

    def could_hold(self, shape: Shape) -> bool:
        """Says whether a job of this shape would fit on these nodes if they were all empty."""
        if (fits := self._fits.get(shape)) is None:
            fleet = self._allowed_for(shape) if filters_of(shape) else self
            pools = [fleet.kinds]
            if (topology := shape.topology) and topology.is_required:
                pools = [kinds for (label, _), kinds in fleet._domains.items() if label == topology.label]
            fits = self._fits[shape] = any(shape.fits(kinds.items()) for kinds in pools)
        return fits

    def most_milligpus(self, shape: Shape) -> int:
        """Returns the most milli-GPUs that a job of this shape would hold on those of these nodes that it may use."""
        if not (shape.exclusive and filters_of(shape)):
            return shape.most_milligpus(self.kinds)
        if (most := self._most_milligpus.get(shape)) is None:
            most = self._most_milligpus[shape] = shape.most_milligpus(self._allowed_for(shape).kinds)
        return most

    def _allowed_for(self, shape: Shape) -> "NodeInventory":
        part = NodeInventory()
        for node in self._nodes:
            if passes(filters_of(shape), node):
                part.add(node, 1)
        return part
