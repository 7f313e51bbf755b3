"""Builds one page of jobs for squeue and sacct, from plain rows and with no model object for any job."""

import functools
from collections import defaultdict
from typing import Any

import msgspec
from sqlalchemy import Text, bindparam, cast
from sqlmodel import Session, col, func, select

from allot_api.admission.slurm.names import SiteNames
from allot_api.infra.site_cache import SiteCache
from allot_api.slurm_reports.dependencies import dependencies_of
from allot_api.slurm_reports.job_search import Found
from allot_api.slurm_reports.requests import Requests, SharedRequest
from allot_api.slurm_reports.states import final_state, how_it_went, waiting_reason
from allot_api.slurm_reports.users import Users
from allot_core.api.model import Gate, JobState
from allot_core.api.units import SECOND
from allot_protocol.jobs.slurm_filter import SlurmJobFilter
from allot_protocol.views.slurm_reports import ListedJob, Run
from allot_store.repositories import CURRENT_BUDGET, name_for
from allot_store.snapshot import RecordKind
from allot_store.tables import (
    AttemptRow,
    JobMoveRow,
    JobRow,
    JobStatusRow,
    JobStepRow,
    PromiseRow,
    SetAsideRow,
    UserRow,
    WaitRow,
)

_JOBS = (
    select(JobRow.id, JobRow.owner, CURRENT_BUDGET.label("budget"), cast(JobRow.spec, Text).label("spec"))
    .add_columns(*map(col, (JobRow.group_id, JobRow.member, JobRow.submitted_at, JobRow.held_by, JobRow.cancelled_by)))
    .add_columns(*map(col, (JobStatusRow.state, JobStatusRow.ended_at, JobStatusRow.gate, JobStatusRow.attempts)))
    .add_columns(func.coalesce(PromiseRow.reason, WaitRow.reason), col(PromiseRow.start_by))
    .add_columns(cast(PromiseRow.nodes, Text))
    .select_from(JobRow)
    .outerjoin(JobMoveRow)
    .outerjoin(JobStatusRow)
    .outerjoin(PromiseRow)
    .outerjoin(WaitRow, col(WaitRow.line) == JobStatusRow.line)
    .where(col(JobRow.id).in_(bindparam("ids")))
)
_ITS_STEPS = select(JobStepRow.number).where(
    JobStepRow.job_id == AttemptRow.job_id, JobStepRow.attempt == AttemptRow.number
)
_ATTEMPTS = (
    select(AttemptRow.job_id, AttemptRow.number, AttemptRow.cluster, cast(AttemptRow.replicas, Text))
    .add_columns(*map(col, (AttemptRow.started_at, AttemptRow.running_at, AttemptRow.protected_until)))
    .add_columns(col(AttemptRow.ended_at))
    .add_columns(col(AttemptRow.outcome), col(AttemptRow.exit_code), cast(AttemptRow.stop, Text))
    .add_columns(_ITS_STEPS.exists())
    .where(col(AttemptRow.job_id).in_(bindparam("ids")))
    .order_by(col(AttemptRow.job_id), col(AttemptRow.number))
)
_SET_ASIDE = select(SetAsideRow.name).where(SetAsideRow.kind == RecordKind.JOB)
_UNDER_WAY = {JobState.STARTING: "RUNNING", JobState.RUNNING: "RUNNING", JobState.STOPPING: "COMPLETING"}


