"""The filter behind a job's `nodelist` and `exclude`."""

from dataclasses import dataclass

from allot_core.base.node_lists import NodeLists
from allot_core.base.resources import Shape
from allot_core.model.nodes import Node


@dataclass(frozen=True)
class ListedNodes:
    """Keeps a job on the nodes that it names, or off those that it excludes."""

    lists: NodeLists

    def allows(self, node: Node) -> bool:
        return all(each.allows(node.name) for each in self.lists)

    def __str__(self) -> str:
        return "; ".join(map(str, self.lists))


def listed_nodes(shape: Shape) -> ListedNodes | None:
    """Returns the filter for a job that has node lists."""
    return ListedNodes(shape.filters) if shape.filters else None
