"""Gives each budget a colour in charts, and a letter for readers who cannot tell colours apart."""

import string
from typing import NamedTuple

from allot_store.budget_edits import Budgets

_COLOURS = 8


class Colour(NamedTuple):
    """Holds a budget's CSS class, letter and name for a legend."""

    style: str
    letter: str
    name: str


FREE, _OTHERS = Colour("free", "~", "free jobs"), Colour("c0", "*", "other budgets")


class Colours:
    """Assigns colours to the leaves if they are few, or else to the largest budgets at the top of the tree."""

    def __init__(self, budgets: Budgets) -> None:
        tree = self._tree = budgets.tree
        chosen = list(budgets.leaves.values())
        if len(chosen) > _COLOURS:
            tops = [key for key in tree.children[None] if not tree.budgets[key].archived]
            largest = set(sorted(tops, key=lambda key: -tree.budgets[key].share)[:_COLOURS])
            chosen = [key for key in tops if key in largest]
        self._of: dict[str, Colour] = {}
        for number, key in enumerate(chosen, 1):
            taken = {colour.letter for colour in self._of.values()}
            letters = (each for each in tree.budgets[key].name.upper() + string.ascii_uppercase if each.isalpha())
            self._of[key] = Colour(f"c{number}", next(each for each in letters if each not in taken), tree.path(key))
        has_others = any(self.of(leaf) is _OTHERS for leaf in budgets.leaves.values())
        self.legend = [*self._of.values(), *([_OTHERS] if has_others else []), FREE]

    def of(self, budget: str | None) -> Colour:
        if budget is None:
            return FREE
        return next((self._of[key] for key in self._tree.lineage.get(budget, ()) if key in self._of), _OTHERS)

    def own(self, budget: str) -> Colour | None:
        return self._of.get(budget)
