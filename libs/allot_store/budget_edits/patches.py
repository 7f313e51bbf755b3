"""Represents an edit of the budgets as a patch of old and new values by budget id.

A patch can be undone or applied later, whatever was edited in between. Each thing that it can set, such as a share or a
role, is an aspect.
"""

from collections.abc import Container, Iterable, Sequence
from typing import Any, NamedTuple

from allot_core.api.model import Budget, BudgetTree
from allot_protocol.base.problems import ProblemError
from allot_store.budget_edits.rules import RULES, rule_in_words, rules_of, with_rules
from allot_store.budget_edits.tree import Budgets

PRESENT, NAME, PARENT, SHARE, CAP = "present", "name", "parent", "share", "cap"
SHARE_IN, ROLE_OF = "share in ", "role of "
"""These prefixes are followed by a cluster's name and by a person's name."""


class Alteration(NamedTuple):
    """The change of one aspect of one budget.

    It is stored as a list in this order, with None for what is absent or archived.
    """

    budget: str
    aspect: str
    before: Any
    after: Any

    @property
    def subject(self) -> tuple[str, str]:
        return self.budget, self.aspect

    @property
    def is_structural(self) -> bool:
        return self.aspect in (PRESENT, NAME, PARENT)


Patch = list[Alteration]


def stored(rows: Iterable[Sequence[Any]]) -> Patch:
    return [Alteration(*row) for row in rows]


def between(old: Budgets, new: Budgets) -> Patch:
    """Returns the patch that turns one tree into another."""
    patch = []
    for key in new.tree.lineage:
        was, budget = old.tree.budgets.get(key), new.tree.budgets[key]
        is_same = was == budget and old.roles.get(key, {}) == new.roles.get(key, {})
        if not is_same and (was or not budget.archived):
            before, after = aspects(old, key), aspects(new, key)
            altered = (Alteration(key, aspect, before.get(aspect), after.get(aspect)) for aspect in before | after)
            patch += [each for each in altered if each.before != each.after]
    return patch


def undoing(patch: Patch) -> Patch:
    """Returns the patch that undoes one.

    A budget that it made or brought back is archived just as it is, so that its past use moves nowhere.
    """
    made = {each.budget for each in patch if each.aspect == PRESENT and each.after}
    kept = (each for each in patch if each.budget not in made or each.aspect == PRESENT)
    return [each._replace(before=each.after, after=each.before) for each in kept]


def without(patch: Patch, subjects: Container[tuple[str, str]]) -> Patch:
    """Leaves some subjects out of a patch.

    If the making of a budget is left out, so is all that was set for that budget.
    """
    made = {each.budget for each in patch if each.aspect == PRESENT and each.after and each.subject in subjects}
    return [each for each in patch if each.subject not in subjects and each.budget not in made]


def adjusted(patch: Patch, adjustments: Patch) -> Patch:
    """Returns the patch as if it had set the adjusted values in the first place."""
    values = {each.subject: each.after for each in adjustments}
    return [each._replace(after=values.get(each.subject, each.after)) for each in patch]


def hand_on(undo: Patch, later: Iterable[Patch]) -> Patch:
    """Passes the undoing of a patch on to the later patches that built on it, so that they go back to the values that
    it found. Returns the part of `undo` that is left to do now.
    """
    rest = {each.subject: each for each in undo}
    for patch in later:
        for index, each in enumerate(patch):
            if each.subject in rest and rest[each.subject].before == each.before:
                patch[index] = each._replace(before=rest.pop(each.subject).after)
    return list(rest.values())


def clashes(budgets: Budgets, patch: Patch) -> Patch:
    """Returns the alterations whose aspect has since been set to a third value, or whose budget is archived."""
    meant = {each.budget for each in patch if each.aspect == PRESENT}

    def is_clash(each: Alteration) -> bool:
        now = aspects(budgets, each.budget)
        return now.get(each.aspect) not in (each.before, each.after) or not (now.get(PRESENT) or each.budget in meant)

    return list(filter(is_clash, patch))


def applied(budgets: Budgets, patch: Patch) -> Budgets:
    """Applies a patch, overriding any clashes. It is refused if the result would not be a tree."""
    altered: dict[str, dict[str, Any]] = {}
    for each in patch:
        altered.setdefault(each.budget, aspects(budgets, each.budget))[each.aspect] = each.after
    if not altered:
        return budgets
    terms = budgets.tree.budgets | {key: _budget(key, found) for key, found in altered.items()}
    _check_is_a_tree(terms)
    roles = {key: _prefixed(ROLE_OF, found) for key, found in altered.items()}
    return Budgets(BudgetTree(terms.values()), {**budgets.roles, **roles})


def aspects(budgets: Budgets, key: str) -> dict[str, Any]:
    """Returns the present value of each aspect of a budget."""
    if (budget := budgets.tree.budgets.get(key)) is None:
        return {}
    return {
        PRESENT: None if budget.archived else True,
        NAME: budget.name,
        PARENT: budget.parent,
        SHARE: budget.share,
        CAP: budget.cap,
        **rules_of(budget),
        **{SHARE_IN + cluster: share for cluster, share in budget.cluster_shares.items()},
        **{ROLE_OF + person: role for person, role in budgets.roles.get(key, {}).items()},
    }


def in_words(budgets: Budgets, aspect: str, value: Any) -> str:
    if aspect == PRESENT:
        return "in use" if value else "archived"
    if aspect in RULES:
        return rule_in_words(aspect, value)
    if aspect == PARENT:
        return "the top" if value is None else budgets.tree.path(value) if value in budgets.tree.lineage else "new"
    return "none" if value is None else value if isinstance(value, str) else f"{value:.12g}"


def _budget(key: str, found: dict[str, Any]) -> Budget:
    shares = _prefixed(SHARE_IN, found)
    budget = Budget(key, found[NAME], found.get(PARENT), found[SHARE], shares, found.get(CAP), not found.get(PRESENT))
    return with_rules(budget, found)


def _prefixed(prefix: str, found: dict[str, Any]) -> dict[str, Any]:
    given = (aspect for aspect, value in found.items() if aspect.startswith(prefix) and value is not None)
    return {aspect.removeprefix(prefix): found[aspect] for aspect in given}


def _check_is_a_tree(budgets: dict[str, Budget]) -> None:
    def refuse(cause: str) -> ProblemError:
        return ProblemError(409, f"After other edits, {cause}.", "Make the change by hand, on the tree as it is now.")

    names = set()
    for budget in budgets.values():
        above, steps = budget.parent, 0
        while above is not None:
            if above not in budgets or (budgets[above].archived and not budget.archived):
                raise refuse(f"{budget.name} would lie in a budget that is archived")
            if (steps := steps + 1) > len(budgets):
                raise refuse(f"{budget.name} would lie inside itself")
            above = budgets[above].parent
        if not budget.archived:
            if (place := (budget.parent, budget.name.casefold())) in names:
                raise refuse(f"two siblings would be named {budget.name}")
            names.add(place)
