"""Turns the GPUs that were granted to budgets into share weights, and keeps those right when other weights change."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from allot_core.base.geography import Geography
from allot_core.model.budgets import BudgetTree

_PRECISION = 1e-6
"""Weights are rounded within this part of their value, so that people can read them."""
GRANT_TOLERANCE = 10 * _PRECISION
"""A grant counts as met if its budget is within this part of its GPUs, since several weights may have been rounded."""
_LIGHTEST, _HEAVIEST = 1e-6, 1e9


class Grant(NamedTuple):
    """An approved request for GPUs. It holds for as long as its budget has the weight that was set for it."""

    request: int
    budget: str
    cluster: str
    weight: float
    due: float | None
    """The fraction of the cluster that the budget should have. It is None while the budget has that fraction."""
    edit: int | None
    """The id of the dated edit that ends the grant, if it is for a limited time."""
    last_earlier_edit: int
    """The newest dated edit at its approval. The grant keeps its GPUs in spite of that edit and all earlier ones."""

    def holds_in(self, tree: BudgetTree) -> bool:
        return tree.budgets[self.budget].share_in(self.cluster) == self.weight


def keep_grants(
    before: BudgetTree,
    after: BudgetTree,
    geography: Geography,
    grants: Sequence[Grant],
    edit: int | None,
    cause: Grant | None,
) -> tuple[BudgetTree, list[Grant]]:
    """Adjusts weights so that grants keep their GPUs when the dated `edit`, or the grant `cause`, begins or ends.

    An edit that was made after a grant is meant to change what it has, so that grant is left alone. `grants` are in
    the order of their approval, and are returned with their new weights.
    """

    def place(grant: Grant) -> tuple[str, tuple[str, ...]]:
        return grant.cluster, after.lineage[grant.budget][:-1]

    tree, kept = after, {grant.request: grant for grant in grants}
    siblings: defaultdict[tuple[str, tuple[str, ...]], dict[str, Grant]] = defaultdict(dict)
    for grant in grants:
        if (edit is not None and edit <= grant.last_earlier_edit) or (cause and place(cause) == place(grant)):
            if grant.due is None and grant.holds_in(before):
                due = float(before.fractions(grant.cluster, geography)[grant.budget])
                kept[grant.request] = grant._replace(due=due)
            if kept[grant.request].due and grant.holds_in(after):
                siblings[place(grant)].pop(grant.budget, None)  # Of two for one budget, the later counts.
                siblings[place(grant)][grant.budget] = kept[grant.request]
    for cluster, above in sorted(siblings, key=lambda place: len(place[1])):
        weights = _weights(tree, geography, list(siblings[cluster, above].values()))
        tree = with_weights(tree, cluster, weights)
        parts = tree.fractions(cluster, geography)
        for grant in siblings[cluster, above].values():
            is_met = math.isclose(parts[grant.budget], grant.due or 0, rel_tol=GRANT_TOLERANCE)
            weight = weights.get(grant.budget, grant.weight)
            kept[grant.request] = grant._replace(weight=weight, due=None if is_met else grant.due)
    return tree, list(kept.values())


def with_weights(tree: BudgetTree, cluster: str, weights: dict[str, float]) -> BudgetTree:
    """Returns the tree with new weights.

    Each replaces the budget's weight for this cluster if it has one, and otherwise its general weight.
    """
    changed = {
        key: replace(budget, cluster_shares={**budget.cluster_shares, cluster: weight})
        if cluster in budget.cluster_shares
        else replace(budget, share=weight)
        for key, weight in weights.items()
        for budget in [tree.budgets[key]]
    }
    return BudgetTree((tree.budgets | changed).values()) if changed else tree


def _weights(tree: BudgetTree, geography: Geography, grants: Sequence[Grant]) -> dict[str, float]:
    """Works out the weights that give sibling grants their fractions, serving the newest grant first.

    A grant that does not fit shares what is left with the other siblings.
    """
    cluster, parent = grants[0].cluster, tree.budgets[grants[0].budget].parent
    parts = tree.fractions(cluster, geography)
    others = {key: tree.budgets[key].share_in(cluster) for key in tree.children[parent] if parts[key]}
    left, fitting = 1.0 if parent is None else float(parts[parent]), {}
    for grant in reversed(grants):
        if grant.due and grant.budget in others and len(others) > 1 and grant.due < left * (1 - GRANT_TOLERANCE):
            left, fitting[grant.budget] = left - grant.due, grant.due
            del others[grant.budget]
    exact = {key: due * sum(others.values()) / left for key, due in fitting.items()}
    return {
        key: _rounded(weight)
        for key, weight in exact.items()
        if not math.isclose(weight, tree.budgets[key].share_in(cluster), rel_tol=_PRECISION)
    }


def _rounded(weight: float) -> float:
    short = (float(f"{weight:.{digits}g}") for digits in range(1, 9))
    weight = next(each for each in short if math.isclose(each, weight, rel_tol=_PRECISION))
    return min(max(weight, _LIGHTEST), _HEAVIEST)
