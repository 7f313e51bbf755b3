"""Keeps a Slurm job's record and its own fields in step when those fields are changed, as by `allot change`."""

from typing import Any

from allot_api.admission.slurm import times
from allot_api.admission.slurm.names import SiteNames
from allot_api.infra.site_cache import Inventory
from allot_protocol.base.problems import ProblemError
from allot_protocol.base.units import format_duration, parse_duration
from allot_protocol.slurm.refusals import SlurmRefusalError
from allot_protocol.views.jobs import Job
from allot_protocol.views.slurm import SlurmJob
from allot_store.budget_edits import Budgets


def with_protection(inventory: Inventory, job: Job, changes: dict[str, Any]) -> dict[str, Any]:
    """Returns the changes to a waiting job, with the protection that follows from a new time limit."""
    if not (job.slurm and job.min_runtime and "time_limit" in changes) or "min_runtime" in changes:
        return changes
    try:
        limit = parse_duration(changes["time_limit"]) if changes["time_limit"] else None
    except ValueError:
        return changes  # Admission refuses it, and names the field.
    is_far = inventory.is_far_from_gpus(changes.get("clusters", job.clusters), has_gpus=bool(job.gpus or job.mig))
    protection = times.protection_of(inventory, job.slurm, limit, None, is_far=is_far)
    return changes | {"min_runtime": format_duration(protection)}


def with_record_in_step(inventory: Inventory, budgets: Budgets, job: Job, spec: dict[str, Any]) -> dict[str, Any]:
    """Returns a job's changed spec with the partition, the account and the time that now apply to it.

    Every change of a job's time limit or clusters comes this way, and is refused if its partitions do not allow it.
    """
    if job.slurm is None:
        return spec
    names, record = SiteNames(inventory, budgets), SlurmJob.model_validate(spec["slurm"])
    if spec["clusters"] != job.clusters:
        record.partition = names.partition_of(spec["clusters"], record)
    if spec["budget"] != job.budget and spec["budget"] in budgets.leaves and job.waiting:
        record.account = names.account_of(spec["budget"])
    limit = parse_duration(spec["time_limit"]) if spec.get("time_limit") else None
    if limit != job.time_limit:
        # What it was told of its protection was about the old limit.
        record.time_seconds, record.notices = int(limit.total_seconds()) if limit else 0, []
    if limit != job.time_limit or spec["clusters"] != job.clusters:
        _check_time(inventory, names, record, spec["clusters"], int(limit.total_seconds()) if limit else 0)
    return spec | {"slurm": record.model_dump(mode="json", exclude_defaults=True)}


def _check_time(inventory: Inventory, names: SiteNames, record: SlurmJob, clusters: list[str], seconds: int) -> None:
    """Refuses a time limit unless, in each of the job's clusters, one of its partitions allows it."""
    known = [name for name in (record.partition or "").split(",") if name in {*names.partitions, *inventory.nodes}]
    asked = SlurmJob.model_validate({"time_seconds": seconds})
    for cluster in (name for name in clusters if name in inventory.nodes):
        own = [name for name in known if cluster in names.clusters_of(names.partition(name))]
        partitions = {name: names.partition(name) for name in own or [names.partition_of([cluster])]}
        try:
            times.allowing_its_time(asked, partitions)
        except SlurmRefusalError as refusal:
            raise ProblemError(refusal.status, refusal.cause, refusal.remedy, "time_limit") from None
