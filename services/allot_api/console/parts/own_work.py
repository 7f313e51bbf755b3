"""Sorts one person's jobs and groups by the attention that they need, in a fixed number of queries."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement
from sqlmodel import Session, col, func, select
from sqlmodel.sql.expression import Select

from allot_api.console.framework.page_context import PageContext
from allot_api.jobs.groups import group_views
from allot_api.views.jobs import views
from allot_core.api.explain import WaitReason
from allot_core.api.model import LIVE_STATES, Gate, JobState
from allot_core.api.units import DAY
from allot_protocol.runtime.ensembles import Progress
from allot_protocol.views.groups import Group
from allot_protocol.views.jobs import Job
from allot_store.repositories import group_id, group_number, live_ids
from allot_store.tables import BookingRow, GpuUseRow, GroupRow, JobProgressRow, JobRow, JobStatusRow

LATELY = 3 * DAY
_MOST_JOBS, _MOST_GROUPS, _MOST_MEMBERS, _LOOKED_BACK = 100, 10, 10, 10_000
_FAILED = (JobState.FAILED, JobState.PREEMPTED)
_STUCK = ("held", "set_aside", Gate.RESIDENCY, WaitReason.TOO_LARGE)
"""These are the reasons for waiting that time alone does not remove."""
_STATE = func.coalesce(JobStatusRow.state, JobState.QUEUED.value)


class Work(NamedTuple):
    """Holds a person's jobs and groups, each in one list.

    A group stands for its members, except for those that are held or idle.
    """

    troubled: list[Job | Group]
    running: list[Job | Group]
    waiting: list[Job | Group]
    ended: list[Job | Group]
    states: dict[str, int]
    """This counts the jobs in each live state, members of groups included."""
    services: set[str]
    """These are the ids of the groups that are services."""
    next_up: dict[str, Job]
    """This has each group's first member that waits and is not held."""
    idle_since: dict[str, int]
    progress: dict[str, Progress]


def work_of(ctx: PageContext) -> Work:
    with ctx.services.database.reading() as session:
        mine = col(JobRow.id).in_(live_ids(ctx.user.name))
        tally = select(JobRow.group_id, _STATE, func.count()).outerjoin(JobStatusRow).where(mine)
        live = session.exec(tally.group_by(col(JobRow.group_id), col(JobStatusRow.state))).all()
        jobs = _jobs(ctx, session, mine)
        groups, services = _groups(ctx, session, {group for group, _, _ in live if group})
        sweeps = {group.id for group in groups} - services
        members, next_up = _members(ctx, session, mine & col(JobRow.group_id).in_([*map(group_number, sweeps)]))
        attempts = {int(job.id): job.last_attempt for job in (*jobs, *members) if job.state == JobState.RUNNING}
        idle_since, progress = _idle_since(ctx, session, attempts), _progress(session, attempts)
    states = {state.value: sum(number for _, each, number in live if each == state) for state in LIVE_STATES}
    work = Work([], [], [], [], states, services, next_up, idle_since, progress)
    latest = {_what_it_does(job): job.id for job in sorted(jobs, key=lambda job: int(job.id))}
    for group in groups:
        has_failures = group.id in sweeps and any(state in group.states for state in _FAILED)
        is_left_failed = has_failures and (not group.ended or JobState.CANCELLED not in group.states)
        _list_for(work, group, is_troubled=is_left_failed or (group.id in next_up and _is_stuck(next_up[group.id])))
    for job in jobs:
        is_left_failed = job.state in _FAILED and latest[_what_it_does(job)] == job.id
        _list_for(work, job, is_troubled=_is_stuck(job) or is_left_failed or job.id in idle_since)
    work.troubled.extend(members)
    return work


def _is_stuck(job: Job) -> bool:
    return bool(job.waiting and job.waiting.reason in _STUCK) or bool(job.warning and not job.ended)


def _list_for(work: Work, item: Job | Group, *, is_troubled: bool) -> None:
    by_state = work.ended if item.ended else work.waiting if item.state == JobState.QUEUED else work.running
    (work.troubled if is_troubled else by_state).append(item)


def _what_it_does(job: Job) -> tuple[str | None, ...]:
    """Returns a key that is equal for reruns of a job. A failure counts as dealt with once a later job has that key."""
    return (job.name, job.workdir, *(job.command or ()))


