"""Checks that a new job can start from another's checkpoint and outputs."""

from sqlmodel import Session

from allot_api.admission.retention import ended_before
from allot_api.infra.site_cache import Inventory
from allot_api.storage.stores import is_shared
from allot_api.views.jobs import NewJob
from allot_core.api.admission import permitted, rules_for
from allot_core.api.model import BudgetTree
from allot_protocol.base.problems import ProblemError
from allot_protocol.jobs.stored import OptionalFields, wishes_of
from allot_store.repositories import is_sure_to_wait_for
from allot_store.tables import JobMoveRow, JobRow, JobStatusRow


def check_can_resume(session: Session, inventory: Inventory, tree: BudgetTree, job: NewJob) -> None:
    if (written := job.spec.get("resume_from")) is None:
        return
    if (old := session.get(JobRow, int(written))) is None or old.owner != job.owner:
        raise _refusal(f"You have no job {written} to resume from.", "`allot jobs` lists yours.")
    status = session.get(JobStatusRow, old.id)
    is_awaited = is_sure_to_wait_for(job.spec, written)
    if not (is_awaited or (status and status.ended_at)):
        cause = f"Job {old.id} has not ended, so it may still write its checkpoint."
        raise _refusal(cause, f"Cancel it, or add --after-end {old.id}.")
    if ended_before(session, [old.id], inventory.settings.retention.checkpoints, job.submitted_at):
        raise _refusal(f"The time to keep the checkpoint of job {old.id} is over.", "Start afresh.")
    _check_is_within_reach(session, inventory, tree, old, job)


def _check_is_within_reach(session: Session, inventory: Inventory, tree: BudgetTree, old: JobRow, job: NewJob) -> None:
    geography, homes = inventory.geography, old.spec["clusters"]
    own_rules = rules_for(geography, tree, job.budget_id, wishes_of(OptionalFields.model_validate(job.spec)))
    clusters = permitted(geography, own_rules, job.spec["clusters"])
    if is_shared(inventory, homes) and not is_shared(inventory, [*homes, *job.spec["clusters"]]):
        cause = f"The checkpoint of job {old.id} is on storage that only {', '.join(homes)} can see."
        raise _refusal(cause, f"Run it there, with --cluster {homes[0]}.")
    budget = (session.get(JobMoveRow, old.id) or old).budget_id
    for rule in rules_for(geography, tree, budget, wishes_of(OptionalFields.model_validate(old.spec))):
        if permitted(geography, [rule], clusters) != clusters:
            cause = f"The checkpoint of job {old.id} stays where it may be, and for that job {rule}."
            raise _refusal(cause, f"Keep to those regions, with --region {rule.regions[0]}.")


def _refusal(cause: str, remedy: str) -> ProblemError:
    return ProblemError(422, cause, remedy, "resume_from")
