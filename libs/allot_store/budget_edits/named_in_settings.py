"""Converts the budgets that settings name between their paths, which people write, and ids, which outlast a rename."""

from collections.abc import Mapping

from allot_protocol.jobs.classes import AdmissionLimit
from allot_protocol.settings.site import SiteSettings
from allot_store.budget_edits.tree import Budgets


def with_budget_ids(settings: SiteSettings, budgets: Budgets) -> SiteSettings:
    limits = [
        limit.model_copy(update={"budget": limit.budget and budgets.find(limit.budget, f"admission[{index}].budget")})
        for index, limit in enumerate(settings.admission)
    ]
    accounts = {name: budgets.find(path, f"slurm.accounts.{name}") for name, path in settings.slurm.accounts.items()}
    defaults = {
        user: _as_stored(accounts, budgets, account, f"slurm.default_accounts.{user}")
        for user, account in settings.slurm.default_accounts.items()
    }
    slurm = settings.slurm.model_copy(update={"accounts": accounts, "default_accounts": defaults})
    return settings.model_copy(update={"admission": limits, "slurm": slurm})


def _as_stored(accounts: Mapping[str, str], budgets: Budgets, account: str, field: str) -> str:
    """Returns a default account as it is stored: by its name if the site maps that, and else by its budget's id."""
    return account if account in accounts else budgets.by_account(account, accounts) or budgets.find(account, field)


def with_budget_paths(stored: SiteSettings, budgets: Budgets) -> SiteSettings:
    """Returns the settings with paths.

    What names an archived budget is left out, since it covers nothing and another budget may have taken the path.
    """
    paths = {key: path for path, key in budgets.by_path.items()}
    accounts = {name: paths[key] for name, key in stored.slurm.accounts.items() if key in paths}
    known = paths | {name: name for name in accounts}
    defaults = {user: known[each] for user, each in stored.slurm.default_accounts.items() if each in known}
    slurm = stored.slurm.model_copy(update={"accounts": accounts, "default_accounts": defaults})
    return stored.model_copy(update={"admission": limits_by_path(stored, budgets), "slurm": slurm})


def limits_by_path(stored: SiteSettings, budgets: Budgets) -> list[AdmissionLimit]:
    tree = budgets.tree
    return [
        limit.model_copy(update={"budget": limit.budget and tree.path(limit.budget)})
        for limit in stored.admission
        if limit.budget is None or not tree.budgets[limit.budget].archived
    ]
