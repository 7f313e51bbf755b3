"""The nodes that a job names in `nodelist` or `exclude`.

The lists are part of the job's shape, so jobs with different lists wait in different lines. A line's stored name is
a hash of its `repr`, so the `repr` of these classes must stay the same in every process and release.
"""

from collections.abc import Collection
from functools import lru_cache

from allot_core.base.formatting import listed


class _NamedNodes(frozenset[str]):
    """A set of node names that equals only a set of its own class, since a list and an exclusion differ."""

    __slots__ = ()
    __hash__ = frozenset.__hash__

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other) and super().__eq__(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __repr__(self) -> str:
        return f"{type(self).__name__}({sorted(self)})"


class NodeList(_NamedNodes):
    """The only nodes that a job may run on."""

    __slots__ = ()

    def allows(self, node: str) -> bool:
        return node in self

    def __str__(self) -> str:
        return f"only on {listed(sorted(self))}"


class ExcludedNodes(_NamedNodes):
    """The nodes that a job must not run on."""

    __slots__ = ()

    def allows(self, node: str) -> bool:
        return node not in self

    def __str__(self) -> str:
        return f"not on {listed(sorted(self))}"


NodeLists = tuple[NodeList | ExcludedNodes, ...]


def node_lists_for(nodelist: Collection[str] = (), exclude: Collection[str] = ()) -> NodeLists:
    """Combines a job's `nodelist` and `exclude` into the value of `Shape.filters`."""
    return _shared(tuple(nodelist), tuple(exclude)) if nodelist or exclude else ()


@lru_cache(maxsize=256)
def _shared(nodelist: tuple[str, ...], exclude: tuple[str, ...]) -> NodeLists:
    """Caches the lists, so that the members of a sweep hold one copy of a long one and compare it by identity."""
    return (NodeList(set(nodelist).difference(exclude)) if nodelist else ExcludedNodes(exclude),)
