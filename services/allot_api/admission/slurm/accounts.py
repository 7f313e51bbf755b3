"""Chooses the leaf budget that pays for a Slurm job."""

from typing import NamedTuple

from allot_api.admission.slurm.names import SiteNames
from allot_api.views.jobs import User
from allot_core.api.units import listed
from allot_protocol.base.fields import did_you_mean
from allot_protocol.slurm import refusals
from allot_protocol.slurm.refusals import SlurmRefusalError
from allot_store.budget_edits import Budgets


class Payer(NamedTuple):
    """A job's budget, by its path and its account. Both are None for a user who has no budget."""

    path: str | None
    account: str | None
    notice: str | None = None


def payer_of(names: SiteNames, budgets: Budgets, user: User, account: str | None, path: str | None) -> Payer:
    """Returns who pays for a job. `path` is the budget that it must have, as that of its reservation.

    Slurm refuses nobody for having several accounts. So the first pays, unless a choice could move data across regions.
    """
    account = account or (None if path else names.default_account(user))
    budget = None if account is None else names.budget(account)
    if path is None:
        leaves = names.leaves_for(user, budget) if budget or account is None else []
    else:
        fixed = budgets.find(path, "budget")
        is_within = account is None or budget in budgets.tree.lineage[fixed]
        leaves = names.leaves_for(user, fixed) if is_within else []
    if (account or path) and not leaves:
        raise _refusal(names, user, account, path, is_known=budget is not None)
    if not leaves:
        return Payer(None, None)
    chosen = Payer(leaves[0], account or names.account_of(leaves[0]))
    if len(leaves) == 1 or (budget and leaves[0].endswith(f"/{user.name}")):
        return chosen
    choices = listed([*map(names.account_of, leaves)])
    if not budgets.leaves_of(user.name) or any(budgets.leaves[each] in budgets.tree.resident for each in leaves):
        cause = f"You may charge {len(leaves)} budgets{f' in {account}' if account else ''}, and named none of them."
        raise SlurmRefusalError(refusals.ACCOUNT, "account", cause, f"Give --account one of {choices}.")
    notice = f"The job is charged to {leaves[0]}. --account or SBATCH_ACCOUNT chooses among {choices}."
    return chosen._replace(notice=notice)


def _refusal(names: SiteNames, user: User, account: str | None, path: str | None, *, is_known: bool) -> Exception:
    if account and not is_known:
        cause = f"There is no account {account[:80]!r}, or several budgets have that name."
    elif account and path:
        cause = f"The job has to be charged to {path}, which is not yours within {account}."
    else:
        cause = f"You are not a member of {account or path}."
    own = [*map(names.account_of, names.leaves_for(user, None))]
    remedy = f"You may use {listed(own)}." if own else "Ask a manager to add you to a budget."
    if account and not is_known:
        remedy = did_you_mean(account, [each.name for each in names.view(user).accounts]) + remedy
    return SlurmRefusalError(refusals.ACCOUNT, "account", cause, remedy, 422 if account and not is_known else 403)
