"""Settles a job's spec against the site, or refuses a job that could never run."""

from datetime import timedelta

from allot_api.catalogue import Premises
from allot_api.job_views import NewJob, User
from allot_core import admission
from allot_protocol import units
from allot_protocol.jobs import JobSpec
from allot_protocol.problems import ProblemError
from allot_store.budget_tree import Budgets
from allot_store.settings import known_cluster


def admit(premises: Premises, budgets: Budgets, user: User, spec: JobSpec, now: int) -> NewJob:
    settings = premises.settings
    if user.account is None and settings.shared_account is None:
        remedy = f"An admin maps one with `allot users set {user.name} --account ACCOUNT`."
        raise ProblemError(403, f"{user.name} has no Unix account for jobs to run as.", remedy)
    clusters = [known_cluster(settings, name, "clusters") for name in dict.fromkeys(spec.clusters)]
    clusters = clusters or settings.cluster_names[:1]
    try:
        asked = (None if length is None else units.millis(length) for length in (spec.min_runtime, spec.grace))
        contract = admission.settle_contract(premises.policy, *asked)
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
    stored = spec.model_copy(update=settled).model_dump(mode="json")
    return NewJob(0, user.name, spec.name, budget, free, stored, now)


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
