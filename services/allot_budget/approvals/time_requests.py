"""Handles members' requests for more GPUs. An approval is an ordinary edit, made with the approver's rights."""

from collections.abc import Iterable

from sqlmodel import Session, col, select, update

from allot_budget.approvals import grant_edits
from allot_budget.approvals.proposals import Mode
from allot_budget.edits.grants import ENDED
from allot_core.api.admission import BookingLimits
from allot_core.api.units import count
from allot_protocol.base.problems import ProblemError
from allot_protocol.base.units import from_datetime, maybe_datetime, to_datetime
from allot_protocol.models.time_requests import Approval, Decision, NewTimeRequest, TimeRequest
from allot_store import journal
from allot_store.budget_edits import APPROVED, MANAGER, Budgets, load_budgets
from allot_store.db import Database
from allot_store.repositories import joined_gpus, known_cluster, load_settings, lock_site
from allot_store.tables import DatedEditRow, GrantRow, TimeRequestRow, UserRow

OPEN, DECLINED, WITHDRAWN, EXPIRED = "open", "declined", "withdrawn", "expired"

_MOST_OPEN = 20
_ASKED = {"budget_id", "cluster", "gpus", "reason", "until"}


def ask(session: Session, user: UserRow, new: NewTimeRequest, now: int) -> TimeRequest:
    """Stores a new request. If the person has an identical one open, that one is returned instead."""
    lock_site(session)
    budgets = load_budgets(session)
    budget = budgets.find(new.budget, "budget")
    if not (user.admin or any(budgets.may_charge(user.name, key) for key in budgets.below(budget))):
        raise ProblemError(403, f"You are not a member of {new.budget}.", "Ask for a budget of yours.", "budget")
    if new.until and from_datetime(new.until) <= now:
        raise ProblemError(422, "The end has already passed.", "Choose a later one.", "until")
    row = TimeRequestRow(
        requester=user.name,
        budget_id=budget,
        cluster=known_cluster(load_settings(session), new.cluster, "cluster"),
        gpus=new.gpus,
        reason=new.reason,
        requested_at=now,
        until=from_datetime(new.until) if new.until else None,
        state=OPEN,
    )
    own = session.exec(select(TimeRequestRow).filter_by(requester=user.name, state=OPEN)).all()
    for earlier in own:
        if earlier.model_dump(include=_ASKED) == row.model_dump(include=_ASKED):
            return as_views(session, [earlier])[0]
    if len(own) >= _MOST_OPEN:
        raise ProblemError(409, f"You have {_MOST_OPEN} open requests.", "Withdraw one first.")
    grant_edits.tree_with_grant(session, row, budgets)
    session.add(row)
    session.flush()
    journal.audit(session, user.name, "request.ask", f"requests/{row.id}", budget=new.budget, gpus=new.gpus)
    return as_views(session, [row])[0]


def approve(session: Session, user: UserRow, number: int, decision: Decision, mode: Mode, now: int) -> Approval:
    row = _open(session, number, lock=mode is Mode.APPLY)
    _check_may_decide(user, row, load_budgets(session))
    result = grant_edits.approve(session, user, row, decision, mode, now)
    if mode is Mode.APPLY:
        _close(session, user, row, APPROVED, decision.note)
    return result


def decline(session: Session, user: UserRow, number: int, note: str) -> TimeRequest:
    """Declines a request, or withdraws it if it is the person's own."""
    row = _open(session, number, lock=True)
    if row.requester != user.name:
        _check_may_decide(user, row, load_budgets(session))
    _close(session, user, row, WITHDRAWN if row.requester == user.name else DECLINED, note)
    return as_views(session, [row])[0]


def expire(database: Database, now: int) -> None:
    """Marks the open requests whose end has passed as expired."""
    is_late = (col(TimeRequestRow.state) == OPEN) & (col(TimeRequestRow.until) <= now)
    with database.reading() as session:
        if session.exec(select(TimeRequestRow.id).where(is_late)).first() is None:
            return
    with database.writing() as session:
        lock_site(session)
        session.exec(update(TimeRequestRow).where(is_late).values(state=EXPIRED))


def find(session: Session, number: int) -> TimeRequestRow:
    if (row := session.get(TimeRequestRow, number)) is None:
        raise ProblemError(404, f"There is no request {number}.", "`allot budgets requests` lists them.")
    return row


def as_views(session: Session, rows: Iterable[TimeRequestRow]) -> list[TimeRequest]:
    if not (rows := list(rows)):
        return []
    budgets, bounds = load_budgets(session), BookingLimits([], load_settings(session).geography(), joined_gpus(session))
    return [_as_view(session, row, budgets, bounds) for row in rows]


def _as_view(session: Session, row: TimeRequestRow, budgets: Budgets, bounds: BookingLimits) -> TimeRequest:
    tree, grant = budgets.tree, session.get(GrantRow, row.id)
    dated = session.get(DatedEditRow, grant.dated_edit_id) if grant and grant.dated_edit_id else None
    message, has = (
        grant.message if grant else None,
        grant_edits.gpus_within_caps(bounds, tree, row.budget_id, row.cluster),
    )
    if row.state == APPROVED and grant_edits.falls_short(has, row):
        message = f"It has only {count(has, 'GPU')} at present."
    return TimeRequest(
        **row.model_dump(exclude={"id", "requested_at", "until"}),
        id=str(row.id),
        requested_at=to_datetime(row.requested_at),
        until=maybe_datetime((dated or row).until),
        budget=tree.path(row.budget_id),
        gpus_now=bounds.share_of(tree, row.budget_id, row.cluster),
        deciders=sorted(
            {name for above in tree.lineage[row.budget_id][:-1] for name in budgets.people(above, MANAGER)}
        ),
        message=message,
    )


def _open(session: Session, number: int, *, lock: bool) -> TimeRequestRow:
    if lock:
        lock_site(session)
    if (row := find(session, number)).state != OPEN:
        answer = APPROVED if row.state == ENDED else row.state
        fate = f"was {answer} by {row.decided_by}" if row.decided_by else "has expired"
        raise ProblemError(409, f"Request {number} {fate}.", "Nothing is left to do.")
    return row


def _check_may_decide(user: UserRow, row: TimeRequestRow, budgets: Budgets) -> None:
    parent = budgets.tree.budgets[row.budget_id].parent
    if not (user.admin or budgets.manages(user.name, parent)):
        who = "an admin" if parent is None else f"a manager of {budgets.tree.path(parent)}, or an admin,"
        raise ProblemError(403, f"You may not answer request {row.id}.", f"Ask {who} to answer it.")


def _close(session: Session, user: UserRow, row: TimeRequestRow, state: str, note: str) -> None:
    row.state, row.decided_by, row.answer = state, user.name, note or None
    journal.audit(session, user.name, f"request.{state}", f"requests/{row.id}", note=note)
