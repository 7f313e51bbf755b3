"""Keeps the standing of each budget in one cluster: its use in the fair-share window divided by its entitlement."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

from allot_core.base.policy import Policy
from allot_core.base.series import Series
from allot_core.base.usage import Account, Charge, Lane, Span
from allot_core.model.budgets import BudgetTree, Tally


class _Sums(NamedTuple):
    used: int
    entitled: int
    standing: float


Rank = tuple[tuple[float, int, int, str], ...]
"""The sort key of a budget. It has one entry for each level of the tree, and the least served budget sorts first."""


def entitlement_with_head_start(policy: Policy, rate: int, entitled: int) -> float:
    """Puts a floor under an entitlement.

    Without it, a new budget's first job would dwarf the few minutes that it has earned.
    """
    return max(entitled, rate * policy.window * policy.head_start, 1)


class FairShare:
    """Records use and entitlement in one cluster, and ranks budgets by them.

    Both are kept at the budget where they arose, and are summed over today's tree. A budget that moves therefore takes
    both along, and its past counts once.
    """

    def __init__(self, policy: Policy, tree: BudgetTree, on_change: Callable[[str | None], None]) -> None:
        """`on_change` is called with each leaf whose use changes, and with None when any standing may have changed."""
        self._policy, self._tree, self._on_change, self._step = policy, tree, on_change, policy.step
        new_account = partial(Account, policy.window, policy.step)
        self._used: defaultdict[str, Account] = defaultdict(new_account)
        self._entitled: defaultdict[str, Account] = defaultdict(new_account)
        self._used_by_person: defaultdict[tuple[str, str], Account] = defaultdict(new_account)
        self._used_for_debug: defaultdict[str, Account] = defaultdict(new_account)
        self._sums: dict[str, _Sums] = {}
        self._ranks: dict[str, Rank] = {}
        self._in_order: dict[str | None, list[str]] = {}
        self._personal_sums: dict[tuple[str, str], int] = {}
        self._window = (-policy.window, 0)
        self.rates = Tally(tree)
        """Holds each budget's present share of the cluster, in thousandths of a GPU."""
        self._tilts: Mapping[str, float] = {}
        self._past_use: Series | None = None
        self.last_rescued: dict[str, int] = {}
        """Records when each leaf last had a job started out of turn because it was starving."""

    def advance(self, now: int) -> None:
        end = now - now % self._step
        if end > self._window[1]:
            self._window = (end - self._policy.window, end)
            self._personal_sums.clear()
            self._past_use = None
            self._forget_all()

    def follow_calendars(self, factors: Mapping[str, float]) -> None:
        """Takes in the factors by which calendars shift shares.

        A raised share adds up to no more over a window, so a part of the rise is lent in advance.
        """
        self._tilts = {budget: 1 - 1 / factor for budget, factor in factors.items()}
        self._forget_all()

    def past_use(self) -> Series:
        """Returns the thousandths of a GPU that were charged at each step of the window."""
        if self._past_use is None:
            start, end = self._window
            changes = [0] * max(1, (end - start) // self._step)
            for time, change in (each for account in self._used.values() for each in account.changes()):
                if (index := max(0, (time - start) // self._step)) < len(changes):
                    changes[index] += change
            self._past_use = Series(start, self._step, list(itertools.accumulate(changes)))
        return self._past_use

    def next_step(self, now: int) -> int:
        return now - now % self._step + self._step

    def follow(self, tree: BudgetTree) -> None:
        self._tree = tree
        self.rates.follow(tree)
        self._forget_all()

    def open_entitlement(self, span: Span) -> None:
        assert span.budget is not None
        self._entitled[span.budget].open(span.rate, span.since, span.since)
        self.rates.add(span.budget, span.rate)
        self._forget(span.budget)

    def shorten_entitlement(self, span: Span, at: int) -> None:
        """Takes back a closed span's time after `at`."""
        assert span.budget is not None
        assert span.until is not None
        self._entitled[span.budget].enter(-span.rate, at, span.until)
        self._forget(span.budget)

    def close_entitlement(self, span: Span) -> None:
        assert span.budget is not None
        assert span.until is not None
        self._entitled[span.budget].close(span.rate, span.since, span.until)
        self.rates.add(span.budget, -span.rate)
        self._forget(span.budget)

    def open_charge(self, charge: Charge) -> None:
        for account in self._touch(charge.budget, charge.owner, charge.lane):
            account.open(charge.rate, charge.since, charge.granted_until)
        if charge.budget is not None and charge.lane is Lane.STARVED:
            self.last_rescued[charge.budget] = max(charge.since, self.last_rescued.get(charge.budget, 0))

    def close_charge(self, charge: Charge) -> None:
        assert charge.until is not None
        for account in self._touch(charge.budget, charge.owner, charge.lane):
            account.close(charge.rate, charge.granted_until, charge.until)

    def shorten_charge(self, charge: Charge, at: int) -> None:
        """Takes back a closed charge's time after `at`."""
        assert charge.until is not None
        for account in self._touch(charge.budget, charge.owner, charge.lane):
            account.enter(-charge.rate, at, charge.until)

    def enter_past(self, charges: Iterable[Charge]) -> None:
        """Enters many closed charges at once, as when the state is rebuilt."""
        for charge in charges:
            if charge.budget is not None and charge.until is not None:
                for account in self._accounts(charge.budget, charge.owner, charge.lane):
                    account.enter(charge.rate, charge.since, charge.until)
        self._personal_sums.clear()
        self._forget_all()

    def regrant(self, charge: Charge, granted_until: int) -> None:
        """Moves the time up to which an open charge is counted in advance, which is the end of its protection."""
        if granted_until == charge.granted_until:
            return
        for account in self._touch(charge.budget, charge.owner, charge.lane):
            account.close(charge.rate, charge.granted_until, charge.since)
            account.open(charge.rate, charge.since, granted_until)
        charge.granted_until = granted_until

    def pledge(self, budget: str | None, owner: str, lane: Lane, amount: int) -> None:
        """Count the protection of a job that is about to start; a negative amount takes it back."""
        for account in self._touch(budget, owner, lane):
            account.adjust(amount)

    def standing(self, budget: str) -> float:
        """Returns use over entitlement, which is infinite for a budget without a share."""
        return (self._sums.get(budget) or self._summed(budget)).standing

    def rank(self, budget: str) -> Rank:
        """Returns a key that sorts two leaves by the standings of the siblings at which their paths part."""
        if (rank := self._ranks.get(budget)) is None:
            parent, own = self._tree.budgets[budget].parent, (self._own_rank(budget),)
            rank = self._ranks[budget] = own if parent is None else self.rank(parent) + own
        return rank

    def in_order(self, under: str | None = None) -> Iterator[str]:
        """Yields all budgets in the order of `rank`.

        It sorts only where something has changed, and only as far as it is read.
        """
        if (children := self._in_order.get(under)) is None:
            children = self._in_order[under] = sorted(self._tree.children[under], key=self._own_rank)
        if under is not None:
            yield under
        for child in children:
            if self._tree.children[child]:
                yield from self.in_order(child)
            else:
                yield child

    def used_by(self, leaf: str, owner: str) -> int:
        if (used := self._personal_sums.get((leaf, owner))) is None:
            used = self._personal_sums[leaf, owner] = self._used_by_person[leaf, owner].total(*self._window)
        return used

    def has_debug_allowance(self, leaf: str) -> bool:
        entitled = entitlement_with_head_start(self._policy, self.rates[leaf], self._summed(leaf).entitled)
        return self._used_for_debug[leaf].total(*self._window) < self._policy.debug_allowance * entitled

    def _own_rank(self, budget: str) -> tuple[float, int, int, str]:
        sums = self._sums.get(budget) or self._summed(budget)
        return sums.standing, sums.used, -self.rates[budget], budget

    def _summed(self, budget: str) -> _Sums:
        if (sums := self._sums.get(budget)) is None:
            used = self._used[budget].total(*self._window)
            entitled = self._entitled[budget].total(*self._window)
            for child in map(self._summed, self._tree.children[budget]):
                used += child.used
                entitled += child.entitled
            rate = self.rates[budget]
            due = entitled
            if self._tilts:
                due += round(rate * self._tilts.get(budget, 0) * self._policy.window * self._policy.calendar_loan)
            standing = used / entitlement_with_head_start(self._policy, rate, due) if rate else math.inf
            sums = self._sums[budget] = _Sums(used, entitled, standing)
        return sums

    def _touch(self, budget: str | None, owner: str, lane: Lane) -> list[Account]:
        if budget is None:
            return []
        self._forget(budget)
        self._personal_sums.pop((budget, owner), None)
        return self._accounts(budget, owner, lane)

    def _accounts(self, budget: str, owner: str, lane: Lane) -> list[Account]:
        accounts = [self._used[budget], self._used_by_person[budget, owner]]
        return [*accounts, self._used_for_debug[budget]] if lane is Lane.DEBUG else accounts

    def _forget(self, budget: str) -> None:
        for above in self._tree.lineage[budget]:
            self._sums.pop(above, None)
            self._in_order.pop(self._tree.budgets[above].parent, None)
        self._ranks.clear()
        self._on_change(budget)

    def _forget_all(self) -> None:
        self._sums.clear()
        self._in_order.clear()
        self._ranks.clear()
        self._on_change(None)
