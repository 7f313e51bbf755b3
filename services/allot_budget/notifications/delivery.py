"""Sends notifications by webhook and mail.

A worker claims each one for a while before sending it. Its id stays the same across tries, so a receiver can tell a
repeat.
"""

import html
import logging
import os
from collections import Counter
from collections.abc import Collection
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from email.message import EmailMessage
from email.utils import format_datetime
from typing import NamedTuple
from urllib.parse import urlsplit

import httpx
from sqlmodel import Session, col, func, select

from allot_budget.notifications import mail_server
from allot_budget.notifications.events import DROPPED, FAILED, NODE_MARK, PENDING, PROTECTION_ENDING, RECORD_MARK, SENT
from allot_core.api.model import GROUP_MARK
from allot_core.api.units import HOUR, MINUTE, SECOND
from allot_protocol.base import service_settings, units
from allot_protocol.base.problems import ProblemError
from allot_protocol.base.sockets import LOOPBACK
from allot_protocol.jobs.allowlists import SLACK, Destinations
from allot_store.db import Database
from allot_store.repositories import load_settings
from allot_store.tables import AttemptRow, JobRow, NotificationRow

FOR_ONE_PERSON = 5
"""At most this many of one person's notifications are being sent at once."""
_AT_ONCE, _TRIES = 20, 10
_LOOK_AGAIN_SECONDS = 1
_OWNER = func.coalesce(select(JobRow.owner).where(JobRow.id == NotificationRow.job_id).scalar_subquery(), "")
"""This is the owner of a notification's job, and is empty for an alert about a node."""
_CLAIM = 2 * MINUTE
_TIMEOUT_SECONDS = 10
_log = logging.getLogger(__name__)


class _Claim(NamedTuple):
    owner: str
    row: NotificationRow


class _UndeliveredError(Exception):
    def __init__(self, message: str, *, is_transient: bool) -> None:
        super().__init__(message)
        self.is_transient = is_transient


def is_any_due(session: Session, now: int) -> bool:
    due = select(NotificationRow.id).where(NotificationRow.state == PENDING, NotificationRow.due_at <= now)
    return session.exec(due.limit(1)).first() is not None


def deliver(database: Database) -> None:
    """Sends all that is due. Each finished one frees a slot, so a slow destination delays only its own person's."""
    sending: dict[Future[None], _Claim] = {}
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        while True:
            with database.writing() as session:
                claims = _claim(session, sending.values(), units.now())
                allowed = load_settings(session).notifications
            sending |= {pool.submit(_deliver_one, database, allowed, claim.row): claim for claim in claims}
            if not sending:
                return
            for done in wait(sending, _LOOK_AGAIN_SECONDS, FIRST_COMPLETED).done:
                del sending[done]
                done.result()
            service_settings.show_health()


def _claim(session: Session, sending: Collection[_Claim], now: int) -> list[_Claim]:
    """Claims the oldest notification about each job for each destination, so that they normally arrive in order."""
    is_due = (col(NotificationRow.state) == PENDING) & (col(NotificationRow.due_at) <= now)
    owners = select(_OWNER.label("owner")).where(is_due).group_by("owner").order_by(func.min(NotificationRow.at))
    taken = {(claim.row.subject, claim.row.destination) for claim in sending}
    busy, claims = Counter(claim.owner for claim in sending), list[_Claim]()
    for owner in sorted(session.exec(owners), key=busy.__getitem__):
        theirs = select(NotificationRow).where(is_due, owner == _OWNER).order_by(col(NotificationRow.at))
        slots = min(FOR_ONE_PERSON - busy[owner], _AT_ONCE - len(sending) - len(claims))
        for row in session.exec(theirs.limit(_AT_ONCE).with_for_update(of=NotificationRow)).all() if slots else ():
            if row.event == PROTECTION_ENDING and not _is_still_protected(session, row, now):
                row.state = DROPPED
            elif slots and (row.subject, row.destination) not in taken:
                row.tries, row.due_at, slots = row.tries + 1, now + _CLAIM, slots - 1
                taken.add((row.subject, row.destination))
                claims.append(_Claim(owner, row))
    return claims


