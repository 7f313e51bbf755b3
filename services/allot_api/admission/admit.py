"""Admits a job: it fills in the defaults of the site and of the job's class, and refuses a job that could never run."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from allot_api.admission.classes import class_of, defaults_for
from allot_api.admission.cluster_selection import check_names, check_node_names, select_clusters
from allot_api.admission.slurm.translation import Translation, in_slurms_words
from allot_api.infra.site_cache import Inventory
from allot_api.views.jobs import NewJob, User
from allot_core.api.admission import feasibility, permitted, rules_for
from allot_core.api.model import NO_WISHES, Wishes
from allot_protocol.base import units
from allot_protocol.base.problems import ProblemError, faults
from allot_protocol.base.times import dated
from allot_protocol.job_fields.declarations import JOB_FIELDS
from allot_protocol.job_fields.kinds import Kind, Stored
from allot_protocol.jobs.specs import JobSpec
from allot_protocol.jobs.stored import wishes_of
from allot_store.budget_edits import Budgets
from allot_store.repositories import filtered_shape

_Model = TypeVar("_Model", bound=BaseModel)
_EXTRAS = [
    (name, field.default, field.kind in (Kind.TEXT, Kind.TIME))
    for name, field in JOB_FIELDS.items()
    if field.stored is Stored.WHEN_SET
]
"""Each field that is stored only where it is set, with its default and whether an empty value means the same."""
_OF_WHERE = {"budget", "gpu_types", "regions", "datasets"}


def admit(
    inventory: Inventory, budgets: Budgets, user: User, spec: JobSpec, now: int, kind: str | None = None
) -> NewJob:
    """Returns a new job's row, or refuses it.

    `kind` is its class if it names none and the site has configured that one.
    """
    if spec.slurm is None:
        check_node_names(inventory, spec)
        return _admit_in_its_class(inventory, budgets, user, spec, now, kind)
    with in_slurms_words():
        check_node_names(inventory, spec)
        derived = Translation(inventory, budgets, user, spec, spec.slurm, kind).fields
        return _admit_in_its_class(inventory, budgets, user, validated(spec.given | derived, JobSpec), now, kind)


def _admit_in_its_class(
    inventory: Inventory, budgets: Budgets, user: User, spec: JobSpec, now: int, kind: str | None
) -> NewJob:
    if (name := class_of(inventory.settings, spec, "development" if spec.session else kind)) is None:
        return _settle(inventory, budgets, user, spec, now)
    defaults = defaults_for(inventory.settings, spec, name)
    try:
        return _settle(inventory, budgets, user, validated(dict(spec) | defaults | {"job_class": name}, JobSpec), now)
    except ProblemError as refusal:
        if (problem := refusal.problem).field not in defaults:
            raise
        remedy = f"{problem.remedy} Its {problem.field} came from class {name}."
        raise ProblemError(problem.status, refusal.cause, remedy, problem.field) from None


def admit_again(
    inventory: Inventory,
    budgets: Budgets,
    owner: User,
    stored: Mapping[str, Any],
    budget: str | None,
    changes: dict[str, Any] | None,
    now: int,
) -> NewJob:
    """Admits a stored job again by today's rules, with these changes, or with None as a new job.

    Its budget may have been renamed since.
    """
    check_is_no_replica(stored.get("service", False))
    # A budget with regions is never traded for another unasked.
    is_kept = budget in budgets.leaves.values() or budget in budgets.tree.resident
    written = {**stored} | {"budget": budgets.tree.path(budget) if budget and is_kept else None}
    is_derived = written.pop("clusters_derived", False) and "clusters" not in (changes or ())
    if is_derived and (changes is None or changes.keys() & _OF_WHERE):
        written["clusters"] = []
    if changes is None:
        written = without_past_times(written, now)
    written |= {name: None if value == "" else value for name, value in (changes or {}).items()}
    job = _settle(
        inventory, budgets, owner, validated(written, JobSpec), now, may_be_late="deadline" not in (changes or ())
    )
    return job._replace(spec=job.spec | {"clusters_derived": True}) if is_derived else job


def check_is_no_replica(is_of_a_service: bool) -> None:
    if is_of_a_service:
        cause = "It is a replica of a service, so it cannot be changed or run again by itself."
        raise ProblemError(409, cause, "Stop the service, and start another.")


def without_past_times(stored: dict[str, Any], now: int) -> dict[str, Any]:
    """Returns a spec without the times that have passed, for running it again.

    Past its deadline, it is not flexible either.
    """
    times = (name for name in ("not_before", "deadline") if stored.get(name))
    past = {name for name in times if units.from_datetime(datetime.fromisoformat(stored[name])) <= now}
    past |= {"flexible"} if "deadline" in past else set()
    return {name: value for name, value in stored.items() if name not in past}


def validated(written: dict[str, Any], model: type[_Model]) -> _Model:
    """Returns fields that admission has put together as a model, or refuses them as it would a request."""
    try:
        return model.model_validate(written)
    except ValidationError as error:
        fault = faults(error.errors())[0]
        raise ProblemError(422, fault.sentence, fault.remedy, fault.field) from None


def _settle(
    inventory: Inventory, budgets: Budgets, user: User, spec: JobSpec, now: int, *, may_be_late: bool = False
) -> NewJob:
    if user.account is None and inventory.settings.shared_account is None:
        remedy = f"An admin maps one with `allot users set {user.name} --account ACCOUNT`."
        raise ProblemError(403, f"{user.name} has no Unix account for jobs to run as.", remedy)
    given = vars(spec)
    unused = {
        name for name, default, may_be_empty in _EXTRAS if given[name] == default or (may_be_empty and not given[name])
    }
    if not (is_plain := len(unused) == len(_EXTRAS) and spec.deadline is None):
        check_names(inventory, spec)
        times = {"not_before": dated(spec.not_before, now), "deadline": dated(spec.deadline, now)}
        spec = spec.model_copy(update=times | {"gpus": 0 if spec.mig else spec.gpus})
    wishes = NO_WISHES if is_plain else wishes_of(spec)
    try:
        if not may_be_late:
            feasibility.check_deadline(wishes.deadline, now)
        budget, clusters, contract = _terms(inventory, budgets, user, spec, wishes)
    except feasibility.InadmissibleError as refusal:
        raise ProblemError(422, refusal.cause, refusal.remedy, refusal.field) from None

    settled = {
        "budget": budget and budgets.tree.path(budget),
        "clusters": clusters,
        "min_runtime": timedelta(milliseconds=contract.min_runtime),
        "grace": timedelta(milliseconds=contract.grace),
    }
    if not is_plain:
        settled["mounts"] = _check_allowlists(inventory, spec)
        unused -= {"mounts"} if settled["mounts"] else set()
    stored = spec.model_copy(update=settled).model_dump(mode="json", exclude={*unused, "held"})
    if spec.slurm:
        stored["slurm"] = spec.slurm.model_dump(mode="json", exclude_defaults=True)
    if not spec.clusters:
        stored["clusters_derived"] = True
    attempts = 1 if spec.session else None
    job = NewJob(0, user.name, spec.name, budget, not contract.min_runtime, stored, now, attempts, spec.job_class)
    return job._replace(held_by=user.name) if spec.held else job


def _terms(
    inventory: Inventory, budgets: Budgets, user: User, spec: JobSpec, wishes: Wishes
) -> tuple[str | None, list[str], feasibility.RuntimeTerms]:
    """Returns the job's budget, its clusters, and its minimum runtime and grace."""
    geography, policy, shape = inventory.geography, inventory.policy, filtered_shape(spec)
    lengths = (spec.min_runtime, spec.grace, spec.time_limit)
    min_runtime, grace, time_limit = (None if each is None else units.millis(each) for each in lengths)
    is_free = not (min(policy.default_min_runtime, policy.max_min_runtime) if min_runtime is None else min_runtime)
    budget = (
        _budget_of_free_job(budgets, user)
        if is_free and spec.budget is None
        else _paying_leaf(budgets, user, spec.budget)
    )
    rules = rules_for(geography, budgets.tree, budget, wishes)
    clusters = select_clusters(inventory, spec, rules, wishes)
    is_far = inventory.is_far_from_gpus(clusters, has_gpus=bool(spec.gpus or spec.mig))
    contract = feasibility.resolve_runtime_terms(
        policy, min_runtime, grace, is_far_from_gpus=is_far, is_session=spec.session, time_limit=time_limit
    )
    allowed, usable = permitted(geography, rules, clusters), inventory.narrowed_to(shape)
    if contract.min_runtime:
        budget = budget if budget and not is_free else _paying_leaf(budgets, user, spec.budget)
        kinds = (kind for name in allowed for kind in usable.nodes[name])
        feasibility.check_caps(budgets.tree, budget, shape, inventory.mig_parts.get(spec.mig or "", 0), kinds)
    feasibility.check_hardware(shape, {name: usable.nodes[name] for name in allowed})
    if label := spec.require_same:
        feasibility.check_topology(shape, label, {name: usable.domains[name].get(label, []) for name in allowed})
    if wishes.deadline or wishes.flexible:
        feasibility.check_hours(wishes, {name: geography.info_of(name) for name in allowed})
    return budget, clusters, contract