def job_page(
    session: Session, site_cache: SiteCache, reader: UserRow, wanted: SlurmJobFilter, found: Found, now: int
) -> bytes:
    """Returns the JSON of the `JobPage` with those of the jobs that were found which meet every condition."""
    users, budgets = Users(session, reader.name), site_cache.budgets(session)
    ids, cursor, owners, unknown, period = found
    names = SiteNames(site_cache.inventory(session), budgets)
    requests = Requests(session, names, budgets, users, reader, wanted)
    name, execute = name_for(reader), session.connection().execute
    rows, ran = [], []
    # The ids alone choose the rows, or else the planner might walk through all of an owner's history.
    for row in execute(_JOBS.add_columns(name), {"ids": ids}).all():
        job_id, owner, budget, spec, group, _, submitted_at, _, _, _, _, gate, attempts, _, _, _, its_name = row
        is_wanted = (
            (not owners or owner in owners)
            and (not wanted.name or its_name in wanted.name)
            and (period.until is None or submitted_at <= period.until)
            and gate != Gate.SERVICE
        )
        if is_wanted and (request := requests.of(spec, owner, budget, group)):
            rows.append((request, row))
            ran += [job_id] if attempts else []
    lister = _Lister(session, names, requests, users, now, ran)
    if wanted.details:
        lister.dependencies = dependencies_of(session, [row.id for _, row in rows if row.gate == Gate.DEPENDENCY])
    # Each is encoded at once, since the garbage collector would spend longer on them all than it takes to make them.
    jobs = [msgspec.Raw(msgspec.json.encode(lister.listed(request, row))) for request, row in rows]
    about = {"cluster_name": requests.site.cluster_name, "now": now // SECOND, "unknown_users": unknown}
    return msgspec.json.encode(about | {"requests": requests.shown, "jobs": jobs, "next": cursor})


class _Lister:
    """Turns the rows of one page's jobs into their entries."""

    def __init__(
        self, session: Session, names: SiteNames, requests: Requests, users: Users, now: int, ran: list[int]
    ) -> None:
        self._names, self._site, self._users, self._now = names, requests.site, users, now
        self._set_aside = set(map(int, session.exec(_SET_ASIDE)))
        self._attempts: defaultdict[int, list[Any]] = defaultdict(list)
        for attempt in session.connection().execute(_ATTEMPTS, {"ids": ran}).all() if ran else ():
            self._attempts[attempt[0]].append(attempt)
        self._place = functools.cache(self._partition_and_gpu_type)
        self.dependencies: dict[int, str] = {}

    def listed(self, request: SharedRequest, row: Any) -> ListedJob:
        job_id, owner, _, _, _, member, submitted_at, held_by, cancelled_by, state, ended_at, *rest = row
        gate, attempts, reason, start_by, promised, name = rest
        runs = [self._run(request, *attempt[1:]) for attempt in self._attempts[job_id]] if attempts else []
        last, restarts = runs[-1] if runs else None, len(runs)
        if last and state in _UNDER_WAY:
            shown, reason, restarts = "COMPLETING" if cancelled_by else _UNDER_WAY[state], "None", restarts - 1
            runs[-1] = last._replace(state="CANCELLED") if cancelled_by else last
        elif state == JobState.CANCELLED or (cancelled_by and ended_at is None):
            # As in Slurm, a waiting job shows as cancelled at once, even if the scheduler has yet to hear of it.
            shown, reason = "CANCELLED", "None" if cancelled_by or runs else "DependencyNeverSatisfied"
            if last and (last.state == shown or (ended_at and last.ended_at == ended_at // SECOND)):
                runs[-1], restarts = last._replace(state=shown), restarts - 1
            ended_at = ended_at or self._now
        elif ended_at is None:
            cause = "set_aside" if job_id in self._set_aside else gate or reason
            shown, reason = "PENDING", waiting_reason(cause, held_by, owner)
        else:
            shown, reason = final_state(state, last and last.state, last.signal if last else 0)
            if last:
                runs[-1], restarts = last._replace(state=shown), restarts - 1
        return ListedJob(
            id=job_id,
            request=request.position,
            name=name or "",
            array_index=member if request.is_array else None,
            state=shown,
            reason=reason,
            submitted_at=submitted_at // SECOND,
            ended_at=ended_at and ended_at // SECOND,
            cancelled_by=cancelled_by and self._users.shown(cancelled_by),
            start_by=start_by and start_by // SECOND,
            planned_nodes=promised and msgspec.json.decode(promised),
            dependency=self.dependencies.get(job_id),
            restarts=restarts,
            runs=runs,
        )

    def _run(self, request: SharedRequest, number: int, cluster: str, *attempt: Any) -> Run:
        stored, started_at, running_at, protected_until, ended_at, outcome, exit_code, stop, has_steps = attempt
        replicas = msgspec.json.decode(stored)
        state, exit_code, signal = how_it_went(
            outcome, exit_code, [each["ending"] for each in replicas if each["ending"]]
        )
        partition, gpu_type = self._place(request.record.partition, cluster)
        return Run(
            number=number,
            state=state,
            partition=partition,
            gpu_type=gpu_type,
            started_at=(running_at or started_at) // SECOND,
            protected_until=running_at and protected_until // SECOND,
            stopped_at=stop and msgspec.json.decode(stop)["at"] // SECOND,
            ended_at=ended_at and ended_at // SECOND,
            exit_code=exit_code,
            signal=signal,
            peak_memory=(replicas[0]["ending"] or {}).get("peak_memory"),
            has_steps=has_steps,
            parts=request.parts(replicas),
        )

    def _partition_and_gpu_type(self, asked: str | None, cluster: str) -> tuple[str, str | None]:
        """Returns the first of the partitions asked for that has this cluster, and the type of its GPUs."""
        having = {each.name for each in self._site.partitions if cluster in each.clusters}
        partition = next((each for each in (asked or "").split(",") if each in having), None)
        return partition or self._names.partition_of([cluster]), self._site.gres_type_of(cluster)
