"""Shifts share between sibling budgets by their office hours, while each keeps its total for the week."""

import itertools
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping
from fractions import Fraction
from operator import mul

from allot_core.base.calendars import Calendar
from allot_core.base.policy import DAY
from allot_core.model.budgets import BudgetTree

_WEEK, _FIRST_MONDAY = 7 * DAY, 4 * DAY
_ROUNDS, _CLOSE_ENOUGH = 2000, 1e-9

_Row = list[float]
"""Holds one figure for each part of the week."""


class Week:
    """The current week from Monday to Monday in UTC, cut into parts wherever any budget's office opens or closes."""

    def __init__(self, tree: BudgetTree, now: int) -> None:
        start = now - (now - _FIRST_MONDAY) % _WEEK
        calendars = {budget.calendar for budget in tree.budgets.values() if budget.calendar and not budget.archived}
        hours = {calendar: calendar.office_hours(start, start + _WEEK) for calendar in calendars}
        edges = sorted({start, start + _WEEK}.union(*itertools.chain(*hours.values())))
        self._tree, self._present = tree, bisect_right(edges, now) - 1
        self._lengths = [(until - since) / _WEEK for since, until in itertools.pairwise(edges)]
        self._wishes: dict[Calendar | None, _Row] = {None: [1] * len(self._lengths)}
        for calendar, spans in hours.items():
            is_open = (any(opens <= edge < closes for opens, closes in spans) for edge in edges[:-1])
            self._wishes[calendar] = [calendar.boost if each else 1 for each in is_open]
        self.next_change = edges[self._present + 1]

    def factors(self, fractions: Mapping[str, Fraction]) -> dict[str, float]:
        """Returns what each budget's share is multiplied by at present, given the budgets' fractions of a cluster."""
        tree = self._tree
        rows: dict[str | None, _Row] = {None: self._wishes[None]}
        for parent in (None, *tree.lineage):
            children = [child for child in tree.children[parent] if fractions[child]]
            whole = Fraction(1) if parent is None else fractions[parent]
            weights: defaultdict[Calendar | None, float] = defaultdict(float)
            for child in children:
                # Divided exactly, since a part of the whole cluster may be too small for a float.
                weights[tree.budgets[child].calendar] += float(fractions[child] / whole)
            if children:
                traded = self._trade(weights, rows[parent])
                rows.update({child: traded[tree.budgets[child].calendar] for child in children})
        return {budget: row[self._present] for budget, row in rows.items() if budget is not None}

    def _trade(self, weights: Mapping[Calendar | None, float], of_parent: _Row) -> Mapping[Calendar | None, _Row]:
        """Scales the siblings' wishes in turn, until together they fill the parent's share and each averages 1."""
        if len(weights) == 1:
            return dict.fromkeys(weights, of_parent)
        rows, parts = (
            [self._wishes[each] for each in weights],
            [each / sum(weights.values()) for each in weights.values()],
        )
        for _ in range(_ROUNDS):
            asked = (sum(map(mul, parts, column)) for column in zip(*rows, strict=True))
            scales = [there / wanted for there, wanted in zip(of_parent, asked, strict=True)]
            rows = [list(map(mul, row, scales)) for row in rows]
            means = [sum(map(mul, row, self._lengths)) for row in rows]
            rows = [[each / mean for each in row] for row, mean in zip(rows, means, strict=True)]
            if max(means) - min(means) < _CLOSE_ENOUGH:
                break
        return dict(zip(weights, rows, strict=True))
