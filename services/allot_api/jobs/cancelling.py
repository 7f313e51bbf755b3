"""Decides who may cancel which jobs, and cancels many at once."""

import fnmatch
import glob
from collections import Counter
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from typing import Any

from sqlalchemy import ColumnElement, and_
from sqlmodel import Session, col, func, select, update

from allot_api.jobs.groups import find_group
from allot_core.api.model import LIVE_STATES, JobState
from allot_protocol.base.problems import ProblemError
from allot_protocol.jobs.control import JobSelection
from allot_protocol.views.control import Cancellation
from allot_store import journal
from allot_store.budget_edits import Budgets
from allot_store.db import AnyRow, batches
from allot_store.repositories import CURRENT_BUDGET, live_ids, name_for, name_holds
from allot_store.tables import AttemptRow, BookingRow, GroupRow, JobMoveRow, JobRow, JobStatusRow, UserRow

_STATE = func.coalesce(JobStatusRow.state, JobState.QUEUED.value)
_SERVICES = select(BookingRow.group_id).where(col(BookingRow.group_id).is_not(None))
_JOBS = (
    select(JobRow.id, JobRow.owner, JobRow.cancelled_by)
    .add_columns(CURRENT_BUDGET.label("budget"), _STATE.label("state"), col(GroupRow.name).label("group_name"))
    .add_columns(col(JobRow.group_id).in_(_SERVICES).label("is_service"))
    .add_columns(
        col(JobStatusRow.budget_id).label("payer"), col(AttemptRow.running_at), col(AttemptRow.protected_until)
    )
    .select_from(JobRow)
    .outerjoin(JobMoveRow)
    .outerjoin(JobStatusRow)
    .outerjoin(GroupRow, col(GroupRow.id) == JobRow.group_id)
    .outerjoin(
        AttemptRow, and_(col(AttemptRow.job_id) == JobRow.id, col(AttemptRow.number) == JobStatusRow.last_attempt)
    )
    # The newest first, so that the scheduler starts none in the place of one that it has just cancelled.
    .order_by(col(JobRow.id).desc())
)


class CancelBlocker(Enum):
    """A reason why a user may not cancel a job."""

    NOT_PERMITTED = auto()
    PROTECTED = auto()
    SERVICE = auto()


def jobs_where(session: Session, *conditions: ColumnElement[Any]) -> Sequence[AnyRow]:
    """Returns the matching jobs with the columns that `bar_to_cancelling` needs."""
    return session.connection().execute(_JOBS.where(*conditions)).all()


def cancel_blocker(job: AnyRow, user: UserRow, budgets: Budgets, now: int, *, force: bool) -> CancelBlocker | None:
    """Returns what keeps a user from cancelling a job, or None.

    An owner always may, a manager in their budgets and an admin anywhere, but only an admin may break a protection.
    """
    if job.owner == user.name or (user.admin and force):
        return None
    if not (user.admin or budgets.manages(user.name, job.budget)):
        return CancelBlocker.NOT_PERMITTED
    is_under_way = job.payer is not None and job.state in (JobState.STARTING, JobState.RUNNING)
    # A service's jobs that stand by are what replaces its protected ones.
    if (job.is_service and job.state in LIVE_STATES) or (
        is_under_way and (job.running_at is None or now < job.protected_until)
    ):
        return CancelBlocker.PROTECTED
    return None


def cancel_selection(
    session: Session,
    user: UserRow,
    budgets: Budgets,
    wanted: JobSelection,
    now: int,
    *,
    dry_run: bool,
    only_own: bool = False,
) -> Cancellation:
    if wanted.force and not user.admin:
        raise ProblemError(403, "Only an admin may break a protection.", "Leave force out.", "force")
    chosen, barred = [], Counter[CancelBlocker]()
    for job in _selected(session, user, budgets, wanted):
        if only_own and job.owner != user.name:
            barred[CancelBlocker.NOT_PERMITTED] += 1
        elif (
            bar := CancelBlocker.SERVICE
            if job.is_service
            else cancel_blocker(job, user, budgets, now, force=wanted.force)
        ):
            barred[bar] += 1
        else:
            chosen.append(job)
    ids = [job.id for job in chosen]
    if ids and not dry_run:
        for some in batches(ids):
            session.exec(update(JobRow).where(col(JobRow.id).in_(some)).values(cancelled_by=user.name))
        journal.post_jobs(session, ids)
        entry = {"at": now, "actor": user.name, "action": "job.cancel", "details": {"force": wanted.force}}
        journal.audit_all(session, [entry | {"subject": f"jobs/{job_id}"} for job_id in ids])
    states = Counter(job.state for job in chosen)
    return Cancellation(
        ids=list(map(str, ids)),
        states={state: states[state] for state in LIVE_STATES if states[state]},
        owners=dict(Counter(job.owner for job in chosen).most_common()),
        protected=barred[CancelBlocker.PROTECTED],
        not_permitted=barred[CancelBlocker.NOT_PERMITTED],
        in_services=barred[CancelBlocker.SERVICE],
    )


def _selected(session: Session, user: UserRow, budgets: Budgets, wanted: JobSelection) -> Sequence[AnyRow]:
    owner = _whose(session, user, wanted)
    # By the name that the caller sees, or else the counts would give away another's parameters.
    named = _JOBS.add_columns(name_for(user).label("name"))
    jobs = session.connection().execute(named.where(*_conditions(session, user, owner, wanted))).all()
    if owner:
        jobs = [job for job in jobs if job.owner == owner]
    if wanted.budget:
        below = set(budgets.below(budgets.find(wanted.budget, "budget")))
        jobs = [job for job in jobs if job.budget in below]
    if wanted.name and not wanted.exact:
        pattern = glob.escape(wanted.name).replace("[*]", "*")
        jobs = [job for job in jobs if _matches(job.name, pattern) or _matches(job.group_name, pattern)]
    return jobs


def _whose(session: Session, user: UserRow, wanted: JobSelection) -> str | None:
    """Returns the owner whose jobs are selected, or None for anyone's."""
    if wanted.owner is None:
        return None if wanted.ids is not None or wanted.budget or wanted.group else user.name
    if session.get(UserRow, wanted.owner) is None:
        raise ProblemError(422, f"There is no user '{wanted.owner}'.", "`allot users` lists them.", "owner")
    return wanted.owner


def _conditions(
    session: Session, user: UserRow, owner: str | None, wanted: JobSelection
) -> Iterator[ColumnElement[bool]]:
    """Yields those of the selection's conditions that the database checks."""
    yield col(JobRow.id).in_(live_ids(owner) if wanted.ids is None else list(map(int, wanted.ids)))
    yield col(JobRow.cancelled_by).is_(None)
    yield _STATE.in_(wanted.state or LIVE_STATES)
    if wanted.name and wanted.exact:
        yield name_for(user) == wanted.name
    if wanted.name_contains:
        yield name_holds(user, wanted.name_contains)
    if wanted.group:
        yield col(JobRow.group_id) == find_group(session, wanted.group).id


def _matches(name: str | None, pattern: str) -> bool:
    return bool(name and fnmatch.fnmatchcase(name, pattern))
