"""How many nodes there are of each kind, in all and in each rack or other domain."""

from collections import Counter, defaultdict

from allot_core.nodes import Node
from allot_core.resources import Resources, Shape


class Fleet:
    def __init__(self) -> None:
        self.kinds: Counter[Resources] = Counter()
        self._domains: defaultdict[tuple[str, str], Counter[Resources]] = defaultdict(Counter)
        self._fits: dict[Shape, bool] = {}

    def add(self, node: Node, sign: int) -> None:
        self.kinds[node.hardware] += sign
        self.kinds = +self.kinds
        for domain in node.labels.items():
            self._domains[domain][node.hardware] += sign
        self._fits.clear()

    def could_hold(self, shape: Shape) -> bool:
        if (fits := self._fits.get(shape)) is None:
            pools = [self.kinds]
            if (topology := shape.topology) and topology.is_required:
                pools = [kinds for (label, _), kinds in self._domains.items() if label == topology.label]
            fits = self._fits[shape] = any(shape.fits(kinds.items()) for kinds in pools)
        return fits
