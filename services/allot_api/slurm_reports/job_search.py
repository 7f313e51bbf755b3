"""Finds the ids of the jobs for one page, by an index, so that the time does not grow with the site's history.

Jobs that are asked for by id or by name come in the order of their ids. Otherwise the live jobs come first, and then
those that have ended, in the order of their ends: a job that ends between two pages is then still found.
"""

import bisect
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from sqlalchemy import BigInteger, Select, literal, tuple_, union
from sqlmodel import Session, col, func, or_, select

from allot_api.slurm_reports.users import Users
from allot_core.api.units import DAY, SECOND
from allot_protocol.jobs.slurm_filter import SlurmJobFilter
from allot_store.repositories import ids_by_name, live_ids
from allot_store.tables import JobRow, JobStatusRow

_ENDED_AT, _JOB_ID = col(JobStatusRow.ended_at), col(JobStatusRow.job_id)
_MOST_PASSED_OVER = 100_000
"""The entries of the index of ends that one page may read."""
ARRAY_ID = col(JobRow.spec)["slurm"]["array_job_id"].as_string()


class Period(NamedTuple):
    """The times, in milliseconds, between which a job must have existed. With no `since` it must still do so."""

    since: int | None
    until: int | None


class Found(NamedTuple):
    """The ids among which are all of a page's jobs, with the conditions that some of those may still fail."""

    ids: list[int]
    cursor: str | None
    owners: set[str]
    unknown_users: list[str]
    period: Period


def find_jobs(session: Session, caller: str, wanted: SlurmJobFilter, now: int) -> Found:
    owners, unknown = Users(session, caller).find(wanted.user, wanted.login) if wanted.user else (set(), [])
    owners |= {caller} if wanted.me else set()
    starts = [wanted.since, None if wanted.ended_within is None else max(0, now // SECOND - wanted.ended_within)]
    since = min((each * SECOND for each in starts if each is not None), default=None)
    period = Period(since, None if wanted.until is None else (wanted.until + 1) * SECOND - 1)
    ids, cursor = ([], None) if unknown and not owners else _ids(session, wanted, owners, period)
    return Found(ids, cursor, owners, unknown, period)


def _ids(
    session: Session, wanted: SlurmJobFilter, owners: Collection[str], period: Period
) -> tuple[list[int], str | None]:
    """Returns the page's ids, and the next page's cursor."""
    ended_at, _, job_id = (wanted.cursor or "0").rpartition("-")
    if ended_at:
        return _ended(session, owners, period, (int(ended_at), int(job_id)), wanted.limit)
    if is_named := bool(wanted.job or wanted.name):
        sources = _by_id(session, wanted.job) or [each for name in wanted.name for each in ids_by_name(name)]
        found = union(*sources).subquery().c[0]
        in_period = or_(_ENDED_AT.is_(None), *([] if period.since is None else [period.since <= _ENDED_AT]))
        query = select(found).outerjoin(JobStatusRow, found == _JOB_ID).where(in_period)
    else:
        query = select(found := live_ids(min(owners) if len(owners) == 1 else None).subquery().c[0])
    query = query.where(found > literal(int(job_id), BigInteger)).order_by(found).limit(wanted.limit + 1)
    ids: list[int] = list(session.connection().scalars(query))
    if len(ids) > wanted.limit:
        return ids[:-1], str(ids[-2])
    if is_named or period.since is None:
        return ids, None
    ended, cursor = _ended(session, owners, period, (period.since, 0), wanted.limit - len(ids))
    return ids + ended, cursor


def _by_id(session: Session, written: Sequence[str]) -> list[Select[Any]]:
    if not written:
        return []
    parts = [(int(job), index) for job, _, index in (each.partition("_") for each in written)]
    named = select(JobRow.id, JobRow.group_id, ARRAY_ID).where(col(JobRow.id).in_({job for job, _ in parts}))
    arrays = {job: group for job, group, array in session.connection().execute(named) if array == str(job)}
    whole = [arrays[job] for job, index in parts if job in arrays and not index]
    members = [(arrays[job], int(index)) for job, index in parts if job in arrays and index]
    sources: list[Select[Any]] = [select(JobRow.id).where(col(JobRow.id).in_([j for j, index in parts if not index]))]
    if whole:
        sources.append(select(JobRow.id).where(col(JobRow.group_id).in_(whole)))
    if members:
        in_their_arrays = select(JobRow.id).where(col(JobRow.group_id).in_({group for group, _ in members}))
        sources.append(in_their_arrays.where(tuple_(col(JobRow.group_id), col(JobRow.member)).in_(members)))
    return sources


def _ended(
    session: Session, owners: Collection[str], period: Period, after: tuple[int, int], limit: int
) -> tuple[list[int], str | None]:
    is_later = or_(after[0] < _ENDED_AT, after[1] < _JOB_ID)
    query = select(_ENDED_AT, _JOB_ID).where(after[0] <= _ENDED_AT, is_later).order_by(_ENDED_AT, _JOB_ID)
    edge = None
    if period.until is not None:
        # A job that existed in the period may have ended at any later time, so the later ends are read too.
        edge = session.connection().scalar(query.offset(_MOST_PASSED_OVER).limit(1))
        query = query if edge is None else query.where(edge >= _ENDED_AT)
        submitted_at = select(JobRow.submitted_at).where(JobRow.id == _JOB_ID).scalar_subquery()
        query = query.where(_first_id_well_after(session, period.until) > _JOB_ID, submitted_at <= period.until)
    if owners:
        query = query.where(col(JobStatusRow.owner).in_(owners))
    rows = [after, *session.connection().execute(query.limit(limit + 1))]
    past_the_edge = None if edge is None else f"{edge + 1}-0"
    cursor = "{}-{}".format(*rows[limit]) if len(rows) > limit + 1 else past_the_edge
    return [job_id for _, job_id in rows[1 : limit + 1]], cursor


def _first_id_well_after(session: Session, moment: int) -> int:
    """Returns an id from which on all jobs were submitted after a moment.

    Ids grow with the times of submission. A day's margin allows for slow requests, and for a clock that was set back.
    """

    def is_well_after(job_id: int) -> bool:
        query = select(JobRow.submitted_at).where(col(JobRow.id) >= job_id).order_by(col(JobRow.id)).limit(1)
        return (submitted_at := session.exec(query).first()) is None or submitted_at > moment + DAY

    highest = session.exec(select(func.max(JobRow.id))).one() or 0
    return bisect.bisect_left(range(highest + 1), True, key=is_well_after)
