"""Defines the routes by which a Slurm job reports its steps, and by which `sacct` and `squeue` list them."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query
from pydantic import AwareDatetime, Field
from sqlmodel import col, select

from allot_api.context import Caller, Person, Services
from allot_api.routes.jobs.progress import job_to_report_on
from allot_protocol.base import units
from allot_protocol.base.fields import Input
from allot_protocol.base.paging import Page, Paging
from allot_protocol.base.problems import ProblemError
from allot_protocol.slurm.fields import MOST_NODES, MOST_STEPS, MOST_STEPS_IN_A_REPORT
from allot_protocol.views.steps import Step
from allot_store.tables import AttemptRow, JobRow, JobStepRow

router = APIRouter(tags=["jobs"])

_Count = Annotated[int, Field(ge=0, lt=2**40)]
_Name = Annotated[str, Field(max_length=253, pattern=r"^[^\x00-\x1f\x7f-\x9f]+$")]
_Date = Annotated[AwareDatetime, Field(gt=units.to_datetime(0), lt=units.to_datetime(2**43))]


class ReportedStep(Input):
    """The latest state of one step, whose fields are those of a listed step."""

    number: Annotated[int, Field(ge=0, lt=MOST_STEPS)]
    """Its number in the attempt, from 0."""
    name: _Name
    """Its name."""
    nodes: Annotated[list[_Name], Field(max_length=MOST_NODES)]
    """The nodes that it runs on."""
    tasks: _Count
    """The number of its tasks."""
    cpus: _Count
    """The CPUs that it has on all its nodes."""
    gpus: _Count
    """The GPUs that it has on all its nodes."""
    time_limit_seconds: _Count | None
    """Its own time limit."""
    started_at: _Date
    """When it started."""
    ended_at: _Date | None
    """When it ended."""
    state: Literal["running", "completed", "failed", "cancelled", "timeout"]
    """Whether it runs, or how it ended."""
    exit_code: Annotated[int, Field(ge=0, le=255)]
    """The highest exit code of its tasks."""
    signal: Annotated[int, Field(ge=0, le=127)]

    """The signal that killed the task which ended worst, or 0."""


class StepReport(Input):
    """The steps of a job that have started or ended since its last report."""

    steps: Annotated[list[ReportedStep], Field(max_length=MOST_STEPS_IN_A_REPORT)]

    """The latest state of each."""


class StepFilters(Paging):
    """Chooses the steps to list."""

    job: list[Annotated[str, Field(pattern=r"^[0-9]{1,18}$")]] = Field([], max_length=1000)
    """Only the steps of the jobs with these ids."""
    running: bool = False
    """Only the steps that have not ended."""


@router.put("/jobs/{job_id}/steps", status_code=204)
def report_steps(
    services: Services,
    caller: Caller,
    job_id: str,
    report: StepReport,
    attempt: Annotated[int, Query(ge=1, lt=10**9, description="The number of the attempt that reports.")] = 1,
) -> None:
    """Report the steps that `srun` has started in a job, which the job does by itself."""
    with services.database.writing() as session:
        job = job_to_report_on(session, caller, job_id)
        if report.steps and session.get(AttemptRow, (job.id, attempt)) is None:
            raise ProblemError(409, f"Job {job.id} has had no attempt {attempt}.", "Report only for one that has run.")
        for step in report.steps:
            figures = step.model_dump(exclude={"number", "started_at", "ended_at"})
            times = {"started_at": units.from_datetime(step.started_at)}
            times |= {"ended_at": units.from_datetime(step.ended_at)} if step.ended_at else {}
            session.merge(JobStepRow(job_id=job.id, attempt=attempt, number=step.number, figures=figures, **times))


@router.get("/steps")
def list_steps(services: Services, user: Person, wanted: Annotated[StepFilters, Query()]) -> Page[Step]:
    """List the steps of Slurm jobs, by job, attempt and number."""
    of_its_attempt = (col(AttemptRow.job_id) == JobStepRow.job_id) & (col(AttemptRow.number) == JobStepRow.attempt)
    query = select(JobStepRow, AttemptRow.ended_at, JobRow.owner).join(AttemptRow, of_its_attempt)
    query = query.join(JobRow, col(JobRow.id) == JobStepRow.job_id)
    if wanted.job:
        query = query.where(col(JobStepRow.job_id).in_([int(each) for each in wanted.job]))
    if wanted.running:
        query = query.where(col(JobStepRow.ended_at).is_(None), col(AttemptRow.ended_at).is_(None))
    query = query.order_by(col(JobStepRow.job_id), col(JobStepRow.attempt), col(JobStepRow.number))
    with services.database.reading() as session:
        rows = session.exec(query.offset(skipped := int(wanted.cursor or 0)).limit(wanted.limit + 1)).all()
        steps = [_view(row, ended_at, user.admin or owner == user.name) for row, ended_at, owner in rows]
    return Page(items=steps[: wanted.limit], next=str(skipped + wanted.limit) if steps[wanted.limit :] else None)


def _view(row: JobStepRow, attempt_ended_at: int | None, is_own: bool) -> Step:
    """Returns a step, which has ended with its attempt at the latest, even if nothing was left to report that."""
    figures: dict[str, Any] = dict(row.figures) if is_own else row.figures | {"name": "step"}
    if row.ended_at is None and attempt_ended_at is not None:
        figures |= {"state": "cancelled", "exit_code": 0, "signal": 9}
    return Step(
        job_id=str(row.job_id),
        attempt=row.attempt,
        number=row.number,
        started_at=units.to_datetime(row.started_at),
        ended_at=units.maybe_datetime(row.ended_at or (attempt_ended_at and max(attempt_ended_at, row.started_at))),
        **figures,
    )
