"""Defines the routes by which an ensemble reports its progress, and by which users read it."""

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
from allot_protocol.views.base import View
from allot_store.tables import JobProgressRow, JobRow

router = APIRouter(prefix="/jobs/{job_id}/progress", tags=["jobs"])


class ReportedProgress(View, Progress):
    """How far an ensemble's tasks had come at its last report."""

    attempt: int
    """The number of the attempt that reported."""
    reported_at: datetime
    """When it reported."""


@router.put("", status_code=204)
def report_progress(
    services: Services,
    caller: Caller,
    job_id: str,
    progress: Progress,
    attempt: Annotated[int, Query(ge=1, lt=10**9, description="The number of the attempt that reports.")] = 1,
) -> None:
    """Report an ensemble's progress, which an ensemble does by itself.

    A late report from an earlier attempt is ignored.
    """
    with services.database.writing() as session:
        job = job_to_report_on(session, caller, job_id)
        known = session.get(JobProgressRow, job.id)
        if known is None or known.attempt <= attempt:
            figures = dataclasses.asdict(progress)
            session.merge(JobProgressRow(job_id=job.id, attempt=attempt, reported_at=units.now(), figures=figures))


@router.get("")
def read_progress(services: Services, _: Person, job_id: str) -> ReportedProgress:
    """Read an ensemble's progress, from the latest attempt that has reported any."""
    with services.database.reading() as session:
        if progress := progress_of(session, find_job(session, job_id).id):
            return progress
    raise ProblemError(404, f"Job {job_id} has reported no progress.", "An ensemble does once its tasks have begun.")


def job_to_report_on(session: Session, caller: Caller, job_id: str) -> JobRow:
    job = find_own_job(session, caller.user, job_id)
    if caller.token.scope == PROGRESS and caller.token.job_id != job.id:
        raise ProblemError(403, "This token is another job's.", "Report only for that one.")
    return job


def progress_of(session: Session, job_id: int) -> ReportedProgress | None:
    if (row := session.get(JobProgressRow, job_id)) is None:
        return None
    return ReportedProgress(**row.figures, attempt=row.attempt, reported_at=units.to_datetime(row.reported_at))
