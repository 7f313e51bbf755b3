"""What a filter must provide."""

from collections.abc import Callable, Hashable
from typing import Protocol

from allot_core.base.resources import Shape
from allot_core.model.nodes import Node


class Filter(Hashable, Protocol):
    """A rule that keeps a job off some nodes. Equal filters share their cached answers, so make it a frozen value."""

    def allows(self, node: Node) -> bool:
        """Says whether a replica may run on the node.

        It may read the node's name, cluster, labels and hardware. The answer is cached until one of those changes.
        """

    def __str__(self) -> str:
        """Returns a few words that can follow a request, as in "8 GPUs (only on n1)"."""


FilterFactory = Callable[[Shape], Filter | None]
"""Returns the filter that binds jobs of a shape, or None if the rule does not apply to them."""

Filters = tuple[Filter, ...]
