"""What becomes of an edit that someone sends: it is checked, and then made, dated, previewed or only described."""

from collections.abc import Callable
from enum import StrEnum

from sqlmodel import Session

from allot_budget import dated_edits, edits, previews
from allot_budget.booked import check_room_stays
from allot_protocol.budgets import Edit, EditResult, EditTerms
from allot_store import budget_changes
from allot_store.budget_future import Dated
from allot_store.budget_tree import Budgets, current_version, load_budgets
from allot_store.settings import lock_site
from allot_store.tables.api import UserRow


class Mode(StrEnum):
    APPLY = "apply"
    DRY_RUN = "dry_run"
    PREVIEW = "preview"


def propose(
    session: Session, editor: UserRow, terms: EditTerms, change: Callable[[Budgets], Budgets], mode: Mode, now: int
) -> EditResult:
    if mode is Mode.APPLY:
        lock_site(session)
    version = current_version(session)
    if terms.version is not None:
        edits.check_version(session, terms.version)
    since, until = dated_edits.period(terms, now)
    old = load_budgets(session)
    new = change(old)
    moves = {old.find(source, "move_jobs"): new.find(to, "move_jobs") for source, to in terms.move_jobs.items()}
    named = budget_changes.named_by(terms.changes, new) if isinstance(terms, Edit) else []
    same = dated_edits.restating(session, old, new, named, is_for_later=since > now)
    edit = edits.examine(session, editor, old, new, moves, same)
    check_room_stays(session, old, Dated(since, until, edit.patch), now)

    result = EditResult(version=version, applied=False, differences=edit.differences)
    if mode is Mode.DRY_RUN or not edit.differences:
        return result
    if mode is Mode.PREVIEW:
        result.preview = previews.request(session, editor, edit, now)
        return result
    if since == now:
        result.version, result.applied = edits.store(session, edit, editor.name, terms.note), True
        dated_edits.make_lasting(session, same if until is None else [])
    if since > now or until is not None:
        result.dated = dated_edits.add(session, editor, terms.note, edit, since, until, has_begun=result.applied)
    return result
