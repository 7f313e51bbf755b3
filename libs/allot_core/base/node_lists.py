"""Rules about which nodes a job may run on. They are part of its shape, so jobs with other rules stand in other lines.

Placement, preemption, promises, bookings, explanations and admission all ask `Shape.allows`. A new rule is a class
that implements `Filter`, and a line in `filters_for`.
"""

from collections.abc import Collection, Hashable
from functools import lru_cache
from typing import Protocol

from allot_core.base.formatting import listed


class Filter(Hashable, Protocol):
    """It is equal to any that means the same, and has the same `repr` in every process."""

    def allows(self, node: str) -> bool: ...

    def __str__(self) -> str:
        """A few words that may follow a request, as in "8 GPUs (only on n1)"."""


class _NamedNodes(frozenset[str]):
    __slots__ = ()
    __hash__ = frozenset.__hash__

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other) and super().__eq__(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __repr__(self) -> str:
        return f"{type(self).__name__}({sorted(self)})"


class NodeList(_NamedNodes):
    __slots__ = ()

    def allows(self, node: str) -> bool:
        return node in self

    def __str__(self) -> str:
        return f"only on {listed(sorted(self))}"


class ExcludedNodes(_NamedNodes):
    __slots__ = ()

    def allows(self, node: str) -> bool:
        return node not in self

    def __str__(self) -> str:
        return f"not on {listed(sorted(self))}"


Filters = tuple[Filter, ...]


def filters_for(nodelist: Collection[str] = (), exclude: Collection[str] = ()) -> Filters:
    return _shared(tuple(nodelist), tuple(exclude)) if nodelist or exclude else ()


@lru_cache(maxsize=256)
def _shared(nodelist: tuple[str, ...], exclude: tuple[str, ...]) -> Filters:
    """The members of a sweep then hold one copy of a long list, and compare it by identity."""
    return (NodeList(set(nodelist).difference(exclude)) if nodelist else ExcludedNodes(exclude),)
