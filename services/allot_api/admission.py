"""Settles a job's spec against the site, or refuses a job that could never run."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from allot_api.catalogue import Premises
from allot_api.job_views import NewJob, User
from allot_core import admission
from allot_protocol import units
from allot_protocol.problems import ProblemError
from allot_protocol.specs import Extras, JobSpec
from allot_store.budget_tree import Budgets
from allot_store.settings import known_cluster

_EXTRAS = [name for name in Extras.model_fields if name in JobSpec.model_fields]
_FOR_THE_AGENT = ("snapshot", "environment", "image", "secrets", "signed_in", "session", "stop_signal")


def admit(premises: Premises, budgets: Budgets, user: User, spec: JobSpec, now: int) -> NewJob:
    settings = premises.settings
    if user.account is None and settings.shared_account is None:
        remedy = f"An admin maps one with `allot users set {user.name} --account ACCOUNT`."
        raise ProblemError(403, f"{user.name} has no Unix account for jobs to run as.", remedy)
    clusters = [known_cluster(settings, name, "clusters") for name in dict.fromkeys(spec.clusters)]
    without_gpus = [] if spec.gpus else premises.clusters_without_gpus
    clusters = clusters or (without_gpus[:1] if spec.session else []) or settings.cluster_names[:1]
    is_far = set(clusters) <= set(without_gpus)
    try:
        min_runtime, grace = (None if each is None else units.millis(each) for each in (spec.min_runtime, spec.grace))
        contract = admission.settle_contract(
            premises.policy, min_runtime, grace, is_far_from_gpus=is_far, is_session=spec.session
        )
        free = not contract.min_runtime
        budget = None if free and spec.budget is None else _paying_leaf(budgets, user, spec.budget)
        if budget and not free:
            admission.check_caps(budgets.tree, budget, spec.shape)
        admission.check_hardware(spec.shape, {name: premises.nodes[name] for name in clusters})
    except admission.InadmissibleError as refusal:
        raise ProblemError(422, refusal.cause, refusal.remedy, refusal.field) from None

    settled = {
        "budget": budget and budgets.tree.path(budget),
        "clusters": clusters,
        "min_runtime": timedelta(milliseconds=contract.min_runtime),
        "grace": timedelta(milliseconds=contract.grace),
    }
    unused = {name for name in _EXTRAS if not getattr(spec, name)}
    if len(unused) < len(_EXTRAS):
        settled["mounts"] = _check_allowances(premises, spec, clusters)
        unused -= {"mounts"} if settled["mounts"] else set()
    stored = spec.model_copy(update=settled).model_dump(mode="json", exclude=unused)
    return NewJob(0, user.name, spec.name, budget, free, stored, now, wanted_attempts=1 if spec.session else None)


def admit_again(
    premises: Premises,
    budgets: Budgets,
    owner: User,
    stored: Mapping[str, Any],
    budget: str | None,
    changes: dict[str, Any],
    submitted_at: int,
) -> NewJob:
    """A job that was admitted before, by today's rules. Its budget may have been renamed since."""
    is_leaf = budget in budgets.leaves.values()
    written = {**stored} | {"budget": budgets.tree.path(budget) if budget and is_leaf else None} | changes
    return admit(premises, budgets, owner, JobSpec.model_validate(written), submitted_at)


def _check_allowances(premises: Premises, spec: JobSpec, clusters: list[str]) -> list[str]:
    """Returns its mounts."""
    for destination in spec.notify:
        premises.settings.notifications.check(destination)
    needed = next((name for name in _FOR_THE_AGENT if getattr(spec, name)), None)
    if needed and any("" in premises.stores[name] for name in clusters):
        remedy = "Have an admin upgrade them. Until then, run in place with --workdir."
        raise ProblemError(409, f"Some nodes have an agent that does not know of {needed}.", remedy, needed)
    return premises.settings.containers.settle(spec.image, spec.mounts, spec.workdir) if spec.image else []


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
