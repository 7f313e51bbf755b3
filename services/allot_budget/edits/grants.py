"""Stores grants, which are approved requests: the weights that keep their GPUs through dated edits, and their ends."""

from typing import NamedTuple

from sqlmodel import Session, select

from allot_budget.edits import applying
from allot_budget.edits.differences import differences
from allot_core.api.shares import Grant, keep_grants
from allot_store.budget_edits import APPROVED, Budgets, as_grant, load_grants, patches
from allot_store.repositories import load_settings
from allot_store.tables import DatedEditRow, GrantRow, RevisionRow, TimeRequestRow

ENDED = "ended"


class AdjustedEdit(NamedTuple):
    """Holds an edit by itself (`own`), and with the new weights that keep other grants at their GPUs (`whole`)."""

    own: applying.ValidatedEdit
    whole: applying.ValidatedEdit
    grants: list[Grant]


def adjust_for_grants(
    session: Session, edit: applying.ValidatedEdit, dated: int | None, cause: Grant | None
) -> AdjustedEdit:
    """Adds to an edit the changes of weight that keep grants at their GPUs.

    `dated` and `cause` are the dated edit and the grant that begin or end with it, if any.
    """
    others = [each for each in load_grants(session) if not cause or each.request != cause.request]
    begins = [cause] if cause and session.get(GrantRow, cause.request) is None else []
    geography = load_settings(session).geography()
    tree, grants = keep_grants(edit.old.tree, edit.new.tree, geography, others + begins, dated, cause)
    if tree is edit.new.tree:
        return AdjustedEdit(edit, edit, grants)
    new = Budgets(tree, edit.new.roles)
    said = [f"{each.text}, to keep the GPUs that it was granted" for each in differences(edit.new, new)]
    return AdjustedEdit(edit, edit._replace(new=new, differences=edit.differences + said), grants)


def store(session: Session, step: AdjustedEdit, author: str, note: str, due: int | None = None) -> int | None:
    """Stores the edit, and returns the new version if the tree changes.

    An adjusted weight counts as set by its own grant, so that it is undone with that grant.
    """
    adjustments = patches.between(step.own.new, step.whole.new)
    for grant in step.grants:
        if (row := session.get(GrantRow, grant.request)) is None:
            continue
        if row.weight != grant.weight:
            revision = session.get_one(RevisionRow, row.version)
            revision.patch = list(patches.adjusted(patches.stored(revision.patch or []), adjustments))
            if row.dated_edit_id:
                session.get_one(DatedEditRow, row.dated_edit_id).patch = revision.patch
        row.weight, row.due = grant.weight, grant.due
    if not step.whole.differences:
        return None
    version = applying.store(session, step.whole, author, note, due)
    session.get_one(RevisionRow, version).patch = list(step.own.patch)
    return version


def made_by(session: Session, version: int | None) -> GrantRow | None:
    """Returns the grant that a version of the tree made, if it made one."""
    return session.exec(select(GrantRow).where(GrantRow.version == version)).first()


def grant_of(row: GrantRow | None) -> Grant | None:
    return as_grant(row) if row else None


def end(session: Session, row: GrantRow, why: str, overridden_by: int | None = None) -> None:
    """Ends a grant.

    Reverting the version `overridden_by` brings it back. A grant that has ended before keeps its first reason.
    """
    session.get_one(TimeRequestRow, row.request_id).state = ENDED
    row.message, row.overridden_by = row.message or why, overridden_by


def restore(session: Session, reverted: int) -> None:
    """Restores the grants that the reverted version had ended."""
    for row in session.exec(select(GrantRow).where(GrantRow.overridden_by == reverted)):
        session.get_one(TimeRequestRow, row.request_id).state = APPROVED
        row.message = row.overridden_by = None
