"""Keeps the replicas of a gang inside one topology domain, such as a rack or a switch."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from allot_core.base.resources import Topology
from allot_core.model.nodes import Node

_Found = TypeVar("_Found")


def search_domains(
    topology: Topology, nodes: list[Node], search: Callable[[list[Node]], _Found | None], cost: Callable[[_Found], Any]
) -> _Found | None:
    """Runs a search in each domain and returns the cheapest result, from the fullest domain if costs are equal.

    If the topology is only preferred, a cheaper result across domains wins.
    """
    pools = _domains(topology.label, nodes) + ([] if topology.is_required else [nodes])
    return min(filter(None, map(search, pools)), key=cost, default=None)


def _domains(label: str, nodes: Iterable[Node]) -> list[list[Node]]:
    by_value = defaultdict(list)
    for node in nodes:
        if label in node.labels:
            by_value[node.labels[label]].append(node)
    return [by_value[value] for value in sorted(by_value, key=lambda v: (sum(n.idle.gpus for n in by_value[v]), v))]


def is_in_one_domain(topology: Topology, nodes: Iterable[Node]) -> bool:
    values = {node.labels.get(topology.label) for node in nodes}
    return len(values) == 1 and None not in values
