"""Defines how lists are asked for and returned in pages, newest first."""

from typing import Generic, TypeVar

from pydantic import ConfigDict, Field

from allot_protocol.base.fields import Answer, Input

_Item = TypeVar("_Item")


class Paging(Input):
    """Chooses one page of a list."""

    limit: int = Field(100, ge=1, le=1000)
    """The most items to return."""
    cursor: str | None = Field(None, pattern=r"^[0-9]{1,18}$")
    """The `next` of the page before. Leave it out for the first page."""


class Page(Answer, Generic[_Item]):
    """One page of a list."""

    # Pydantic would search the whole stack for the source of each `Page[X]`, a quarter of the API's time to start.
    model_config = ConfigDict(use_attribute_docstrings=False)

    items: list[_Item] = Field(description="The items on this page.")
    next: str | None = Field(default=None, description="The `cursor` that gives the next page. It is null on the last.")
