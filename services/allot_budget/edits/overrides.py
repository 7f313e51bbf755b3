"""Tracks how a permanent edit overrides the dated edits and grants that had set the same fields.

Reverting the permanent edit restores them.
"""

from collections.abc import Sequence

from sqlmodel import Session, col, select

from allot_budget.edits import grants
from allot_store.budget_edits import ACTIVE, overridden_aspects, standing_grants
from allot_store.budget_edits import patches as budget_patches
from allot_store.budget_edits.patches import PRESENT, Patch
from allot_store.tables import DatedEditRow, RevisionRow

CANCELLED = "cancelled"


def active_edits(session: Session) -> Sequence[DatedEditRow]:
    """Returns the dated edits that are in force, in the order in which they began."""
    in_order = select(DatedEditRow).order_by(col(DatedEditRow.since), col(DatedEditRow.id))
    return session.exec(in_order.where(DatedEditRow.state == ACTIVE)).all()


def begun_by(session: Session, version: int) -> DatedEditRow | None:
    return next((row for row in active_edits(session) if row.version == version), None)


def make_permanent(session: Session, version: int, *, after: int = -1) -> None:
    """Keeps earlier dated edits from undoing what this version set, and ends the grants that it overrides.

    Only those that began later than version `after` are affected.
    """
    subjects = {each.subject for each in budget_patches.stored(session.get_one(RevisionRow, version).patch or [])}
    for row in active_edits(session):
        if after < (row.version or 0) < version:
            own = subjects.intersection(each.subject for each in budget_patches.stored(row.patch))
            _mark(row, dict.fromkeys(sorted(own), version) | overridden_aspects(row))
    for grant in standing_grants(session):
        if after < grant.version < version:
            if (grant.budget_id, PRESENT) in subjects:
                grants.end(session, grant, f"Version {version} archived its budget.", version)
            elif (grant.budget_id, grant.aspect) in subjects:
                grants.end(session, grant, f"Version {version} set the {grant.aspect} again.", version)


def restated_by(session: Session, version: int) -> Patch:
    """Returns the fields that a version set to the value that they had, if that still decides when the value ends."""
    has_overridden = any(version in overridden_aspects(row).values() for row in active_edits(session))
    if not (
        has_overridden or begun_by(session, version) or any(g.version == version for g in standing_grants(session))
    ):
        return []
    patch = budget_patches.stored(session.get_one(RevisionRow, version).patch or [])
    return [each for each in patch if each.before == each.after]


def record_revert(session: Session, reverted: int, version: int) -> None:
    """Ends the dated edit or grant that the reverted version began, and restores what that version had overridden."""
    why = f"Version {version} reverted it."
    if grant := grants.made_by(session, reverted):
        grants.end(session, grant, why)
    if dated := begun_by(session, reverted):
        dated.state, dated.message = CANCELLED, why
    make_permanent(session, version, after=reverted if dated else -1)
    for row in active_edits(session):
        _mark(row, {subject: by for subject, by in overridden_aspects(row).items() if by != reverted})
    grants.restore(session, reverted)


def rebase_later_edits(session: Session, row: DatedEditRow) -> tuple[Patch, Patch]:
    """Prepares the end of a dated edit: later edits that built on it will now go back to the values from before it.

    Returns what is left for this edit to undo, and what it must leave because that was set permanently.
    """
    active, marks = list(active_edits(session)), overridden_aspects(row)
    later, undo = active[active.index(row) + 1 :], budget_patches.undoing(budget_patches.stored(row.patch))
    for version in set(marks.values()):
        rest = [each for each in undo if marks.get(each.subject) == version]
        rest = _rebase(session, rest, [each for each in later if (each.version or 0) < version])
        patch = budget_patches.stored((revision := session.get_one(RevisionRow, version)).patch or [])
        budget_patches.hand_on(rest, [patch])
        revision.patch = list(patch)
    left = [each for each in undo if each.subject in marks]
    return _rebase(session, [each for each in undo if each.subject not in marks], later), left


def _rebase(session: Session, undo: Patch, later: Sequence[DatedEditRow]) -> Patch:
    patches = [budget_patches.stored(row.patch) for row in later]
    rest = budget_patches.hand_on(undo, patches)
    for row, patch in zip(later, patches, strict=True):
        row.patch = list(patch)
        if row.version:
            session.get_one(RevisionRow, row.version).patch = list(patch)
    return rest


def _mark(row: DatedEditRow, marks: dict[tuple[str, str], int]) -> None:
    row.overridden = [[*subject, version] for subject, version in marks.items()] or None
