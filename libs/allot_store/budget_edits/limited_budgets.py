"""Converts the budget of each admission limit between its path, which people write, and its id, which outlasts a
rename.
"""

from allot_protocol.settings.site import SiteSettings
from allot_store.budget_edits.tree import Budgets


def limits_by_id(settings: SiteSettings, budgets: Budgets) -> SiteSettings:
    limits = [
        limit.model_copy(update={"budget": limit.budget and budgets.find(limit.budget, f"admission[{index}].budget")})
        for index, limit in enumerate(settings.admission)
    ]
    return settings.model_copy(update={"admission": limits})


def limits_by_path(stored: SiteSettings, budgets: Budgets) -> SiteSettings:
    """Returns the settings with paths.

    The limits of archived budgets are left out, since they cover nothing and another budget may have taken the path.
    """
    tree = budgets.tree
    limits = [
        limit.model_copy(update={"budget": limit.budget and tree.path(limit.budget)})
        for limit in stored.admission
        if limit.budget is None or not tree.budgets[limit.budget].archived
    ]
    return stored.model_copy(update={"admission": limits})
