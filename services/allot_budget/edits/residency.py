"""Checks what an edit does to the regions that budgets must stay in."""

from collections.abc import Iterator, Mapping

from allot_budget.edits.differences import Difference
from allot_core.api.model import BudgetTree
from allot_protocol.base.problems import ProblemError
from allot_protocol.settings.site import SiteSettings, how_to_name, region_clash
from allot_store.budget_edits import Budgets


def region_exits(old: BudgetTree, new: BudgetTree, moves: Mapping[str, str]) -> Iterator[Difference]:
    """Yields a difference for each budget or set of jobs that moves out from under a rule on regions.

    Only someone who could lift the rule may do that. The same regions at the new place are no excuse, since the mover
    may be able to lift those.
    """
    moved = [key for key, was in old.budgets.items() if was.parent != new.budgets[key].parent]
    ways = [(key, key, f"{old.path(key)} leaves") for key in moved]
    ways += [(key, to, f"the jobs of {old.path(key)} leave") for key, to in moves.items()]
    for source, to, who in ways:
        for key in old.lineage[source]:
            if (rule := old.budgets[key]).regions and key not in new.lineage[to]:
                text = f"~ {who} the regions of {old.path(key)} ({' or '.join(rule.regions)})"
                yield Difference(text, (rule.parent,))


def check_regions(settings: SiteSettings, old: Budgets, new: Budgets) -> None:
    """Refuses unknown or contradictory regions, but only where this edit introduces them."""
    known = settings.region_names
    for path, key in new.by_path.items():
        if not (regions := new.tree.budgets[key].regions):
            continue
        was = old.tree.budgets.get(key)
        is_old = was is not None and not was.archived
        for name in sorted(set(regions).difference(known, was.regions if was and is_old else ())):
            cause = f"There is no region '{name}' for {path}."
            raise ProblemError(422, cause, how_to_name("region", name, known), "regions")
        if (clash := region_clash(new.tree, key)) and not (is_old and region_clash(old.tree, key)):
            raise ProblemError(422, f"{clash}.", "Name a region that they all allow, or change one of them.", "regions")