def _jobs(ctx: PageContext, session: Session, is_live: ColumnElement[bool]) -> list[Job]:
    def first(*conditions: ColumnElement[bool], order: Any) -> Iterable[Any]:
        alone = select(JobRow).outerjoin(JobStatusRow).where(col(JobRow.group_id).is_(None), *conditions)
        return session.connection().execute(alone.order_by(order).limit(_MOST_JOBS))

    newest_first, ended_at = col(JobRow.id).desc(), col(JobStatusRow.ended_at)
    newest = select(JobRow.id).where(JobRow.owner == ctx.user.name).order_by(newest_first).limit(_LOOKED_BACK)
    has_ended = (col(JobRow.id).in_(newest), ended_at > ctx.now - LATELY, col(JobRow.replaced_by).is_(None))
    rows = [
        *first(is_live, _STATE.is_distinct_from(JobState.QUEUED.value), order=newest_first),
        *first(is_live, _STATE.in_([JobState.QUEUED.value]), order=col(JobRow.id)),
        *first(*has_ended, order=ended_at.desc()),
    ]
    return views(session, ctx.services.site_cache, ctx.user, rows)


def _groups(ctx: PageContext, session: Session, live: set[int]) -> tuple[list[Group], set[str]]:
    """Returns the live groups and those with a member that ended lately, and the ids of those that are services."""
    number = col(GroupRow.id)
    is_live = number.in_(sorted(live)[-_MOST_GROUPS:])
    newest = select(number).where(GroupRow.owner == ctx.user.name).order_by(number.desc()).limit(_MOST_GROUPS)
    ends = select(JobRow.id).join(JobStatusRow).where(col(JobStatusRow.ended_at) > ctx.now - LATELY)
    is_recent = number.in_(newest) & ends.where(JobRow.group_id == number).exists()
    wanted = select(GroupRow).where(GroupRow.owner == ctx.user.name, is_live | is_recent)
    rows = session.exec(wanted.order_by(is_live.desc(), number.desc()).limit(_MOST_GROUPS)).all()
    services = select(BookingRow.group_id).where(col(BookingRow.group_id).in_([row.id for row in rows]))
    return group_views(session, rows), {group_id(each) for each in session.exec(services) if each}


def _members(ctx: PageContext, session: Session, is_member: ColumnElement[bool]) -> tuple[list[Job], dict[str, Job]]:
    """Returns the first members that are held or idle, and the next member to start in each group."""

    def found(condition: ColumnElement[bool], most: int) -> list[Any]:
        wanted = select(JobRow).outerjoin(JobStatusRow).where(condition).order_by(col(JobRow.id))
        return list(session.connection().execute(wanted.limit(most)))

    waits, is_held = _STATE.in_([JobState.QUEUED.value]), col(JobRow.held_by).is_not(None)
    in_its_attempt = (GpuUseRow.job_id == JobRow.id, GpuUseRow.attempt == JobStatusRow.last_attempt)
    is_idle = _STATE.in_([JobState.RUNNING.value]) & _idle_attempts(ctx).where(*in_its_attempt).exists()
    needy = found(is_member & ((waits & is_held) | is_idle), _MOST_MEMBERS)
    firsts = select(func.min(JobRow.id)).outerjoin(JobStatusRow).where(is_member, waits, ~is_held)
    ahead = found(col(JobRow.id).in_(firsts.group_by(col(JobRow.group_id)).correlate(None)), _MOST_GROUPS)
    jobs = views(session, ctx.services.site_cache, ctx.user, [*needy, *ahead])
    return jobs[: len(needy)], {job.group: job for job in jobs[len(needy) :] if job.group}


def _idle_attempts(ctx: PageContext) -> Select[int, int, int | None]:
    """Selects the attempts whose replicas have all been idle for as long as the site tolerates, and since when."""
    job_id, attempt, since = col(GpuUseRow.job_id), col(GpuUseRow.attempt), col(GpuUseRow.idle_since)
    latest = ctx.now - ctx.settings.core_policy().idle_after
    by_attempt = select(job_id, attempt, func.max(since)).group_by(job_id, attempt)
    return by_attempt.having(func.count(since) == func.count(), func.max(since) <= latest)


def _idle_since(ctx: PageContext, session: Session, attempts: dict[int, int]) -> dict[str, int]:
    found = session.exec(_idle_attempts(ctx).where(col(GpuUseRow.job_id).in_(attempts)))
    return {str(job): at for job, number, at in found if at and attempts[job] == number}


def _progress(session: Session, attempts: dict[int, int]) -> dict[str, Progress]:
    rows = session.exec(select(JobProgressRow).where(col(JobProgressRow.job_id).in_(attempts)))
    return {str(row.job_id): Progress(**row.figures) for row in rows if row.attempt == attempts[row.job_id]}
