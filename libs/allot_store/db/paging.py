"""Pages through a query by key, so that a page costs the same however deep it lies, and new rows shift nothing."""

from collections.abc import Sequence
from typing import Any, TypeVar

from sqlalchemy import BigInteger, literal
from sqlmodel import Session
from sqlmodel.sql.expression import SelectOfScalar

from allot_protocol.base.paging import Paging

_Row = TypeVar("_Row")


def page_of(
    session: Session, query: SelectOfScalar[_Row], key: Any, paging: Paging
) -> tuple[Sequence[_Row], str | None]:
    """Returns one page of rows, newest first, and the cursor of the next page. `key` is an integer column."""
    if paging.cursor is not None:
        query = query.where(key < literal(int(paging.cursor), BigInteger))
    rows = session.exec(query.order_by(key.desc()).limit(paging.limit + 1)).all()
    more = len(rows) > paging.limit
    return rows[: paging.limit], str(getattr(rows[paging.limit - 1], key.key)) if more else None
