"""Defines how lists are asked for and returned in pages, newest first."""

from typing import Generic, TypeVar

from pydantic import ConfigDict, Field

from allot_protocol.base.fields import Answer, Input

_Item = TypeVar("_Item")


class QueryInput(Input):
    """The base class of a URL's query, whose fields FastAPI describes one by one rather than from its schema."""

    model_config = ConfigDict(use_attribute_docstrings=True)


class Paging(QueryInput):
    """Chooses one page of a list."""

    limit: int = Field(100, ge=1, le=1000)
    """The most items to return."""
    cursor: str | None = Field(None, pattern=r"^[0-9]{1,18}$")
    """The `next` of the page before. Leave it out for the first page."""


class Page(Answer, Generic[_Item]):
    """One page of a list."""

    items: list[_Item]
    """The items on this page."""
    next: str | None = None
    """The `cursor` that gives the next page. It is null on the last."""
