"""The one search for nodes, which placement, preemption, promises and bookings all go through.

It applies the filters and the job's topology. The caller says what each node has to offer and at what cost, and
the scorers order the nodes that cost the same.
"""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from allot_core.base.resources import Resources
from allot_core.filters.registry import filters_of, passes
from allot_core.model.nodes import Node
from allot_core.model.topology import search_domains
from allot_core.placement.request import Request
from allot_core.placement.scorers import score

_Found = TypeVar("_Found")


def search(
    request: Request,
    nodes: Iterable[Node],
    assign: Callable[[Iterable[Node]], _Found | None],
    cost: Callable[[_Found], Any],
) -> _Found | None:
    """Has `assign` place the replicas on those of the nodes that pass the filters, and returns what it found.

    For a job with a topology, `assign` runs once for each rack or other domain, and the lowest `cost` wins.
    """
    shape = request.shape
    if filters := filters_of(shape):
        nodes = (node for node in nodes if passes(filters, node))
    if shape.topology is None:
        return assign(nodes)
    return search_domains(shape.topology, list(nodes), assign, cost)


def best_first(request: Request, nodes: Iterable[Node], free_gpus: Callable[[Node], int]) -> list[Node]:
    """Sorts nodes by the scorers, and those with equal scores by name."""
    gpus = request.shape.gpus
    return sorted(nodes, key=lambda node: (score(request, node, max(0, free_gpus(node) - gpus)), node.name))


def fill(request: Request, most: int, nodes: Iterable[Node], free: Callable[[Node], Resources]) -> list[Node] | None:
    """Searches without stopping anyone: each node in turn gets as many replicas as fit in what it has `free`.

    Returns a node for each replica. An elastic gang gets as many as fit, up to `most`.
    """
    shape = request.shape

    def assign(pool: Iterable[Node]) -> list[Node] | None:
        chosen: list[Node] = []
        for node in pool:
            chosen += [node] * shape.places_in(free(node), node.hardware, most - len(chosen))
            if len(chosen) == most:
                break
        return chosen if len(chosen) >= shape.replicas else None

    return search(request, nodes, assign, lambda chosen: -len(chosen))
