"""Starts and stops services. A service is a booking without an end, and a group of jobs that run on it."""

from collections.abc import Mapping
from typing import Any

from sqlmodel import Session

from allot_api.admission import bookings
from allot_api.admission.admit import admit
from allot_api.context import Context
from allot_api.infra.site_cache import Inventory
from allot_api.jobs import groups
from allot_api.views.jobs import NewJob
from allot_core.api.admission import BookingRequest, feasibility, permitted, rules_for
from allot_core.api.model import BudgetTree
from allot_core.api.units import duration
from allot_protocol.base.problems import ProblemError
from allot_protocol.base.units import millis
from allot_protocol.jobs.bookings import NewService
from allot_protocol.jobs.stored import wishes_of
from allot_store import journal
from allot_store.repositories import StoredSpec
from allot_store.tables import BookingRow, GroupRow, UserRow

_LEFT_OUT = {
    "runs until it is stopped": ("timeout", "time_limit", "deadline", "estimate", "session"),
    "starts at once": ("after", "after_failure", "after_end", "depends_on", "held", "not_before", "flexible"),
    "has replicas of one node each": ("min_replicas", "require_same", "prefer_same", "one_per_node"),
    "takes only the GPUs that it books": ("exclusive",),
    "runs on whole GPUs": ("mig",),
}


def start(services: Context, session: Session, user: UserRow, new: NewService, now: int) -> BookingRow:
    """Admits a service, and stores its booking and its jobs. The site must be locked."""
    inventory, budgets = services.site_cache.inventory(session), services.site_cache.budgets(session)
    _check_can_serve(new.job.model_dump(mode="json"), "Leave it out.")
    job = admit(inventory, budgets, user, new.job, now, "inference")
    _check_can_serve(job.spec, f"It came from class {job.job_class}: name another class.")
    if job.free or job.budget_id is None:
        raise ProblemError(422, "A service is never free.", "Give a min_runtime above 0.", "min_runtime")
    bookings.check_manages(budgets, user, job.budget_id)
    if "warm_up" in new.model_fields_set and millis(new.warm_up) > inventory.policy.max_min_runtime:
        cause = f"A drain waits for {duration(inventory.policy.max_min_runtime)} at most, and warm_up is longer."
        raise ProblemError(422, cause, "Shorten it.", "warm_up")
    budget, job = job.budget_id, services.references.settle(session, inventory, budgets, user, new.job, job)

    gpus = job.spec["gpus"] * new.replicas
    clusters = _clusters_that_fit(inventory, budgets.tree, job, new.replicas)
    choices = [BookingRequest("this service", budget, cluster, gpus, now, None) for cluster in clusters]
    cluster = bookings.first_with_room(session, inventory.settings, budgets, choices, now).cluster
    spec = {name: value for name, value in job.spec.items() if name != "clusters_derived"}
    job = job._replace(spec=spec | {"clusters": [cluster], "service": True})

    terms: dict[str, Any] = {"cluster": cluster, "gpus": gpus, "replicas": new.replicas, "warm_up": millis(new.warm_up)}
    # The booking is announced first, so that the scheduler never sees a replica without it.
    row = BookingRow(author=user.name, budget_id=budget, since=now, until=None, reason="", **terms)
    bookings.announce(session, row)
    row.group_id = groups.store_copies(session, inventory, budgets, job, 2 * new.replicas, now).id
    journal.audit(
        session, user.name, "service.start", f"services/{row.id}", budget=spec["budget"], name=job.name, **terms
    )
    return row


def stop(session: Session, user: UserRow, row: BookingRow, *, force: bool) -> None:
    """Cancels a service's booking and jobs. Those are protected, so it takes their owner, or an admin's force."""
    if row.author != user.name and not (user.admin and force):
        remedy = "Stop it with --force." if user.admin else "Ask them, or an admin."
        raise ProblemError(409 if user.admin else 403, f"Service {row.id} belongs to {row.author}.", remedy, "force")
    if row.cancelled_by is None:
        groups.cancel_members(session, user, session.get_one(GroupRow, row.group_id))
        row.cancelled_by = user.name
        bookings.announce(session, row)
        journal.audit(session, user.name, "service.stop", f"services/{row.id}", force=force)


def _check_can_serve(spec: Mapping[str, Any], remedy: str) -> None:
    for nature, fields in _LEFT_OUT.items():
        for field in filter(spec.get, fields):
            raise ProblemError(422, f"A service {nature}, so it has no {field}.", remedy, field)
    if spec["replicas"] > 1:
        cause = "A service's job is one replica, and no gang."
        raise ProblemError(422, cause, f"{remedy} The service has `replicas` of its own.", "replicas")
    if not spec["resumable"]:
        raise ProblemError(422, "A service's replicas are started again, so they are resumable.", remedy, "resumable")
    if not spec["gpus"]:
        raise ProblemError(422, "A service books GPUs, and this one has none.", "Give gpus of 1 or more.", "gpus")


def _clusters_that_fit(inventory: Inventory, tree: BudgetTree, job: NewJob, replicas: int) -> list[str]:
    spec, geography = StoredSpec.model_validate(job.spec), inventory.geography
    allowed = permitted(geography, rules_for(geography, tree, job.budget_id, wishes_of(spec)), spec.clusters)
    shape = spec.shape._replace(replicas=replicas)
    inventory = inventory.narrowed_to(shape)
    try:
        feasibility.check_hardware(shape, {name: inventory.nodes[name] for name in allowed})
    except feasibility.InadmissibleError as refusal:
        raise ProblemError(422, refusal.cause, refusal.remedy, refusal.field) from None
    return [name for name in allowed if shape.fits(inventory.nodes[name].items())]
