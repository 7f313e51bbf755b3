"""Builds the answers that show jobs, each from its spec and from what the scheduler has made of it."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from pydantic import ValidationError
from sqlalchemy import bindparam
from sqlmodel import Session, col, func, select

from allot_api.infra.site_cache import SiteCache
from allot_core.api.model import BARRIER_MARK, MILLI, BudgetTree, EndingKind, Gate, JobState
from allot_protocol.base.problems import ProblemError
from allot_protocol.base.units import maybe_datetime, to_datetime
from allot_protocol.job_fields.declarations import JOB_FIELDS
from allot_protocol.job_fields.kinds import Stored
from allot_protocol.slurm.fields import SLURM_FIELDS
from allot_protocol.views.jobs import Attempt, Job, Placement, Waiting
from allot_store.db import AnyRow
from allot_store.repositories import (
    HELD_BY_DISABLING,
    PUBLIC_NAME,
    SharedLists,
    group_id,
    group_number,
    id_of_it_alone,
    job_named,
)
from allot_store.snapshot import RecordKind, explain_set_aside
from allot_store.tables import (
    AttemptRow,
    BarrierRow,
    JobMoveRow,
    JobRow,
    JobStatusRow,
    NoticeRow,
    PromiseRow,
    SetAsideRow,
    UserRow,
    WaitRow,
)

_PRIVATE = {
    name: None if field.stored is Stored.ALWAYS else field.default
    for name, field in JOB_FIELDS.items()
    if field.private
}
"""What stands in the private fields for a reader who is neither the owner nor an admin."""
_PUBLIC_IN_SLURM = {name for name, field in SLURM_FIELDS.items() if not field.private}
_NOT_LAUNCHED = "It could not start."
_UNREADABLE: dict[str, Any] = {
    **dict.fromkeys(("command", "env", "workdir", "cpus", "memory", "timeout")),
    **dict.fromkeys(("gpus", "replicas", "priority", "retries"), 0),
    "name": "(its spec cannot be read)",
    "min_runtime": "0",
    "grace": "0",
    "resumable": False,
    "clusters": [],
}
_ATTEMPTS = select(AttemptRow).where(col(AttemptRow.job_id).in_(bindparam("ids"))).order_by(col(AttemptRow.number))
_MOVES = select(JobMoveRow).where(col(JobMoveRow.job_id).in_(bindparam("ids")))
_PUBLIC_NAMES = select(JobRow.id, PUBLIC_NAME).where(col(JobRow.id).in_(bindparam("ids")))
_NOTICES = select(NoticeRow).where(col(NoticeRow.job_id).in_(bindparam("ids")))
_SET_ASIDE = select(SetAsideRow).where(
    SetAsideRow.kind == RecordKind.JOB, col(SetAsideRow.name).in_(bindparam("names"))
)
_STATUSES = (
    select(
        JobStatusRow,
        PromiseRow.start_by,
        func.coalesce(PromiseRow.reason, WaitRow.reason).label("reason"),
        func.coalesce(PromiseRow.message, WaitRow.message).label("message"),
    )
    .outerjoin(PromiseRow, col(PromiseRow.job_id) == JobStatusRow.job_id)
    .outerjoin(WaitRow, col(WaitRow.line) == JobStatusRow.line)
    .where(col(JobStatusRow.job_id).in_(bindparam("ids")))
)


User = UserRow | AnyRow
"""A user's row, whether or not it was read through the ORM."""


class NewJob(NamedTuple):
    """The row of a job that has been admitted, as a tuple, which is quicker to make than a model."""

    id: int
    owner: str
    name: str | None
    budget_id: str | None
    free: bool
    spec: dict[str, Any]
    submitted_at: int
    wanted_attempts: int | None = None
    job_class: str | None = None
    environment_id: str | None = None
    replaced_by: None = None
    held_by: str | None = None
    group_id: None = None
    member: None = None


