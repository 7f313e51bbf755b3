"""Works out what a job would be after a change. No change frees it of its budget's or datasets' regions."""

from functools import partial
from typing import Any

from pydantic import TypeAdapter, ValidationError
from sqlmodel import Session

from allot_api.admission.admit import admit_again, check_is_no_replica
from allot_api.admission.limits import Limiter
from allot_api.admission.references import DEPENDENCY_FIELDS, check_exist, check_no_cycle, ids_in
from allot_api.admission.resuming import check_can_resume
from allot_api.admission.slurm.changed_jobs import with_protection, with_record_in_step
from allot_api.context import Context
from allot_api.infra.site_cache import Inventory
from allot_api.jobs.counterparts import Counterparts
from allot_api.storage.stores import is_shared
from allot_api.views.jobs import NewJob, find_own_job, views
from allot_core.api.admission import Rule, permitted, rules_for
from allot_core.api.model import BudgetTree, JobState
from allot_protocol.base import units
from allot_protocol.base.problems import ProblemError, faults
from allot_protocol.jobs.spec_forms import JobChange
from allot_protocol.jobs.stored import OptionalFields, wishes_of
from allot_protocol.models.preconditions import check_unchanged
from allot_protocol.views.jobs import Job
from allot_store.repositories import SharedLists
from allot_store.tables import JobMoveRow, JobRow, UserRow

_AFRESH = "To begin afresh elsewhere, submit it again."
CHANGEABLE_WHILE_RUNNING = {"name", "time_limit"}
_TIME_LIMIT: TypeAdapter[units.Duration] = TypeAdapter(units.AtLeastASecond)


def changed(
    services: Context, session: Session, user: UserRow, job_id: str, change: JobChange, *, is_dry: bool = False
) -> NewJob:
    """Returns the job as it would be after the change, or refuses the change. It stores nothing."""
    row, site_cache = find_own_job(session, user, job_id), services.site_cache
    inventory, budgets = site_cache.inventory(session), site_cache.budgets(session)
    (job,) = views(session, site_cache, user, [row])
    check_is_no_replica(job.service)
    changes = change.model_dump(mode="json", exclude_none=True)
    if job.state != JobState.QUEUED and (
        job.ended or is_dry or not changes or changes.keys() - CHANGEABLE_WHILE_RUNNING
    ):
        cause = f"Job {job.id} does not wait: it is {job.state}."
        but = "" if job.ended else ", except in its name and its time limit"
        raise ProblemError(409, cause, f"Only a job that waits can be changed{but}.")
    _check_expected(job, change.expected, changes)
    if job.state != JobState.QUEUED or (changes.keys() == {"name"} and changes["name"] and not is_dry):
        new = _patched(user, row, job, changes)
        return new._replace(spec=with_record_in_step(inventory, budgets, job, new.spec))
    changes = with_protection(inventory, job, changes)
    for field in changes.keys() & DEPENDENCY_FIELDS:
        if job.attempts:
            raise ProblemError(409, f"Job {job.id} has run already.", "It waits for no other any more.", field)
        changes = Counterparts(session).paired(changes, row.member)
        check_exist(session, ids := ids_in(field, changes[field]), field)
        check_no_cycle(session, row, ids, field)
    owner, budget, now = (
        session.get_one(UserRow, row.owner),
        (session.get(JobMoveRow, row.id) or row).budget_id,
        units.now(),
    )
    has_files = bool(job.attempts or job.resume_from)
    is_in_one_place = has_files and is_shared(inventory, job.clusters)
    out_of_reach = ProblemError(
        409, f"Its checkpoint folder is on storage that only {', '.join(job.clusters)} can see.", _AFRESH, "clusters"
    )
    if is_in_one_place and not is_shared(inventory, [*job.clusters, *(change.clusters or [])]):
        raise out_of_reach
    new = admit_again(inventory, budgets, owner, SharedLists(session).whole(row.spec), budget, changes, now)
    if is_in_one_place and not is_shared(inventory, [*job.clusters, *new.spec["clusters"]]):
        near = [name for name in new.spec["clusters"] if is_shared(inventory, [*job.clusters, name])]
        if not permitted(inventory.geography, _rules(inventory, budgets.tree, new, new.budget_id), near):
            raise out_of_reach
        new = admit_again(inventory, budgets, owner, new.spec | {"clusters": near}, new.budget_id, {}, now)
    # Until it has run, its own regions are its owner's to widen, and so cannot stand in for a rule that it leaves.
    rules = partial(_rules, inventory, budgets.tree, with_its_own=has_files)
    if rule := _first_lifted(rules(row, budget), rules(new, new.budget_id)):
        if job.attempts:
            cause = f"It has run, and {rule}: its checkpoint and logs stay there."
            raise ProblemError(409, cause, f"Give it regions within those. {_AFRESH}", "regions")
        cause = f"Job {job.id} is bound by a rule that this change would lift: {rule}."
        raise ProblemError(409, cause, f"Keep to a budget or a dataset within those regions. {_AFRESH}", "regions")
    if not job.attempts:
        check_can_resume(session, inventory, budgets.tree, new)
    # A change has locked the whole site.
    Limiter(session, inventory, budgets, now, needs_lock=False).move(new, job.budget)
    spec = with_record_in_step(inventory, budgets, job, new.spec)
    return new._replace(id=row.id, submitted_at=row.submitted_at, spec=spec)


