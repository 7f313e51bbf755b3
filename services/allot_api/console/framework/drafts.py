"""Stores each person's draft: the changes to the budgets that they have gathered and not yet applied.

A draft is a patch, so it applies to whatever the tree has become, and conflicts only where two people set the same
field. Where it archives a budget, it keeps all the terms that it found, so that any later edit of them conflicts.
"""

from typing import Any

from sqlmodel import Session, col, delete

from allot_store.budget_edits import Budgets, patches
from allot_store.budget_edits.patches import PRESENT, Alteration, Patch, aspects
from allot_store.db import upsert
from allot_store.tables import DraftRow


def load(session: Session, owner: str) -> Patch:
    row = session.get(DraftRow, owner)
    return patches.stored(row.patch) if row else []


def save(session: Session, owner: str, patch: Patch) -> None:
    if patch:
        upsert(session, DraftRow, [{"owner": owner, "patch": patch}])
    else:
        session.exec(delete(DraftRow).where(col(DraftRow.owner) == owner))


def updated(current: Budgets, draft: Patch, wanted: Budgets, seen: dict[tuple[str, str], object]) -> Patch:
    """Returns the draft that leads to the tree `wanted`.

    Each change keeps the old value that its author first saw, so that a conflict lasts until they have resolved it.
    """
    seen = seen | {each.subject: each.before for each in draft}
    patch = patches.between(current, wanted)
    return [each._replace(before=seen.get(each.subject, value_now(current, each))) for each in patch]


def value_now(current: Budgets, each: Alteration) -> Any:
    now = aspects(current, each.budget)
    return now if each.aspect == PRESENT and now.get(PRESENT) and not each.after else now.get(each.aspect)


def conflicts(current: Budgets, draft: Patch) -> Patch:
    """Returns the changes of the draft that conflict with what others have edited since."""
    archiving = [each for each in draft if each.aspect == PRESENT and isinstance(each.before, dict)]
    plain = [each._replace(before=True) if each in archiving else each for each in draft]
    edited = [each for each in archiving if value_now(current, each) not in (each.before, None)]
    return patches.clashes(current, plain) + edited


def former_leaves(current: Budgets, changed: Budgets) -> dict[str, str]:
    """Returns the ids of the leaves that would no longer be leaves, by path."""
    return {path: key for path, key in current.leaves.items() if not changed.tree.is_leaf(key)}
