"""Reads stored groups of jobs, and the starts and results of the jobs and groups that others depend on."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable

from sqlmodel import Session, col, func, select

from allot_core.api.model import GROUP_MARK, LIVE_STATES, Dependency, Group, JobState, When, result_of
from allot_store.db.database import batches
from allot_store.tables.api import GroupRow, JobRow
from allot_store.tables.scheduler import AttemptRow, JobStatusRow

_STATE = func.coalesce(JobStatusRow.state, JobState.QUEUED.value)
_UNSUCCESSFUL = (JobState.FAILED, JobState.PREEMPTED, JobState.CANCELLED)
IS_CURRENT = col(JobRow.replaced_by).is_(None)
"""Selects the latest job of each member, so that one which was submitted again counts once."""


def group_id(number: int) -> str:
    return f"{GROUP_MARK}{number}"


def group_number(written: str) -> int | None:
    return int(written[1:]) if re.fullmatch(f"{GROUP_MARK}[0-9]{{1,18}}", written) else None


def load_groups(session: Session, numbers: Collection[int]) -> list[Group]:
    """Loads groups with their limits and their unsuccessful members. The caller adds the live members."""
    groups: dict[int | None, Group] = {}
    for some in batches(sorted(numbers)):
        for number, limit in session.exec(select(GroupRow.id, GroupRow.limit).where(col(GroupRow.id).in_(some))):
            groups[number] = Group(group_id(number), limit)
        members = select(JobRow.group_id, func.coalesce(JobRow.member, 0), JobStatusRow.state).join(JobStatusRow)
        wanted = (col(JobRow.group_id).in_(some), IS_CURRENT, col(JobStatusRow.state).in_(_UNSUCCESSFUL))
        for group, member, state in session.exec(members.where(*wanted)):
            groups[group].unsuccessful[member] = JobState(state)
    return list(groups.values())


def count_states(session: Session, numbers: Collection[int]) -> defaultdict[int | None, Counter[str]]:
    counts: defaultdict[int | None, Counter[str]] = defaultdict(Counter)
    members = select(JobRow.group_id, _STATE, func.count()).outerjoin(JobStatusRow).where(IS_CURRENT)
    for some in batches(sorted(numbers)):
        by_state = members.where(col(JobRow.group_id).in_(some)).group_by(col(JobRow.group_id), col(JobStatusRow.state))
        for number, state, jobs in session.exec(by_state):
            counts[number][state] += jobs
    return counts


def result_if_ended(states: Counter[str]) -> JobState | None:
    return None if any(states[state] for state in LIVE_STATES) else result_of(states)


def load_results(session: Session, ids: Iterable[str]) -> dict[str, JobState]:
    """Returns the final state of each of these jobs and groups that has ended."""
    numbers = {each: group_number(each) for each in set(ids) if each}
    groups = count_states(session, [number for number in numbers.values() if number is not None])
    results = {group_id(key): result for key, states in groups.items() if key and (result := result_if_ended(states))}
    for some in batches([int(each) for each, number in numbers.items() if number is None]):
        ended = select(JobStatusRow.job_id, JobStatusRow.state).where(col(JobStatusRow.state).not_in(LIVE_STATES))
        for job_id, state in session.exec(ended.where(col(JobStatusRow.job_id).in_(some))):
            results[str(job_id)] = JobState(state)
    return results


def load_starts(session: Session, dependencies: Iterable[Dependency]) -> dict[str, int]:
    """Returns when each job or group began, if one of these dependencies counts a delay from that.

    A job that ended without an attempt began then, and a group began with the last of its members.
    """
    subjects = {each.id for each in dependencies if each.when is When.START and each.delay}
    if not subjects:
        return {}
    first_start = select(func.min(AttemptRow.started_at)).where(AttemptRow.job_id == JobRow.id).scalar_subquery()
    began = func.coalesce(first_start, JobStatusRow.ended_at)
    starts = {}
    for subject in subjects:
        number = group_number(subject)
        named = JobRow.id == int(subject) if number is None else JobRow.group_id == number
        times = select(func.max(began), func.count() - func.count(began)).select_from(JobRow).outerjoin(JobStatusRow)
        latest, unstarted = session.exec(times.where(named)).one()
        if latest is not None and not unstarted:
            starts[subject] = latest
    return starts
