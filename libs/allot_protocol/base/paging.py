"""Lists come in pages, newest first."""

from typing import Generic, TypeVar

from pydantic import Field

from allot_protocol.base.fields import Answer, Input

_Item = TypeVar("_Item")


class Paging(Input):
    limit: int = Field(100, ge=1, le=1000)
    cursor: str | None = Field(None, pattern=r"^[0-9]{1,18}$")
    """The `next` of the page before."""


class Page(Answer, Generic[_Item]):
    items: list[_Item]
    next: str | None = None
    """Pass it as `cursor` for the next page. Null on the last."""
