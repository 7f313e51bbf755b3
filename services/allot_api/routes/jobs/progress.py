"""How far a job's ensemble has come."""

import dataclasses
from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, Query
from sqlmodel import Session

from allot_api.context import Caller, Person, Services
from allot_api.infra.scopes import PROGRESS
from allot_api.views.jobs import find_job, find_own_job
from allot_protocol.base import units
from allot_protocol.base.problems import ProblemError
from allot_protocol.runtime.ensembles import Progress
from allot_store.tables import JobProgressRow

router = APIRouter(prefix="/jobs/{job_id}/progress", tags=["jobs"])


@dataclasses.dataclass
class ReportedProgress(Progress):
    attempt: int
    reported_at: datetime


@router.put("", status_code=204)
def report_progress(
    services: Services,
    caller: Caller,
    job_id: str,
    progress: Progress,
    attempt: Annotated[int, Query(ge=1, lt=10**9)] = 1,
) -> None:
    """An ensemble does this by itself. What an earlier attempt says late is passed over."""
    with services.database.writing() as session:
        job = find_own_job(session, caller.user, job_id)
        if caller.token.scope == PROGRESS and caller.token.job_id != job.id:
            raise ProblemError(403, "This token is another job's.", "Report only for that one.")
        known = session.get(JobProgressRow, job.id)
        if known is None or known.attempt <= attempt:
            figures = dataclasses.asdict(progress)
            session.merge(JobProgressRow(job_id=job.id, attempt=attempt, reported_at=units.now(), figures=figures))


@router.get("")
def read_progress(services: Services, _: Person, job_id: str) -> ReportedProgress:
    """Of the latest attempt that has reported any."""
    with services.database.reading() as session:
        if progress := progress_of(session, find_job(session, job_id).id):
            return progress
    raise ProblemError(404, f"Job {job_id} has reported no progress.", "An ensemble does once its tasks have begun.")


def progress_of(session: Session, job_id: int) -> ReportedProgress | None:
    if (row := session.get(JobProgressRow, job_id)) is None:
        return None
    return ReportedProgress(**row.figures, attempt=row.attempt, reported_at=units.to_datetime(row.reported_at))
