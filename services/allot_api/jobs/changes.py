"""Works out what a waiting job would be after a change. No change frees it of its budget's or datasets' regions."""

from functools import partial
from typing import Any

from sqlmodel import Session

from allot_api.admission.admit import admit_again, check_is_no_replica
from allot_api.admission.limits import Limiter
from allot_api.admission.references import DEPENDENCY_FIELDS, check_exist, check_no_cycle
from allot_api.admission.resuming import check_can_resume
from allot_api.context import Context
from allot_api.infra.site_cache import Inventory
from allot_api.storage.stores import is_shared
from allot_api.views.jobs import NewJob, find_own_job, views
from allot_core.api.admission import Rule, permitted, rules_for
from allot_core.api.model import BudgetTree, JobState
from allot_protocol.base import units
from allot_protocol.base.problems import ProblemError
from allot_protocol.jobs.spec_forms import JobChange
from allot_protocol.jobs.stored import OptionalFields, wishes_of
from allot_protocol.models.preconditions import check_unchanged
from allot_protocol.views.jobs import Job
from allot_store.repositories import SharedLists
from allot_store.tables import JobMoveRow, JobRow, UserRow

_AFRESH = "To begin afresh elsewhere, submit it again."


def changed(services: Context, session: Session, user: UserRow, job_id: str, change: JobChange) -> NewJob:
    """Returns the job as it would be after the change, or refuses the change. It stores nothing."""
    row, site_cache = find_own_job(session, user, job_id), services.site_cache
    inventory, budgets = site_cache.inventory(session), site_cache.budgets(session)
    (job,) = views(session, site_cache, user, [row])
    check_is_no_replica(job.service)
    if job.state != JobState.QUEUED:
        cause = f"Job {job.id} does not wait: it is {job.state}."
        raise ProblemError(409, cause, "Only a job that waits can be changed.")
    changes = change.model_dump(mode="json", exclude_none=True)
    _check_expected(job, change.expected, changes)
    for field in changes.keys() & DEPENDENCY_FIELDS:
        if job.attempts:
            raise ProblemError(409, f"Job {job.id} has run already.", "It waits for no other any more.", field)
        check_exist(session, changes[field], field)
        check_no_cycle(session, row, changes[field], field)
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
    return new._replace(id=row.id, submitted_at=row.submitted_at)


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