def _is_still_protected(session: Session, row: NotificationRow, now: int) -> bool:
    """Says whether the attempt is still protected until the time that the warning names.

    A protection that was extended has a later warning of its own.
    """
    attempt = session.get_one(AttemptRow, (row.job_id, row.attempt))
    later = select(NotificationRow.id).where(
        NotificationRow.subject == row.subject,
        NotificationRow.event == row.event,
        NotificationRow.attempt == row.attempt,
    )
    is_replaced = session.exec(later.where(NotificationRow.at > row.at)).first() is not None
    return attempt.ended_at is None and now < attempt.protected_until + MINUTE and not is_replaced


def _deliver_one(database: Database, allowed: Destinations, row: NotificationRow) -> None:
    try:
        if not row.subject.startswith((NODE_MARK, RECORD_MARK)):  # The operator's own destinations need no leave.
            allowed.check(row.destination)
        (_post if "://" in row.destination else _mail)(row)
        row.state, row.trouble = SENT, None
    except ProblemError as refusal:
        row.state, row.trouble = FAILED, str(refusal)
    except _UndeliveredError as error:
        row.state, row.trouble = PENDING if error.is_transient and row.tries < _TRIES else FAILED, str(error)
        row.due_at = units.now() + min(HOUR, SECOND * 3 ** (row.tries - 1))
    with database.writing() as session:
        session.merge(row)
    kind, name = _about(row)
    extra = {kind if kind == "node" else f"{kind}_id": name}
    _log.info("%s %s: the notification %s is %s. %s", kind, name, row.event, row.state, row.trouble or "", extra=extra)


def _about(row: NotificationRow) -> tuple[str, str]:
    if row.subject.startswith(NODE_MARK):
        return "node", row.subject.removeprefix(NODE_MARK)
    if row.subject.startswith(RECORD_MARK):
        return "record", row.subject.removeprefix(RECORD_MARK)
    return "group" if row.subject.startswith(GROUP_MARK) else "job", row.subject


def _link(row: NotificationRow) -> str | None:
    kind, name = _about(row)
    page = {"group": f"/jobs?group={name}", "record": "/"}.get(kind, f"/{kind}s/{name}")
    return base.rstrip("/") + page if (base := os.environ.get("ALLOT_PUBLIC_URL")) else None


def _post(row: NotificationRow) -> None:
    url, link = row.destination.removeprefix(SLACK), _link(row)
    host = urlsplit(url).hostname
    body: dict[str, object]
    if row.destination.startswith(SLACK) or host == "hooks.slack.com":
        body = {"text": html.escape(row.text, quote=False) + (f" <{link}>" if link else ""), "mrkdwn": False}
    else:
        kind, name = _about(row)
        body = {"id": row.id, "event": row.event, kind: name, "attempt": row.attempt or None}
        body |= {"at": units.to_datetime(row.at).isoformat(), "text": row.text, "url": link}
    try:
        # Redirects are not followed, and the answer is not read: either could lead past what the operator allows.
        with httpx.stream(
            "POST",
            url,
            json=body,
            headers={"Idempotency-Key": row.id},
            timeout=_TIMEOUT_SECONDS,
            trust_env=host not in LOOPBACK,
        ) as answer:
            if not answer.is_success:
                is_transient = answer.is_server_error or answer.status_code in (408, 429)
                raise _UndeliveredError(f"{host} answered {answer.status_code}.", is_transient=is_transient)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise _UndeliveredError(f"{host} could not be reached ({type(error).__name__}).", is_transient=True) from None


def _mail(row: NotificationRow) -> None:
    if (server := mail_server.from_the_environment()) is None:
        cause = "The worker has no ALLOT_SMTP_URL, such as smtp://host:587. Tell an admin."
        raise _UndeliveredError(cause, is_transient=False)
    sender = server.sender
    try:
        message = EmailMessage()
        message["From"], message["To"], message["Auto-Submitted"] = sender, row.destination, "auto-generated"
        message["Subject"] = "[allot] " + " ".join(row.text.partition(". ")[0].split())[:150]
        message["Date"] = format_datetime(units.to_datetime(row.at))
        message["Message-ID"] = f"<{row.id}@{sender.rpartition('@')[2].rstrip('>')}>"
        message.set_content("\n\n".join(filter(None, [row.text, _link(row)])))
        server.send(message, _TIMEOUT_SECONDS)
    except (OSError, ValueError) as error:
        codes = [code for code, _ in getattr(error, "recipients", {}).values()] or [getattr(error, "smtp_code", 400)]
        raise _UndeliveredError(f"The mail was not taken: {error}"[:300], is_transient=min(codes) < 500) from None
