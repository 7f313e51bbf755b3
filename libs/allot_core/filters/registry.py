"""The list of all filters. A new one is a module in this folder and an entry in `FILTERS`."""

from functools import lru_cache

from allot_core.base.resources import Shape
from allot_core.filters.interface import FilterFactory, Filters
from allot_core.filters.listed_nodes import listed_nodes
from allot_core.model.nodes import Node

FILTERS: list[FilterFactory] = [
    listed_nodes,
]


@lru_cache(maxsize=4096)
def filters_of(shape: Shape) -> Filters:
    """Returns the filters that bind jobs of this shape. For most shapes there are none."""
    return tuple(found for factory in FILTERS if (found := factory(shape)) is not None)


def passes(filters: Filters, node: Node) -> bool:
    """Says whether every one of the filters allows the node."""
    return all(each.allows(node) for each in filters)
