"""Members ask for more GPUs. An approval is an ordinary edit, made with the approver's rights."""

import math
from collections.abc import Iterable
from dataclasses import replace

from sqlmodel import Session, col, func, select, update

from allot_budget.proposals import Mode, propose
from allot_core.budgets import BudgetTree
from allot_core.wording import count
from allot_protocol.budgets import EditResult, EditTerms
from allot_protocol.problems import ProblemError
from allot_protocol.time_requests import NewTimeRequest, TimeRequest
from allot_protocol.units import from_datetime, maybe_datetime, to_datetime
from allot_store import journal
from allot_store.budget_tree import MANAGER, Budgets, load_budgets
from allot_store.database import Database
from allot_store.nodes import joined_gpus
from allot_store.settings import known_cluster, load_settings, lock_site
from allot_store.tables.api import UserRow
from allot_store.tables.budget import TimeRequestRow

OPEN, APPROVED, DECLINED, WITHDRAWN, EXPIRED = "open", "approved", "declined", "withdrawn", "expired"

_MOST_OPEN = 20


def ask(session: Session, user: UserRow, new: NewTimeRequest, now: int) -> TimeRequest:
    budgets = load_budgets(session)
    budget = budgets.find(new.budget, "budget")
    if not (user.admin or any(budgets.may_charge(user.name, key) for key in budgets.below(budget))):
        raise ProblemError(403, f"You are not a member of {new.budget}.", "Ask for a budget of yours.", "budget")
    if new.until and from_datetime(new.until) <= now:
        raise ProblemError(422, "The end has already passed.", "Choose a later one.", "until")
    own = select(func.count()).where(TimeRequestRow.requester == user.name, TimeRequestRow.state == OPEN)
    if session.exec(own).one() >= _MOST_OPEN:
        raise ProblemError(409, f"You have {_MOST_OPEN} open requests.", "Withdraw one first.")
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
    _granted(session, row, budgets)
    session.add(row)
    session.flush()
    journal.audit(session, user.name, "request.ask", f"requests/{row.id}", budget=new.budget, gpus=new.gpus)
    return shown(session, [row])[0]


def approve(session: Session, user: UserRow, number: int, note: str, mode: Mode, now: int) -> EditResult:
    row = _open(session, number, lock=mode is Mode.APPLY)
    _check_may_decide(user, row, load_budgets(session))
    why = f"{note or row.reason} (request {row.id} of {row.requester})"[-500:]
    terms = EditTerms(note=why, until=maybe_datetime(row.until))
    result = propose(session, user, terms, lambda old: _granted(session, row, old), mode, now)
    if mode is Mode.APPLY:
        _close(session, user, row, APPROVED, note)
    return result


def decline(session: Session, user: UserRow, number: int, note: str) -> TimeRequest:
    """One's own is withdrawn."""
    row = _open(session, number, lock=True)
    if row.requester != user.name:
        _check_may_decide(user, row, load_budgets(session))
    _close(session, user, row, WITHDRAWN if row.requester == user.name else DECLINED, note)
    return shown(session, [row])[0]


def expire(database: Database, now: int) -> None:
    """Those whose end has passed with no answer."""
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


def shown(session: Session, rows: Iterable[TimeRequestRow]) -> list[TimeRequest]:
    if not (rows := list(rows)):
        return []
    budgets, gpus = load_budgets(session), joined_gpus(session)
    parts = {cluster: budgets.tree.fractions(cluster) for cluster in {row.cluster for row in rows}}
    return [
        TimeRequest(
            **row.model_dump(exclude={"id", "requested_at", "until"}),
            id=str(row.id),
            requested_at=to_datetime(row.requested_at),
            until=maybe_datetime(row.until),
            budget=budgets.tree.path(row.budget_id),
            gpus_now=round(parts[row.cluster][row.budget_id] * gpus[row.cluster], 2),
            deciders=sorted(
                {name for above in budgets.tree.lineage[row.budget_id][:-1] for name in budgets.people(above, MANAGER)}
            ),
        )
        for row in rows
    ]


def _granted(session: Session, row: TimeRequestRow, budgets: Budgets) -> Budgets:
    """With the share that comes to those GPUs among today's siblings, and no cap of its own below them."""
    tree, capacity = budgets.tree, joined_gpus(session)[row.cluster]
    budget, path, parts = tree.budgets[row.budget_id], tree.path(row.budget_id), tree.fractions(row.cluster)
    if budget.archived:
        raise ProblemError(409, f"{path} has been archived.", "Decline the request.")
    has = float(parts[budget.id] * capacity)
    if row.gpus <= min(has, math.inf if budget.cap is None else budget.cap):
        raise ProblemError(422, f"{path} already has {count(has, 'GPU')}.", "Ask for more than that, in all.", "gpus")
    if (above := tree.tightest_cap.get(budget.parent or "")) and above[1] < row.gpus:
        cause = f"{tree.path(above[0])} is capped at {count(above[1], 'GPU')}."
        raise ProblemError(422, cause, f"Ask for fewer, or ask for {tree.path(above[0])} itself.", "gpus")
    budget = replace(budget, cap=None if budget.cap is None else max(budget.cap, math.ceil(row.gpus)))
    if row.gpus > has:
        share = _share_for(tree, row, capacity)
        is_general = len(load_settings(session).clusters) == 1 and row.cluster not in budget.cluster_shares
        in_one = {**budget.cluster_shares, row.cluster: share}
        budget = replace(budget, share=share) if is_general else replace(budget, cluster_shares=in_one)
    return Budgets(BudgetTree((tree.budgets | {budget.id: budget}).values()), budgets.roles)


def _share_for(tree: BudgetTree, row: TimeRequestRow, capacity: int) -> float:
    parent = tree.budgets[row.budget_id].parent
    whole = float(capacity * (1 if parent is None else tree.fractions(row.cluster)[parent]))
    if not whole or (share := tree.share_for(row.budget_id, row.cluster, row.gpus / whole)) is None:
        above = row.cluster if parent is None else tree.path(parent)
        remedy = "Ask for fewer." if parent is None else f"Ask for fewer, or ask for {above} itself."
        raise ProblemError(422, f"All of {above} comes to {count(whole, 'GPU')}.", remedy, "gpus")
    return min(float(f"{share:.4g}"), 1e9)


def _open(session: Session, number: int, *, lock: bool) -> TimeRequestRow:
    if lock:
        lock_site(session)
    if (row := find(session, number)).state != OPEN:
        fate = f"was {row.state} by {row.decided_by}" if row.decided_by else "has expired"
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
