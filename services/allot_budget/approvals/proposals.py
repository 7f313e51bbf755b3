"""Checks an edit that someone sends, and then applies it, schedules it, previews it or only describes it."""

from collections.abc import Callable
from enum import StrEnum
from typing import NamedTuple

from sqlmodel import Session

from allot_budget.edits import applying, dated_edits, grants, overrides
from allot_budget.edits.booking_checks import check_bookings_fit
from allot_budget.previews import tasks
from allot_core.api.shares import Grant
from allot_protocol.models.budget_edits import Edit, EditResult, EditTerms
from allot_store.budget_edits import Budgets, FutureEdit, current_version, load_budgets, named_by
from allot_store.repositories import lock_site
from allot_store.tables import UserRow


class Mode(StrEnum):
    """Says whether an edit is applied, only described, or simulated on the last week's jobs."""

    APPLY = "apply"
    DRY_RUN = "dry_run"
    PREVIEW = "preview"


class Proposal(NamedTuple):
    """A proposal is an edit that has passed every check."""

    editor: UserRow
    note: str
    step: grants.AdjustedEdit
    dated: FutureEdit
    reverts: int | None = None
    """This is the version that the edit undoes permanently, if it is a revert."""


def propose(
    session: Session, editor: UserRow, terms: EditTerms, change: Callable[[Budgets], Budgets], mode: Mode, now: int
) -> EditResult:
    """Checks the edit that `change` makes to the current tree, and carries it out in the given mode."""
    if mode is Mode.APPLY:
        lock_site(session)
    return carry_out(session, check(session, editor, terms, change, now), mode, now)


def revert(session: Session, editor: UserRow, terms: EditTerms, version: int, mode: Mode, now: int) -> EditResult:
    if mode is Mode.APPLY:
        lock_site(session)
    terms = terms.model_copy(update={"note": f"{terms.note} (reverts version {version})".lstrip()})
    reverts = version if dated_edits.period(terms, now) == (now, None) else None
    proposal = check(
        session, editor, terms, lambda old: applying.tree_without_edit(session, version, old), now, reverts=reverts
    )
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
    """Validates an edit, or raises the reason why not.

    `grant` is the grant that the edit makes, if it is an approval.
    """
    if terms.version is not None:
        applying.check_version(session, terms.version)
    since, until = dated_edits.period(terms, now)
    old = load_budgets(session)
    new = change(old)
    moves = {old.find(source, "move_jobs"): new.find(to, "move_jobs") for source, to in terms.move_jobs.items()}
    if reverts is None:
        named = named_by(terms.changes, new) if isinstance(terms, Edit) else []
        same = dated_edits.restated_fields(session, old, new, named, is_for_later=since > now)
        step = grants.adjust_for_grants(
            session, applying.validate_edit(session, editor, old, new, moves, same), None, grant
        )
        dated = FutureEdit(since, until, step.own.patch, grant=grant)
    else:
        edit = applying.validate_edit(session, editor, old, new, moves, overrides.restated_by(session, reverts))
        begun, granted = overrides.begun_by(session, reverts), grants.grant_of(grants.made_by(session, reverts))
        step = grants.adjust_for_grants(session, edit, begun.id if begun else None, granted)
        dated = FutureEdit(since, until, step.whole.patch)
    check_bookings_fit(session, old, dated, now)
    return Proposal(editor, terms.note, step, dated, reverts)


def carry_out(session: Session, proposal: Proposal, mode: Mode, now: int) -> EditResult:
    """Carries out a checked edit. To apply it, the site must have been locked since before it was checked."""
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
        overrides.make_permanent(session, version)
    else:
        overrides.record_revert(session, reverts, version)
    return result
