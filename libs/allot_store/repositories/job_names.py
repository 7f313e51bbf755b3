"""Selects the name under which a job is shown, since a sweep member's own name holds its private parameters.

A query whose result may reach anyone but a job's owner or an admin selects `PUBLIC_NAME`, and never `JobRow.name`.
"""

from typing import Any

from sqlalchemy import ColumnElement, Select, String, case, cast
from sqlalchemy.orm import aliased
from sqlmodel import col, func, select

from allot_core.api.model import GROUP_MARK
from allot_store.tables.api import GroupRow, JobRow, UserRow

_NUMBER_MARK = " #"
_group = aliased(GroupRow)
_TITLE = func.coalesce(func.nullif(_group.name, ""), GROUP_MARK + cast(col(_group.id), String))


def _public_name(job: Any) -> ColumnElement[Any]:
    # A service's jobs are a group too, but they all have its name, and so nothing to hide.
    of_a_sweep = select(_TITLE + _NUMBER_MARK + cast(job.member, String)).where(
        _group.id == job.group_id, col(_group.name).is_distinct_from(job.name)
    )
    return func.coalesce(of_a_sweep.correlate(job).scalar_subquery(), job.name)


PUBLIC_NAME = _public_name(JobRow)
"""The name that anyone may see. For a member of a sweep it is like `tuning #3`, or `g7 #3` if the sweep has no name."""


def name_for(reader: UserRow, job: Any = JobRow) -> ColumnElement[Any]:
    """Selects the name that this reader may see. `job` is `JobRow` or an alias of it."""
    return job.name if reader.admin else case((job.owner == reader.name, job.name), else_=_public_name(job))


def name_holds(reader: UserRow, text: str, job: Any = JobRow) -> ColumnElement[bool]:
    """Searches for text in the name that the reader may see.

    Searching the real name would let them spell out another person's parameters.
    """
    return name_for(reader, job).icontains(text, autoescape=True)


def ids_by_name(name: str) -> list[Select[Any]]:
    """Returns queries that each use an index, and that together find every job that anyone sees under this name."""
    queries: list[Select[Any]] = [select(JobRow.id).where(JobRow.name == name)]
    title, mark, member = name.rpartition(_NUMBER_MARK)
    if mark:
        groups = select(_group.id).where(title == _TITLE)
        is_that_member = cast(col(JobRow.member), String) == member
        queries.append(select(JobRow.id).where(col(JobRow.group_id).in_(groups), is_that_member))
    return queries
