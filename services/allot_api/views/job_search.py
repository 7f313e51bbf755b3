"""Finds a page of jobs among millions: it walks the index of the rarest condition, and checks the others."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from sqlalchemy import BigInteger, ColumnElement, Select, literal
from sqlalchemy.orm import aliased
from sqlmodel import Session, col, func, select

from allot_core.api.model import LIVE_STATES, Gate, JobState
from allot_protocol.jobs.control import JobFilter
from allot_store.db import AnyRow
from allot_store.repositories import ids_by_name, name_for, name_holds
from allot_store.tables import JobMoveRow, JobRow, JobStatusRow, OutboxRow, UserRow

_COMMON = 5000
"""A condition is not counted beyond this many jobs."""
_MOST_WALKS = 20
_MOST_SEARCHED = 50_000
"""No index finds a part of a name, so one page looks at no more jobs than this."""
_job, _status, _move = aliased(JobRow), aliased(JobStatusRow), aliased(JobMoveRow)


class _Condition(NamedTuple):
    """One filter on jobs, in the two forms in which a search can use it."""

    sources: list[Select[Any]]
    """Queries for ids from one index each. Together they hold all the jobs that meet it, and perhaps others."""
    holds_for: Callable[[Any], ColumnElement[bool]]
    is_ordered: bool = True


def find_page(
    session: Session, reader: UserRow, wanted: JobFilter, budgets: Sequence[str] | None, group: int | None = None
) -> tuple[Sequence[AnyRow], str | None]:
    """Returns the matching jobs, newest first, and the next page's cursor.

    Jobs that stand by for a service show only in its group.
    """
    conditions = [
        *([_in_states(wanted.state)] if wanted.state else []),
        *([_with("owner", wanted.owner)] if wanted.owner is not None else []),
        *([_named(reader, wanted.name)] if wanted.name is not None else []),
        *([_with("job_class", wanted.job_class)] if wanted.job_class is not None else []),
        *([_under(budgets)] if budgets is not None else []),
        *([_member_of(group)] if group is not None else []),
        *([_in_states(LIVE_STATES), _Condition([select(JobRow.id)], _is_session, False)] if wanted.session else []),
    ]
    sources = [_before(wanted.cursor, source) for source in _best_sources(session, conditions)]
    oldest = _oldest_to_search(session, sources) if wanted.name_contains else 0
    found: set[int] = set()
    for source in sources:
        job_id = source.selected_columns[0]
        matching = source.where(*(condition.holds_for(job_id) for condition in conditions))
        if wanted.name_contains:
            named = select(_job.id).where(_job.id == job_id, name_holds(reader, wanted.name_contains, _job))
            matching = matching.where(job_id >= oldest, named.exists())
        if group is None:
            matching = matching.where(~_stands_by(job_id))
        found.update(session.scalars(matching.order_by(job_id.desc()).limit(wanted.limit + 1)))
    ids = sorted(found, reverse=True)
    page = select(JobRow).where(col(JobRow.id).in_(ids[: wanted.limit])).order_by(col(JobRow.id).desc())
    last = ids[wanted.limit - 1] if len(ids) > wanted.limit else oldest
    return session.connection().execute(page).all(), str(last) if last else None


def _before(cursor: str | None, source: Select[Any]) -> Select[Any]:
    return source if cursor is None else source.where(source.selected_columns[0] < literal(int(cursor), BigInteger))


def _oldest_to_search(session: Session, sources: list[Select[Any]]) -> int:
    """Returns the lowest id that one page's search by a part of a name reaches, or 0 if it reaches all."""
    ends = (each.order_by(each.selected_columns[0].desc()).offset(_MOST_SEARCHED).limit(1) for each in sources)
    return max((session.scalar(end) or 0 for end in ends), default=0)


def _best_sources(session: Session, conditions: list[_Condition]) -> list[Select[Any]]:
    if len(conditions) == 1 and conditions[0].is_ordered:
        return conditions[0].sources
    best: list[Select[Any]] = [select(JobRow.id)]
    fewest = None
    for condition in conditions:
        jobs = 0
        for source in condition.sources:
            if jobs < _COMMON:
                jobs += session.exec(select(func.count()).select_from(source.limit(_COMMON - jobs).subquery())).one()
        # Of common conditions the later wins: a person or a budget is seldom as common as a state.
        if (jobs < _COMMON or condition.is_ordered) and (fewest is None or jobs <= fewest):
            best, fewest = condition.sources, jobs
    return best


def _in_states(states: Sequence[JobState]) -> _Condition:
    def holds_for(job_id: Any) -> ColumnElement[bool]:
        state = select(_status.state).where(_status.job_id == job_id).scalar_subquery()
        return func.coalesce(state, JobState.QUEUED.value).in_(states)

    sources: list[Select[Any]] = [select(JobStatusRow.job_id).where(JobStatusRow.state == each) for each in set(states)]
    if JobState.QUEUED in states:
        sources.append(select(OutboxRow.job_id).where(col(OutboxRow.job_id).is_not(None)).distinct())
    return _Condition(sources, holds_for)


def _with(column: str, value: str) -> _Condition:
    return _Condition(
        [select(JobRow.id).where(getattr(JobRow, column) == value)],
        lambda job_id: select(getattr(_job, column)).where(_job.id == job_id).scalar_subquery() == value,
    )


def _named(reader: UserRow, name: str) -> _Condition:
    """Matches only the name that the reader sees, or else they could guess at another user's parameters."""
    return _Condition(
        ids_by_name(name),
        lambda job_id: select(_job.id).where(_job.id == job_id, name_for(reader, _job) == name).exists(),
    )


def _member_of(group: int) -> _Condition:
    return _Condition(
        [select(JobRow.id).where(JobRow.group_id == group)],
        lambda job_id: (
            select(_job.id).where(_job.id == job_id, _job.group_id == group, col(_job.replaced_by).is_(None)).exists()
        ),
    )


def _stands_by(job_id: Any) -> ColumnElement[bool]:
    gate = select(_status.gate).where(_status.job_id == job_id).scalar_subquery()
    return func.coalesce(gate, "") == Gate.SERVICE.value


def _is_session(job_id: Any) -> ColumnElement[bool]:
    return select(_job.id).where(_job.id == job_id, col(_job.wanted_attempts).is_not(None)).exists()


def _under(budgets: Sequence[str]) -> _Condition:
    def holds_for(job_id: Any) -> ColumnElement[bool]:
        moved_to = select(_move.budget_id).where(_move.job_id == job_id).scalar_subquery()
        return func.coalesce(moved_to, select(_job.budget_id).where(_job.id == job_id).scalar_subquery()).in_(budgets)

    is_few = len(budgets) <= _MOST_WALKS
    groups = [[budget] for budget in budgets] if is_few else [budgets]
    submitted = (select(JobRow.id).where(col(JobRow.budget_id).in_(group)) for group in groups)
    return _Condition(
        [*submitted, select(JobMoveRow.job_id).where(col(JobMoveRow.budget_id).in_(budgets))], holds_for, is_few
    )
