"""Builds the table of budgets: what each share comes to in GPUs, and how much each budget was owed and delivered."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from allot_api.console.framework.page_context import PageContext, parse_response
from allot_api.routes.site.budgets import list_budgets
from allot_api.routes.site.usage import read_usage
from allot_core.api.model import Budget
from allot_protocol.base.fields import composed
from allot_protocol.models import budgets as wire
from allot_protocol.models.usage import Usage, UsageQuery
from allot_store.budget_edits import Budgets
from allot_store.repositories import joined_gpus

_ROWS_FOR_A_LEVEL = 120


@dataclass(frozen=True)
class Row:
    """Holds one budget's row of the table."""

    budget: Budget
    path: str
    depth: int
    is_leaf: bool
    hidden: int
    """This is the number of the budget's children that are not shown."""


class Delivery(NamedTuple):
    """Holds the GPU-seconds that a budget was owed, and those that it was delivered."""

    owed: float
    delivered: float


def gpus_of(ctx: PageContext, budgets: Budgets, cluster: str) -> dict[str, float]:
    with ctx.services.database.reading() as session:
        capacity = joined_gpus(session)[cluster]
    parts = budgets.tree.fractions(cluster, ctx.settings.geography())
    return {key: float(part) * capacity for key, part in parts.items()}


def rows_under(budgets: Budgets, top: str | None) -> list[Row]:
    """Returns the rows below `top`, for as many whole levels of the tree as stay readable."""
    tree, base = budgets.tree, len(budgets.tree.lineage[top]) - 1 if top else 0
    below = {path: key for path, key in budgets.by_path.items() if top is None or top in tree.lineage[key]}
    at_depth = Counter(len(tree.lineage[key]) - base for key in below.values())
    levels = 2 if top else 1
    while at_depth[levels + 1] and sum(at_depth[depth] for depth in range(levels + 2)) <= _ROWS_FOR_A_LEVEL:
        levels += 1
    return [
        _row(budgets, path, key, depth - 1, is_cut=depth == levels)
        for path, key in below.items()
        if (depth := len(tree.lineage[key]) - base) <= levels
    ]


def rows_matching(budgets: Budgets, text: str) -> list[Row]:
    found = ((path, key) for path, key in budgets.by_path.items() if composed(text).casefold() in path.casefold())
    return [_row(budgets, path, key, 0, is_cut=True) for path, key in found]


def standings(ctx: PageContext, cluster: str) -> dict[str, wire.Budget] | None:
    services, user = ctx.services, ctx.user

    def ask() -> dict[str, wire.Budget]:
        return {each.id: each for each in parse_response(wire.Budgets, list_budgets(services, user, cluster)).items}

    return ctx.cached(("standings", cluster), ask)


def service(ctx: PageContext, cluster: str) -> dict[str, Delivery] | None:
    """Returns each budget's owed and delivered time over the last seven days, by path."""
    services, user = ctx.services, ctx.user

    def ask() -> dict[str, Delivery]:
        sums: dict[str, Delivery] = {}
        for row in parse_response(Usage, read_usage(services, user, UsageQuery(cluster=cluster))).items:
            path = row.budget
            while path:
                owed, delivered = sums.get(path, (0, 0))
                sums[path] = Delivery(owed + (row.owed_gpu_seconds or 0), delivered + (row.delivered_gpu_seconds or 0))
                path = path.rpartition("/")[0]
        return sums

    return ctx.cached(("service", cluster), ask)


def _row(budgets: Budgets, path: str, key: str, depth: int, *, is_cut: bool) -> Row:
    children = sum(not budgets.tree.budgets[child].archived for child in budgets.tree.children[key])
    return Row(budgets.tree.budgets[key], path, depth, not children, children if is_cut else 0)
