"""The part of a long list that a client has fetched."""

from collections.abc import Iterator
from typing import Generic, TypeVar

from allot_protocol.views.base import View

_Item = TypeVar("_Item")


class Listing(Generic[_Item], View):
    """The first items of a list. Iterating over it gives them."""

    items: list[_Item]
    next: str | None = None
    """The cursor of the rest, or None if there are no more."""

    def __iter__(self) -> Iterator[_Item]:
        return iter(self.items)

    def __len__(self) -> int:
        return len(self.items)
