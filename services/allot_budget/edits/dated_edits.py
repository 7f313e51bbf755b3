"""Handles edits that begin later or are undone at a set time. The beginning and the end are ordinary revisions."""

from collections.abc import Iterable

from sqlmodel import Session, col, select

from allot_budget.edits import applying, grants, overrides
from allot_budget.edits.booking_checks import rechecking_bookings
from allot_budget.edits.differences import could_make
from allot_budget.edits.overrides import CANCELLED, active_edits
from allot_budget.edits.revert import revert_dated_edit
from allot_protocol.base import units
from allot_protocol.base.problems import ProblemError
from allot_protocol.base.units import from_datetime, maybe_datetime, to_datetime
from allot_protocol.models.budget_edits import DatedEdit, EditTerms, NewEnd
from allot_protocol.models.preconditions import check_expected
from allot_store import journal
from allot_store.budget_edits import ACTIVE, PENDING, Budgets, load_budgets, overridden_aspects
from allot_store.budget_edits import patches as budget_patches
from allot_store.budget_edits.patches import Alteration, Patch, aspects
from allot_store.db import Database
from allot_store.repositories import lock_site
from allot_store.tables import DatedEditRow, UserRow

OVER, FAILED = "over", "failed"


def period(terms: EditTerms, now: int) -> tuple[int, int | None]:
    """Returns when an edit begins and, if it is temporary, when it ends."""
    since = max(now, from_datetime(terms.since)) if terms.since else now
    until = from_datetime(terms.until) if terms.until else None
    if until is not None and until <= since:
        cause = "The end is not after the beginning." if since > now else "The end has already passed."
        raise ProblemError(422, cause, "Choose a later one.", "until")
    return since, until


def add(
    session: Session,
    editor: UserRow,
    note: str,
    edit: applying.ValidatedEdit,
    since: int,
    until: int | None,
    version: int | None,
) -> DatedEdit:
    """Stores a dated edit. If it has already begun, `version` is the revision that began it."""
    row = DatedEditRow(
        author=editor.name,
        note=note,
        state=ACTIVE if version else PENDING,
        version=version,
        since=since,
        until=until,
        patch=list(edit.patch),
        moves=edit.moves,
        differences=edit.differences,
    )
    session.add(row)
    session.flush()
    journal.audit(session, editor.name, "budgets.date", f"dated-edits/{row.id}", since=since, until=until, note=note)
    return as_view(row)


def restated_fields(
    session: Session, old: Budgets, new: Budgets, named: Iterable[tuple[str, str]], *, is_for_later: bool
) -> Patch:
    """Returns the fields that an edit names but leaves unchanged, where setting them still decides something.

    That is so when the edit is for later, or when a dated edit has set the value only for a time.
    """
    patches = (
        budget_patches.without(budget_patches.stored(row.patch), overridden_aspects(row))
        for row in active_edits(session)
    )
    for_a_time = {each.subject for patch in patches for each in patch}
    values = (
        Alteration(key, aspect, *(aspects(tree, key).get(aspect) for tree in (old, new))) for key, aspect in named
    )
    same = (each for each in values if each.before == each.after and each.budget in old.tree.budgets)
    return [each for each in same if is_for_later or each.subject in for_a_time]


def as_view(row: DatedEditRow) -> DatedEdit:
    times = {"since": to_datetime(row.since), "until": maybe_datetime(row.until)}
    return DatedEdit(**row.model_dump() | times | {"id": str(row.id)})


def may_cancel(user: UserRow, budgets: Budgets, row: DatedEditRow) -> bool:
    """Says whether the user may cancel a dated edit.

    Whoever could make it may, and until it begins so may its author.
    """
    is_own = row.author == user.name and row.state != ACTIVE
    return is_own or could_make(user, budgets, budget_patches.stored(row.patch))


def cancel(session: Session, user: UserRow, number: int) -> DatedEdit:
    """Cancels a dated edit. If it has begun, it is undone now."""
    row = _locked(session, number)
    if not may_cancel(user, load_budgets(session), row):
        raise _not_yours()
    if row.state in (PENDING, ACTIVE):
        journal.audit(session, user.name, "budgets.cancel", f"dated-edits/{row.id}")
        with rechecking_bookings(session, units.now()):
            if row.state == ACTIVE:
                _end(session, row, user.name, f"{user.name} cancelled it.")
            if row.state != FAILED:
                row.state = CANCELLED
    return as_view(row)


