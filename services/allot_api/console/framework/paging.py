"""A part of a long list, so that a page stays readable."""

from collections.abc import Sequence
from typing import Generic, TypeVar

_Item = TypeVar("_Item")


class Part(Generic[_Item]):
    def __init__(self, items: Sequence[_Item], number: int, size: int) -> None:
        self.total, self.last = len(items), max(1, -(-len(items) // size))
        self.number = min(number, self.last)
        self.first = (self.number - 1) * size
        self.items = items[self.first : self.first + size]