def find_job(session: Session, job_id: str) -> JobRow:
    row = job_named(session, job_id)
    if row is None and group_number(job_id) is not None:
        raise ProblemError(404, f"{job_id} names a group, not a job.", f"`allot jobs --group {job_id}` lists its jobs.")
    if row is None:
        raise ProblemError(404, f"There is no job {job_id[:40]!r}.", "`allot jobs` lists yours.")
    return row


def find_own_job(session: Session, user: UserRow, job_id: str) -> JobRow:
    row = find_job(session, job_id)
    if not (user.admin or row.owner == user.name):
        raise ProblemError(403, f"Job {job_id} belongs to {row.owner}.", "Ask them, or an admin.")
    return row


def views(session: Session, site_cache: SiteCache, reader: User, rows: Sequence[JobRow | AnyRow]) -> list[Job]:
    """Returns the views of these jobs, without the private fields of those that the reader may not see."""
    execute, ids = session.connection().execute, {"ids": [row.id for row in rows]}
    attempts: defaultdict[int, list[AnyRow]] = defaultdict(list)
    for attempt in execute(_ATTEMPTS, ids):
        attempts[attempt.job_id].append(attempt)
    statuses, lists = execute(_STATUSES, ids).all(), SharedLists(session)
    barriers = _messages_of_barriers(session, statuses)
    known = {status.job_id: (status, _waiting(status, barriers)) for status in statuses}
    moves = {move.job_id: move.budget_id for move in execute(_MOVES, ids)}
    tree = site_cache.budgets(session).tree

    def view_of(row: JobRow | AnyRow) -> Job:
        budget = _path(tree, moves.get(row.id, row.budget_id))
        with_spec = partial(view, reader, row, budget, attempts[row.id], *known.get(row.id, ()))
        try:
            return with_spec(whole_spec=lists.whole(row.spec))
        except ValidationError:  # It must not keep other jobs from being listed, nor itself from being cancelled.
            return with_spec(whole_spec=_UNREADABLE)

    jobs = [view_of(row) for row in rows]
    members = {row.id: job for row, job in zip(rows, jobs, strict=True) if job.group and not _is_trusted(reader, row)}
    for job_id, name in execute(_PUBLIC_NAMES, {"ids": list(members)}) if members else ():
        members[job_id].name = name
    # They name files, which are as private as the command.
    trusted = {row.id: job for row, job in zip(rows, jobs, strict=True) if job.attempts and job.command is not None}
    for told in execute(_NOTICES, {"ids": list(trusted)}) if trusted else ():
        for shown in (each for each in trusted[told.job_id].attempts if each.number == told.attempt):
            shown.notices = told.notices
    _say_which_are_set_aside(session, {job.id: job for job in jobs})
    return jobs


def _say_which_are_set_aside(session: Session, jobs: dict[str, Job]) -> None:
    for row in session.connection().execute(_SET_ASIDE, {"names": list(jobs)}):
        job, message = jobs[row.name], " ".join(explain_set_aside(row, session))
        if job.waiting:
            job.waiting = Waiting(reason="set_aside", message=message)
        elif job.attempts:
            job.attempts[-1].notices = [*job.attempts[-1].notices, message]


