"""Finds the shares that dated edits have set for a time, or will set."""

from typing import NamedTuple

from allot_api.console.framework.page_context import PageContext
from allot_store.budget_edits import load_dated
from allot_store.budget_edits.patches import SHARE, SHARE_IN


class DatedShare(NamedTuple):
    """Describes a share that one dated edit sets."""

    edit: int | None
    share: float | None
    since: int | None
    """This is None once the edit has begun."""
    until: int | None


def of_cluster(ctx: PageContext, cluster: str) -> dict[str, list[DatedShare]]:
    """Returns the cluster's dated shares by budget, in the order in which they begin."""
    with ctx.services.database.reading() as session:
        edits = load_dated(session)
    found: dict[str, list[DatedShare]] = {}
    for edit in edits:
        for each in edit.patch:
            budget = ctx.budgets.tree.budgets.get(each.budget)
            has_its_own = budget is not None and cluster in budget.cluster_shares
            if each.aspect == SHARE_IN + cluster or (each.aspect == SHARE and not has_its_own):
                share = DatedShare(edit.id, each.after, None if edit.has_begun else edit.since, edit.until)
                found.setdefault(each.budget, []).append(share)
    return found