def _budget_of_free_job(budgets: Budgets, user: User) -> str | None:
    """Returns the budget whose regions bind a free job that names none.

    There is one if all of its owner's budgets have regions.
    """
    tree, own = budgets.tree, budgets.leaves_of(user.name)
    if not own or not all(budgets.leaves[path] in tree.resident for path in own):
        return None

    def regions(path: str) -> frozenset[str]:
        rules = (tree.budgets[key].regions for key in tree.lineage[budgets.leaves[path]])
        return frozenset.intersection(*map(frozenset, filter(None, rules)))

    if len(set(map(regions, own))) > 1:
        cause = "Your budgets keep their work in different regions, and a free job keeps to those of one."
        raise ProblemError(422, cause, f"Name one of {_listed(own)}. It is not charged.", "budget")
    return budgets.leaves[own[0]]


def _check_allowlists(inventory: Inventory, spec: JobSpec) -> list[str]:
    """Refuses images, mounts and notifications that the site does not allow, and returns the job's mounts in full."""
    for destination in spec.notify:
        inventory.settings.notifications.check(destination)
    return inventory.settings.containers.settle(spec.image, spec.mounts, spec.workdir) if spec.image else []


def _paying_leaf(budgets: Budgets, user: User, path: str | None) -> str:
    leaves = budgets.leaves
    if path in leaves and (user.admin or budgets.may_charge(user.name, leaves[path])):
        return leaves[path]
    own = budgets.leaves_of(user.name) or (list(leaves) if user.admin else [])
    if path is None and len(own) == 1:
        return leaves[own[0]]
    choices = f"Name one of {_listed(own)}" if own else "Ask a manager to add you to a budget"
    remedy = f"{choices}, or submit a free job with min_runtime 0."
    if path is None:
        raise ProblemError(422, f"You may charge {len(own) or 'no'} budgets, and named none.", remedy, "budget")
    budget = budgets.find(path, "budget")
    if not budgets.tree.is_leaf(budget):
        below = [known for known, key in leaves.items() if budget in budgets.tree.lineage[key]]
        cause = f"{path} has children, and only a leaf is charged."
        raise ProblemError(422, cause, f"Name one of {_listed(below)}.", "budget")
    if not (user.admin or budgets.may_charge(user.name, budget)):
        raise ProblemError(403, f"You are not a member of {path}.", remedy, "budget")
    return budget


def _listed(paths: list[str]) -> str:
    return ", ".join(paths[:8]) + (f" and {len(paths) - 8} more" if len(paths) > 8 else "")
