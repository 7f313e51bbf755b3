"""What becomes of an edit that someone sends: it is checked, and then made, dated, previewed or only described."""

from collections.abc import Callable
from enum import StrEnum
from typing import NamedTuple

from sqlmodel import Session

from allot_budget.edits import applying, dated_edits, grants, overrides
from allot_budget.edits.booked import check_room_stays
from allot_budget.previews import tasks
from allot_core.fairshare.grants import Grant
from allot_protocol.models.budgets import Edit, EditResult, EditTerms
from allot_store.budget_edits import changes
from allot_store.budget_edits.future import Dated
from allot_store.budget_edits.tree import Budgets, current_version, load_budgets
from allot_store.repositories.settings import lock_site
from allot_store.tables.api import UserRow


class Mode(StrEnum):
    APPLY = "apply"
    DRY_RUN = "dry_run"
    PREVIEW = "preview"


class Proposal(NamedTuple):
    """An edit that has passed every check."""

    editor: UserRow
    note: str
    step: grants.Step
    dated: Dated
    reverts: int | None = None
    """The version that it undoes for good."""


def propose(
    session: Session, editor: UserRow, terms: EditTerms, change: Callable[[Budgets], Budgets], mode: Mode, now: int
) -> EditResult:
    if mode is Mode.APPLY:
        lock_site(session)
    return carry_out(session, check(session, editor, terms, change, now), mode, now)


def revert(session: Session, editor: UserRow, terms: EditTerms, version: int, mode: Mode, now: int) -> EditResult:
    if mode is Mode.APPLY:
        lock_site(session)
    terms = terms.model_copy(update={"note": f"{terms.note} (reverts version {version})".lstrip()})
    reverts = version if dated_edits.period(terms, now) == (now, None) else None
    proposal = check(session, editor, terms, lambda old: applying.undone(session, version, old), now, reverts=reverts)
    return carry_out(session, proposal, mode, now)


def check(
    session: Session,
    editor: UserRow,
    terms: EditTerms,
    change: Callable[[Budgets], Budgets],
    now: int,
    *,
    grant: Grant | None = None,
    reverts: int | None = None,
) -> Proposal:
    """`grant` is the one that the edit makes."""
    if terms.version is not None:
        applying.check_version(session, terms.version)
    since, until = dated_edits.period(terms, now)
    old = load_budgets(session)
    new = change(old)
    moves = {old.find(source, "move_jobs"): new.find(to, "move_jobs") for source, to in terms.move_jobs.items()}
    if reverts is None:
        named = changes.named_by(terms.changes, new) if isinstance(terms, Edit) else []
        same = dated_edits.restating(session, old, new, named, is_for_later=since > now)
        step = grants.keeping_grants(session, applying.examine(session, editor, old, new, moves, same), None, grant)
        dated = Dated(since, until, step.own.patch, grant=grant)
    else:
        edit = applying.examine(session, editor, old, new, moves, overrides.restated_by(session, reverts))
        begun, granted = overrides.begun_by(session, reverts), grants.grant_of(grants.made_by(session, reverts))
        step = grants.keeping_grants(session, edit, begun.id if begun else None, granted)
        dated = Dated(since, until, step.whole.patch)
    check_room_stays(session, old, dated, now)
    return Proposal(editor, terms.note, step, dated, reverts)


def carry_out(session: Session, proposal: Proposal, mode: Mode, now: int) -> EditResult:
    """To apply it, the site must have been locked since before it was checked."""
    editor, note, step, dated, reverts = proposal
    result = EditResult(version=current_version(session), applied=False, differences=step.whole.differences)
    if mode is Mode.DRY_RUN or not result.differences:
        return result
    if mode is Mode.PREVIEW:
        result.preview = tasks.request(session, editor, step.whole, now)
        return result
    version = grants.store(session, step, editor.name, note) if dated.since == now else None
    if version:
        result.version, result.applied = version, True
    if version is None or dated.until is not None:
        result.dated = dated_edits.add(session, editor, note, step.own, dated.since, dated.until, version)
    elif reverts is None:
        overrides.make_lasting(session, version)
    else:
        overrides.record_revert(session, reverts, version)
    return result
