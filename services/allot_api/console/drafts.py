"""Each person's changes to the budgets, gathered until they are applied.

A draft is a patch, so it lies on whatever the tree has become, and clashes only where two people set one thing.
"""

from sqlmodel import Session, col, delete

from allot_store import budget_patches
from allot_store.budget_patches import Patch
from allot_store.budget_tree import Budgets
from allot_store.database import upsert
from allot_store.tables.api import DraftRow


def load(session: Session, owner: str) -> Patch:
    row = session.get(DraftRow, owner)
    return budget_patches.stored(row.patch) if row else []


def save(session: Session, owner: str, patch: Patch) -> None:
    if patch:
        upsert(session, DraftRow, [{"owner": owner, "patch": patch}])
    else:
        session.exec(delete(DraftRow).where(col(DraftRow.owner) == owner))


def redrafted(current: Budgets, draft: Patch, wanted: Budgets, seen: dict[tuple[str, str], object]) -> Patch:
    """Each alteration keeps the value that its author first saw, so that a clash lasts until they have chosen."""
    seen = seen | {each.subject: each.before for each in draft}
    return [
        each._replace(before=seen.get(each.subject, each.before)) for each in budget_patches.between(current, wanted)
    ]