def move_end(session: Session, user: UserRow, number: int, end: NewEnd, now: int) -> DatedEdit:
    row = _locked(session, number)
    if not could_make(user, load_budgets(session), budget_patches.stored(row.patch)):
        raise _not_yours()
    if row.state not in (PENDING, ACTIVE):
        raise ProblemError(409, f"Dated edit {number} is {row.state}.", "Make the edit again.")
    check_expected(end.expected, {"until": maybe_datetime(row.until)}, {"until": end.until})
    with rechecking_bookings(session, now):
        _, row.until = period(EditTerms(since=to_datetime(row.since), until=end.until), now)
        if row.until is None and row.state == ACTIVE:
            row.state = OVER
            if row.version:
                overrides.make_permanent(session, row.version)
    journal.audit(session, user.name, "budgets.prolong", f"dated-edits/{row.id}", until=row.until)
    return as_view(row)


def take_due_steps(database: Database, now: int) -> bool:
    """Begins and ends the dated edits that are due, and returns whether the tree may have changed.

    Several services may do this at once.
    """
    with database.reading() as session:
        if _next_due(session, now) is None:
            return False
    while True:
        with database.writing() as session:
            lock_site(session)
            if (row := _next_due(session, now)) is None:
                return True
            step = "begin" if row.state == PENDING else "end"
            try:
                with session.begin_nested():
                    _begin(session, row, now) if step == "begin" else _end(
                        session, row, row.author, "Its time is over.", row.until
                    )
            except ProblemError as refusal:
                row.state, row.message = FAILED, f"It could not {step}. {refusal}"


def _locked(session: Session, number: int) -> DatedEditRow:
    lock_site(session)
    if (row := session.get(DatedEditRow, number)) is None:
        raise ProblemError(404, f"There is no dated edit {number}.", "`allot budgets dated` lists them.")
    return row


def _next_due(session: Session, now: int) -> DatedEditRow | None:
    """Returns the dated edit whose step is due first. An end goes before a beginning at the same time."""
    rows = session.exec(select(DatedEditRow).where(col(DatedEditRow.state).in_([PENDING, ACTIVE])))
    steps = [((row.since, 1, row.id) if row.state == PENDING else (row.until or 0, 0, row.id), row) for row in rows]
    return min((step for step in steps if step[0][0] <= now), default=(None, None))[1]


def _begin(session: Session, row: DatedEditRow, now: int) -> None:
    old, author, patch = load_budgets(session), session.get_one(UserRow, row.author), budget_patches.stored(row.patch)
    if row.until is not None and row.until <= now:
        raise ProblemError(409, "The budget service was away for the whole of its time.", "Make it again.")
    if author.disabled:
        raise ProblemError(403, f"{author.name} is disabled.", "Someone else can make it again.")
    for clash in budget_patches.clashes(old, patch):
        if old.tree.budgets[clash.budget].archived:
            raise ProblemError(409, f"{applying.describe_conflict(old, clash)}.", "Make it again without that.")
    new, named = budget_patches.applied(old, patch), (each.subject for each in patch if not each.is_structural)
    edit = applying.validate_edit(
        session, author, old, new, row.moves, restated_fields(session, old, new, named, is_for_later=False)
    )
    step = grants.adjust_for_grants(session, edit, row.id, None)
    row.version = grants.store(
        session, step, row.author, f"{row.note} (dated edit {row.id} begins)".lstrip(), row.since
    )
    row.patch, row.state = list(edit.patch), OVER if row.until is None else ACTIVE
    if row.version and row.until is None:
        overrides.make_permanent(session, row.version)


def _end(session: Session, row: DatedEditRow, actor: str, why: str, due: int | None = None) -> None:
    old, patch = load_budgets(session), budget_patches.stored(row.patch)
    undo, lasting = overrides.rebase_later_edits(session, row)
    if not could_make(user := session.get_one(UserRow, actor), old, patch):
        undo = [each for each in undo if not (each.aspect.startswith(budget_patches.ROLE_OF) and each.after)]
    edit, left, is_whole = revert_dated_edit(session, user, old, undo, lasting, f"dated-{row.id}")
    row.state, row.message = OVER if is_whole else FAILED, " ".join(left[:5]) or None
    if grant := grants.made_by(session, row.version):
        grants.end(session, grant, why)
    step = grants.adjust_for_grants(session, edit, row.id, grants.grant_of(grant))
    grants.store(session, step, actor, f"{row.note} (dated edit {row.id} ends)".lstrip(), due)


def _not_yours() -> ProblemError:
    return ProblemError(403, "You could not have made this dated edit.", "Ask someone who could, or an admin.")