def _patched(user: UserRow, row: JobRow, job: Job, changes: dict[str, Any]) -> NewJob:
    """Returns the job with another name or time limit, and otherwise on the terms that it was admitted on."""
    spec = row.spec | {name: value or None for name, value in changes.items()}
    if changes.get("time_limit"):
        if row.owner != user.name and job.min_runtime and job.state != JobState.STOPPING:
            _check_spares_protection(job, _time_limit(changes["time_limit"]))
        spec["time_limit"] = units.format_duration(_time_limit(changes["time_limit"]))
    return NewJob(row.id, row.owner, spec["name"], None, row.free, spec, row.submitted_at)


def _time_limit(written: str) -> units.Duration:
    try:
        return _TIME_LIMIT.validate_python(written)
    except ValidationError as error:
        fault = faults([each | {"loc": ("time_limit",)} for each in error.errors()])[0]
        raise ProblemError(422, fault.sentence, fault.remedy, "time_limit") from None


def _check_spares_protection(job: Job, limit: units.Duration) -> None:
    """Refuses an admin's limit that would stop someone else's attempt while it is protected."""
    attempt = job.attempts[-1]
    since, until = attempt.running_at, attempt.protected_until
    is_protected = until is None or units.now() < units.from_datetime(until)
    if is_protected and limit < (length := until - since if since and until else job.min_runtime):
        cause = f"Job {job.id} belongs to {job.owner}, and is protected for {units.format_duration(length)}."
        raise ProblemError(409, cause, "Give it at least that, or cancel it with --force.", "time_limit")


def _rules(
    inventory: Inventory, tree: BudgetTree, job: JobRow | NewJob, budget: str | None, *, with_its_own: bool = True
) -> list[Rule]:
    wishes = wishes_of(OptionalFields.model_validate(job.spec))
    return rules_for(inventory.geography, tree, budget, wishes if with_its_own else wishes._replace(regions=()))


def _first_lifted(before: list[Rule], after: list[Rule]) -> Rule | None:
    left = set.intersection(*(set(rule.regions) for rule in after)) if after else None
    return next((rule for rule in before if left is None or not left <= set(rule.regions)), None)


def _check_expected(job: Job, expected: dict[str, Any], changes: dict[str, Any]) -> None:
    if unknown := sorted(expected.keys() - vars(job).keys()):
        raise ProblemError(
            422, f"A job has no field {unknown[0]!r}.", "Send fields as the job showed them.", "expected"
        )
    check_unchanged(expected, dict.fromkeys(expected) | job.model_dump(mode="json"), changes)