def view(
    reader: User,
    row: JobRow | AnyRow | NewJob,
    budget: str | None,
    attempts: Sequence[AnyRow] = (),
    status: AnyRow | None = None,
    waiting: Waiting | None = None,
    *,
    whole_spec: dict[str, Any] | None = None,
) -> Job:
    state = status.state if status else JobState.QUEUED
    if row.held_by:
        why = f"It is held by {row.held_by}."
        if row.held_by == HELD_BY_DISABLING:
            why = f"It was held when {row.owner} was disabled. While they are enabled,"
        release = f"`allot release {id_of_it_alone(row.id, whole_spec or row.spec)}` lets it run."
        waiting = Waiting(reason="held", message=f"{why} {release}")
    elif waiting is None or (waiting.reason == Gate.PARKED and (row.wanted_attempts or 0) > len(attempts)):
        waiting = Waiting(reason="new", message="The scheduler has not looked at it yet.")
    is_trusted = _is_trusted(reader, row)
    shown = [_attempt(attempt) for attempt in attempts]
    message = (status.note or None) if status else None
    for attempt, each in zip(attempts, shown, strict=True):
        if not is_trusted and _names_its_program(attempt):
            # A job's note is the reason for which its last attempt ended, also while a later one runs.
            message = message and (_NOT_LAUNCHED if message == attempt.end_reason else message)
            each.stop_reason = _NOT_LAUNCHED
    itinerary = (status and status.itinerary) or {}
    status_fields = {
        "id": str(row.id),
        "owner": row.owner,
        "state": state,
        "exit_code": status.exit_code if status else None,
        "message": message,
        "waiting": waiting if state == JobState.QUEUED else None,
        "held": row.held_by is not None,
        "submitted_at": to_datetime(row.submitted_at),
        "ended_at": maybe_datetime(status.ended_at if status else None),
        "attempts": shown,
        "group": None if row.group_id is None else group_id(row.group_id),
        "member": row.member,
        "inherits_env": row.environment_id is not None,
        "replaced_by": None if row.replaced_by is None else str(row.replaced_by),
        "itinerary": itinerary.get("reason") or None,
        "warning": itinerary.get("warning") or None,
    }
    spec = whole_spec or row.spec
    return Job.model_validate((spec if is_trusted else _public_part(spec)) | {"budget": budget} | status_fields)


def _public_part(spec: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(record := spec.get("slurm"), dict):
        return spec | _PRIVATE
    return spec | _PRIVATE | {"slurm": {name: record[name] for name in record.keys() & _PUBLIC_IN_SLURM}}


def _is_trusted(reader: User, row: JobRow | AnyRow | NewJob) -> bool:
    return bool(reader.admin or row.owner == reader.name)


def _names_its_program(attempt: AnyRow) -> bool:
    return any((replica["ending"] or {}).get("kind") == EndingKind.NOT_LAUNCHED for replica in attempt.replicas)


def _path(tree: BudgetTree, budget: str | None) -> str | None:
    return budget and tree.path(budget)


def _messages_of_barriers(session: Session, statuses: Sequence[AnyRow]) -> dict[str, str]:
    names = {name for name in map(_first_awaited, statuses) if name.startswith(BARRIER_MARK)}
    messages = select(BarrierRow.id, BarrierRow.message).where(col(BarrierRow.id).in_(names))
    return dict(session.exec(messages).all()) if names else {}


def _first_awaited(status: AnyRow) -> str:
    return status.gate_details["awaited"][0][0] if status.gate == Gate.DEPENDENCY else ""


def _waiting(status: AnyRow, barriers: dict[str, str]) -> Waiting | None:
    if status.gate:
        return Waiting(reason=status.gate, message=barriers.get(_first_awaited(status), status.gate_details["message"]))
    if status.reason is None:
        return None
    return Waiting(reason=status.reason, message=status.message, start_by=maybe_datetime(status.start_by))


def _attempt(row: AnyRow) -> Attempt:
    """Returns an attempt's view. A job may have been free for one attempt, and charged for another."""
    free = row.protected_until == (row.running_at or row.started_at)
    return Attempt(
        number=row.number,
        cluster=row.cluster,
        placement=[Placement(node=replica["node"], gpus=replica["gpus"]) for replica in row.replicas],
        started_at=to_datetime(row.started_at),
        running_at=maybe_datetime(row.running_at),
        protected_until=None if free or row.running_at is None else to_datetime(row.protected_until),
        ended_at=maybe_datetime(row.ended_at),
        outcome=row.outcome,
        exit_code=row.exit_code,
        signal=(row.replicas[0].get("ending") or {}).get("signal") if row.replicas else None,
        charged_gpus=0 if free else row.rate / MILLI,
        start_reason=row.start_reason,
        stop_reason=row.end_reason or (row.stop["reason"] if row.stop else None),
    )
