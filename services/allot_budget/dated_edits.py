"""Edits that begin later, or are undone at a set time. Each of the two steps is an ordinary revision."""

from sqlmodel import Session, col, select

from allot_budget import edits
from allot_budget.differences import deciders
from allot_protocol.budgets import DatedEdit, EditTerms, NewEnd
from allot_protocol.problems import ProblemError
from allot_protocol.units import from_datetime, maybe_datetime, to_datetime
from allot_store import budget_patches, journal
from allot_store.budget_patches import Patch
from allot_store.budget_tree import Budgets, load_budgets
from allot_store.database import Database
from allot_store.settings import lock_site
from allot_store.tables.api import UserRow
from allot_store.tables.budget import DatedEditRow

PENDING, ACTIVE, OVER, CANCELLED, FAILED = "pending", "active", "over", "cancelled", "failed"


def period(terms: EditTerms, now: int) -> tuple[int, int | None]:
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
    edit: edits.Examined,
    since: int,
    until: int | None,
    *,
    has_begun: bool,
) -> DatedEdit:
    row = DatedEditRow(
        author=editor.name,
        note=note,
        state=ACTIVE if has_begun else PENDING,
        since=since,
        until=until,
        patch=list(edit.patch),
        moves=edit.moves,
        differences=edit.differences,
    )
    session.add(row)
    session.flush()
    journal.audit(session, editor.name, "budgets.date", f"dated-edits/{row.id}", since=since, until=until, note=note)
    return shown(row)


def shown(row: DatedEditRow) -> DatedEdit:
    times = {"since": to_datetime(row.since), "until": maybe_datetime(row.until)}
    return DatedEdit(**row.model_dump() | times | {"id": str(row.id)})


def cancel(session: Session, user: UserRow, number: int) -> DatedEdit:
    """One that has begun is undone now. Its author may, and so may anyone who could have made it."""
    row = _locked(session, number)
    if row.author != user.name:
        _check_could_make(user, load_budgets(session), budget_patches.stored(row.patch))
    if row.state in (PENDING, ACTIVE):
        journal.audit(session, user.name, "budgets.cancel", f"dated-edits/{row.id}")
        if row.state == ACTIVE:
            _end(session, row, user.name)
        if row.state != FAILED:
            row.state = CANCELLED
    return shown(row)


def move_end(session: Session, user: UserRow, number: int, end: NewEnd, now: int) -> DatedEdit:
    row = _locked(session, number)
    _check_could_make(user, load_budgets(session), budget_patches.stored(row.patch))
    if row.state not in (PENDING, ACTIVE):
        raise ProblemError(409, f"Dated edit {number} is {row.state}.", "Make the edit again.")
    _, row.until = period(EditTerms(since=to_datetime(row.since), until=end.until), now)
    if row.until is None and row.state == ACTIVE:
        row.state = OVER
    journal.audit(session, user.name, "budgets.prolong", f"dated-edits/{row.id}", until=row.until)
    return shown(row)


def take_due_steps(database: Database, now: int) -> bool:
    """Whether the tree may have changed. Several services may do this at once."""
    with database.reading() as session:
        if _next_due(session, now) is None:
            return False
    with database.writing() as session:
        lock_site(session)
        while row := _next_due(session, now):
            if row.state == PENDING:
                _begin(session, row, now)
            else:
                _end(session, row, row.author)
    return True


def _locked(session: Session, number: int) -> DatedEditRow:
    lock_site(session)
    if (row := session.get(DatedEditRow, number)) is None:
        raise ProblemError(404, f"There is no dated edit {number}.", "`allot budgets dated` lists them.")
    return row


def _next_due(session: Session, now: int) -> DatedEditRow | None:
    """Of an end and a beginning at one time, the end goes first."""
    rows = session.exec(select(DatedEditRow).where(col(DatedEditRow.state).in_([PENDING, ACTIVE])))
    steps = [((row.since, 1, row.id) if row.state == PENDING else (row.until or 0, 0, row.id), row) for row in rows]
    return min((step for step in steps if step[0][0] <= now), default=(None, None))[1]


def _begin(session: Session, row: DatedEditRow, now: int) -> None:
    old, author = load_budgets(session), session.get_one(UserRow, row.author)
    try:
        if row.until is not None and row.until <= now:
            raise ProblemError(409, "The budget service was away for the whole of its time.", "Make it again.")
        if author.disabled:
            raise ProblemError(403, f"{author.name} is disabled.", "Someone else can make it again.")
        patch = _of_budgets_in_use(old, budget_patches.stored(row.patch))
        edit = edits.examine(session, author, old, budget_patches.applied(old, patch), row.moves)
    except ProblemError as refusal:
        row.state, row.message = FAILED, f"It could not begin. {refusal}"
        return
    if edit.differences:
        edits.store(session, edit, row.author, f"{row.note} (dated edit {row.id} begins)".lstrip())
    row.patch, row.state = list(edit.patch), OVER if row.until is None else ACTIVE


def _end(session: Session, row: DatedEditRow, actor: str) -> None:
    """What was set again since stays. If the tree cannot take its old shape, the shares still go back."""
    old, undo = load_budgets(session), budget_patches.undoing(budget_patches.stored(row.patch))
    row.state = OVER
    overridden = budget_patches.clashes(old, undo)
    _hand_on(session, overridden)
    undo = [each for each in undo if each not in overridden]
    if overridden:
        row.message = f"Left as a later edit set it: {'; '.join(edits.clash_in_words(old, e) for e in overridden[:5])}."
    try:
        edit = edits.examine(session, None, old, budget_patches.applied(old, undo), {})
    except ProblemError as refusal:
        row.state, row.message = FAILED, f"Only its shares, caps and people were undone. {refusal}"
        terms = [each for each in undo if not each.is_structural]
        edit = edits.examine(session, None, old, budget_patches.applied(old, terms), {})
    if edit.differences:
        edits.store(session, edit, actor, f"{row.note} (dated edit {row.id} ends)".lstrip())


def _hand_on(session: Session, overridden: Patch) -> None:
    """An active edit that built on this one goes back to what this one found, or else this one would last."""
    found = {(each.subject, each.before): each.after for each in overridden}
    for other in session.exec(select(DatedEditRow).where(DatedEditRow.state == ACTIVE)):
        patch = budget_patches.stored(other.patch)
        other.patch = [each._replace(before=found.get((each.subject, each.before), each.before)) for each in patch]


def _of_budgets_in_use(budgets: Budgets, patch: Patch) -> Patch:
    for clash in budget_patches.clashes(budgets, patch):
        if budgets.tree.budgets[clash.budget].archived:
            raise ProblemError(409, f"{edits.clash_in_words(budgets, clash)}.", "Make it again without that.")
    return patch


def _check_could_make(user: UserRow, budgets: Budgets, patch: Patch) -> None:
    if not (user.admin or all(budgets.manages(user.name, key) for key in deciders(budgets, patch) or [None])):
        raise ProblemError(403, "You could not have made this dated edit.", "Ask its author, or an admin.")
