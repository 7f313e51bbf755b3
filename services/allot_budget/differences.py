"""What differs between two trees, and whose business each difference is."""

from collections.abc import Iterator
from typing import NamedTuple

from allot_core.budgets import Budget
from allot_store.budget_patches import NAME, PARENT, ROLE_OF, Patch
from allot_store.budget_tree import MANAGER, Budgets


class Difference(NamedTuple):
    text: str
    decided_by: tuple[str | None, ...]
    """Only someone who manages all of these budgets may make it. None stands for the admins."""


def differences(old: Budgets, new: Budgets) -> list[Difference]:
    """A budget's own terms and managers are its parent's business; its members are its own."""
    found: list[Difference] = []
    for key in new.tree.lineage:
        before, after = old.tree.budgets.get(key), new.tree.budgets[key]
        path = new.tree.path(key)
        if after.archived:
            if before and not before.archived:
                found.append(Difference(f"- {old.tree.path(key)} (archived)", (before.parent,)))
            continue
        if before is None or before.archived:
            cap = "" if after.cap is None else f", cap {after.cap}"
            parents = (after.parent,) if before is None else (before.parent, after.parent)
            found.append(Difference(f"+ {path} (share {_shown(after.share)}{cap})", parents))
            before = Budget(key, after.name, after.parent, after.share, cap=after.cap)
        elif (before.name, before.parent) != (after.name, after.parent):
            found.append(Difference(f"~ {old.tree.path(key)} becomes {path}", (before.parent, after.parent)))
        found += [Difference(f"~ {path}: {change}", (after.parent,)) for change in _terms(before, after)]
        found += _people(old, new, after)
    return found


def deciders(budgets: Budgets, patch: Patch) -> set[str | None]:
    """The same rule, for a patch that the tree may or may not have yet. A budget that is still to be made has none."""
    found: set[str | None] = set()
    for key, aspect, *values in patch:
        if aspect == PARENT:
            found.update(values[1:] if (key, NAME, None) in (each[:3] for each in patch) else values)
        elif budget := budgets.tree.budgets.get(key):
            found.add(key if aspect.startswith(ROLE_OF) and MANAGER not in values else budget.parent)
        elif aspect == NAME and not any(each.subject == (key, PARENT) for each in patch):
            found.add(None)
    return {key for key in found if key is None or key in budgets.tree.budgets}


def _terms(before: Budget, after: Budget) -> Iterator[str]:
    clusters = sorted({*before.cluster_shares, *after.cluster_shares})
    terms = [
        ("share", before.share, after.share),
        *((f"share in {c}", before.cluster_shares.get(c), after.cluster_shares.get(c)) for c in clusters),
        ("cap", before.cap, after.cap),
    ]
    return (f"{term} {_shown(old)} -> {_shown(new)}" for term, old, new in terms if old != new)


def _people(old: Budgets, new: Budgets, budget: Budget) -> Iterator[Difference]:
    before, after = old.roles.get(budget.id, {}), new.roles.get(budget.id, {})
    for person in sorted({*before, *after}):
        was, becomes = before.get(person), after.get(person)
        if was != becomes:
            change = f"{person} is now a {becomes}" if becomes else f"{person} is no longer a {was}"
            decided_by = budget.parent if MANAGER in (was, becomes) else budget.id
            yield Difference(f"~ {new.tree.path(budget.id)}: {change}", (decided_by,))


def _shown(number: float | None) -> str:
    return "none" if number is None else f"{number:.12g}"
