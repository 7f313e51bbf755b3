"""Splits a long list into pages."""

from collections.abc import Sequence
from typing import Generic, TypeVar

_Item = TypeVar("_Item")


class ListPage(Generic[_Item]):
    """Holds one page of a list, and its place among all pages."""

    def __init__(self, items: Sequence[_Item], number: int, size: int) -> None:
        self.total, self.last = len(items), max(1, -(-len(items) // size))
        self.number = min(number, self.last)
        self.first = (self.number - 1) * size
        self.items = items[self.first : self.first + size]
