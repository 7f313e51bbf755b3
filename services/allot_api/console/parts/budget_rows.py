"""The tree as a table: what each share comes to, with and without the draft, and how each budget has fared."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from allot_api.console.framework.visit import Visit, answer
from allot_api.routes.site.budgets import list_budgets
from allot_api.routes.site.usage import read_usage
from allot_core.model.budgets import Budget
from allot_protocol.base.fields import composed
from allot_protocol.models import budgets as wire
from allot_protocol.models.usage import Usage, UsageQuery
from allot_store.budget_edits import Budgets
from allot_store.repositories import joined_gpus

_ROWS_FOR_A_LEVEL = 120


@dataclass(frozen=True)
class Row:
    budget: Budget
    path: str
    depth: int
    is_leaf: bool
    hidden: int
    """How many children it has that are not shown."""


class Service(NamedTuple):
    """GPU-seconds."""

    owed: float
    delivered: float


def gpus_of(visit: Visit, budgets: Budgets, cluster: str) -> dict[str, float]:
    with visit.services.database.reading() as session:
        capacity = joined_gpus(session)[cluster]
    parts = budgets.tree.fractions(cluster, visit.settings.geography())
    return {key: float(part) * capacity for key, part in parts.items()}


def rows_under(budgets: Budgets, top: str | None) -> list[Row]:
    """As many whole levels as stay readable."""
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


def standings(visit: Visit, cluster: str) -> dict[str, wire.Budget] | None:
    services, user = visit.services, visit.user

    def ask() -> dict[str, wire.Budget]:
        return {each.id: each for each in answer(wire.Budgets, list_budgets(services, user, cluster)).items}

    return visit.recent(("standings", cluster), ask)


def service(visit: Visit, cluster: str) -> dict[str, Service] | None:
    """By path, over the last seven days."""
    services, user = visit.services, visit.user

    def ask() -> dict[str, Service]:
        sums: dict[str, Service] = {}
        for row in answer(Usage, read_usage(services, user, UsageQuery(cluster=cluster))).items:
            path = row.budget
            while path:
                owed, delivered = sums.get(path, (0, 0))
                sums[path] = Service(owed + (row.owed_gpu_seconds or 0), delivered + (row.delivered_gpu_seconds or 0))
                path = path.rpartition("/")[0]
        return sums

    return visit.recent(("service", cluster), ask)


def _row(budgets: Budgets, path: str, key: str, depth: int, *, is_cut: bool) -> Row:
    children = sum(not budgets.tree.budgets[child].archived for child in budgets.tree.children[key])
    return Row(budgets.tree.budgets[key], path, depth, not children, children if is_cut else 0)
