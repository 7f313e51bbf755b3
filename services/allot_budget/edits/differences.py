"""Lists the differences between two budget trees, and says who may make each."""

from collections.abc import Iterator
from typing import NamedTuple

from allot_core.api.model import Budget
from allot_store.budget_edits import CALENDAR, MANAGER, ORDER, REGIONS, Budgets, rule_in_words, rules_of
from allot_store.budget_edits.patches import NAME, PARENT, ROLE_OF, Alteration, Patch, in_words
from allot_store.tables import UserRow


class Difference(NamedTuple):
    """Describes one change to the tree in words, with the rights that it needs."""

    text: str
    decided_by: tuple[str | None, ...]
    """Only someone who manages all of these budgets may make it. None stands for the admins."""


def differences(old: Budgets, new: Budgets) -> list[Difference]:
    """Returns every difference between two trees.

    The managers of a budget's parent decide its terms and its managers, and its own managers decide its members and its
    order.
    """
    found: list[Difference] = []
    for key in new.tree.lineage:
        before, after = old.tree.budgets.get(key), new.tree.budgets[key]
        path = new.tree.path(key)
        if after.archived:
            if before and not before.archived:
                found.append(Difference(f"- {old.tree.path(key)} (archived)", (before.parent,)))
            elif before:
                found += [Difference(f"~ {path} (archived): {text}", (after.parent,)) for text in _terms(before, after)]
                found += [*_rules(path, before, after), *_people(old, new, after)]
            continue
        if before is None or before.archived:
            cap = "" if after.cap is None else f", cap {after.cap}"
            parents = (after.parent,) if before is None else (before.parent, after.parent)
            found.append(Difference(f"+ {path} (share {_format_number(after.share)}{cap})", parents))
            before = Budget(key, after.name, after.parent, after.share, cap=after.cap)
        elif (before.name, before.parent) != (after.name, after.parent):
            found.append(Difference(f"~ {old.tree.path(key)} becomes {path}", (before.parent, after.parent)))
        found += [Difference(f"~ {path}: {change}", (after.parent,)) for change in _terms(before, after)]
        found += [*_rules(path, before, after), *_people(old, new, after)]
    return found


def restated(budgets: Budgets, same: Alteration) -> Difference:
    """Describes a field that an edit sets to the value that it already has."""
    value = in_words(budgets, same.aspect, same.after)
    return Difference(f"~ {budgets.tree.path(same.budget)}: {same.aspect} {value}, as now", (_decider(budgets, same),))


def could_make(user: UserRow, budgets: Budgets, patch: Patch) -> bool:
    """Says whether the user has the rights to make every change in the patch."""
    return user.admin or all(budgets.manages(user.name, key) for key in _deciders(budgets, patch) or [None])


def _deciders(budgets: Budgets, patch: Patch) -> set[str | None]:
    """Returns the budgets whose managers decide a patch, which the tree may or may not have yet.

    For a budget that the patch creates, only its parent counts.
    """
    made = {each.budget for each in patch if each.aspect == NAME and each.before is None}
    places = {each.budget: each for each in patch if each.aspect == PARENT}
    found = {_decider(budgets, each) for each in patch if each.budget not in made}
    found |= {places[key].after if key in places else None for key in made}
    found |= {parent for key, move in places.items() if key not in made for parent in (move.before, move.after)}
    return found - made


def _decider(budgets: Budgets, each: Alteration) -> str | None:
    is_about_a_member = each.aspect.startswith(ROLE_OF) and MANAGER not in (each.before, each.after)
    return each.budget if is_about_a_member or each.aspect == ORDER else budgets.tree.budgets[each.budget].parent


def _terms(before: Budget, after: Budget) -> Iterator[str]:
    clusters = sorted({*before.cluster_shares, *after.cluster_shares})
    terms = [
        ("share", before.share, after.share),
        *((f"share in {c}", before.cluster_shares.get(c), after.cluster_shares.get(c)) for c in clusters),
        ("cap", before.cap, after.cap),
    ]
    return (f"{term} {_format_number(old)} -> {_format_number(new)}" for term, old, new in terms if old != new)


def _rules(path: str, before: Budget, after: Budget) -> Iterator[Difference]:
    old, new = rules_of(before), rules_of(after)
    for name, decided_by in ((REGIONS, after.parent), (CALENDAR, after.parent), (ORDER, after.id)):
        if old.get(name) != new.get(name):
            change = " -> ".join(rule_in_words(name, rules.get(name)) for rules in (old, new))
            yield Difference(f"~ {path}: {name} {change}", (decided_by,))


def _people(old: Budgets, new: Budgets, budget: Budget) -> Iterator[Difference]:
    before, after = old.roles.get(budget.id, {}), new.roles.get(budget.id, {})
    for person in sorted({*before, *after}):
        was, becomes = before.get(person), after.get(person)
        if was != becomes:
            change = f"{person} is now a {becomes}" if becomes else f"{person} is no longer a {was}"
            decided_by = budget.parent if MANAGER in (was, becomes) else budget.id
            yield Difference(f"~ {new.tree.path(budget.id)}: {change}", (decided_by,))


def _format_number(number: float | None) -> str:
    return "none" if number is None else f"{number:.12g}"
