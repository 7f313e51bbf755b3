"""Turns a change to a job's `slurm` record into a change to the job's own fields, as `scontrol update` needs."""

from typing import Any

from sqlmodel import Session

from allot_api.admission.admit import validated
from allot_api.admission.slurm import lookups
from allot_api.admission.slurm.translation import Translation
from allot_api.context import Context
from allot_api.views.jobs import views
from allot_protocol.base.problems import ProblemError
from allot_protocol.base.units import format_duration
from allot_protocol.jobs.slurm import SlurmChange
from allot_protocol.jobs.specs import JobSpec, SlurmRequest
from allot_protocol.slurm import refusals
from allot_protocol.slurm.refusals import SlurmRefusalError
from allot_protocol.views.jobs import Job
from allot_store.tables import JobRow, UserRow

_OF_THE_RECORD_ALONE = {"comment", "dependency", "output", "error", "input"}
_OF_WHERE = {"partition", "constraint", "account"}
_OF_TIME = {"time_seconds", "time_min_seconds"}
_CHANGEABLE = {*_OF_THE_RECORD_ALONE, *_OF_WHERE, *_OF_TIME, "qos"}
_RESUBMIT = "Cancel it, and submit it again."


def changes_for(
    services: Context, session: Session, row: JobRow, change: SlurmChange
) -> tuple[dict[str, Any], SlurmRequest]:
    """Returns the fields of a `JobChange` with the same meaning, and the job's record as it would then be."""
    owner, asked = session.get_one(UserRow, row.owner), change.slurm.model_dump(exclude_unset=True)
    (job,) = views(session, services.site_cache, owner, [row])
    if job.slurm is None:
        raise ProblemError(409, f"Job {job.id} did not come by Slurm's commands.", "Change its own fields instead.")
    for field in sorted(asked.keys() - _CHANGEABLE):
        raise SlurmRefusalError(refusals.UNSUPPORTED, field, f"A job's {field} cannot be changed.", _RESUBMIT)
    if not job.waiting and (job.ended or change.awaited is not None or asked.keys() - {"comment", "time_seconds"}):
        cause = f"Job {job.id} is {job.state}."
        raise SlurmRefusalError(refusals.NOT_PENDING, "kind", cause, "Only a job that waits takes that change.", 409)
    record = SlurmRequest.model_validate(row.spec["slurm"] | asked)
    changes = {} if change.awaited is None else {"depends_on": lookups.with_own_ids(session, change.awaited)}
    if asked.keys() <= _OF_THE_RECORD_ALONE:
        return changes, record
    if not job.waiting:
        return {"time_limit": f"{record.time_seconds}s" if record.time_seconds else ""}, record
    inventory, budgets = services.site_cache.inventory(session), services.site_cache.budgets(session)
    kept = {name: getattr(job, name) for name in ("command", "nodelist", "exclude", "resumable")}
    kept |= {} if "qos" in asked else {"job_class": job.job_class}
    spec = validated(kept | {"budget": None if "account" in asked else job.budget}, JobSpec)
    # The account that it has may be the name of a budget that was renamed since.
    record = record.model_copy(update={"notices": []} | ({} if "account" in asked else {"account": None}))
    derived = Translation(inventory, budgets, owner, spec, record, None).fields
    _check_is_the_same_job(job, derived, has_moved=bool(asked.keys() & _OF_WHERE))
    return changes | _terms(job, derived, asked), derived["slurm"].model_copy(update=_of_its_array(row))


def _check_is_the_same_job(job: Job, derived: dict[str, Any], *, has_moved: bool) -> None:
    if derived["job_class"] != job.job_class:
        cause = f"That QOS stands for another class than that of job {job.id}, which it took its defaults from."
        raise SlurmRefusalError(refusals.UNSUPPORTED, "qos", cause, _RESUBMIT)
    size = (derived["replicas"], 0 if derived["mig"] else derived["gpus"], derived.get("exclude", job.exclude))
    if has_moved and size != (job.replicas, job.gpus, job.exclude):
        cause = f"There job {job.id} would need another number of nodes or GPUs."
        raise SlurmRefusalError(refusals.UNSUPPORTED, "partition", cause, _RESUBMIT)


def _terms(job: Job, derived: dict[str, Any], asked: dict[str, Any]) -> dict[str, Any]:
    limit = format_duration(derived["time_limit"]) if derived["time_limit"] else ""
    where = {"clusters": derived["clusters"], "budget": derived["budget"]} if asked.keys() & _OF_WHERE else {}
    # A longer time may rule out some of its partitions.
    if not where and (left := [name for name in job.clusters if name in derived["clusters"]]) not in ([], job.clusters):
        where = {"clusters": left}
    return where | {"time_limit": limit, "min_runtime": derived["min_runtime"]}


def _of_its_array(row: JobRow) -> dict[str, Any]:
    """Returns the fields of a job's record that a new translation must leave as they are."""
    return {name: value for name, value in row.spec["slurm"].items() if name.startswith(("array_", "task_layout"))}
