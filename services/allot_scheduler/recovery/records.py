"""Stores which records are set aside, and alerts the admins to each new one."""

import logging
from collections.abc import Set

from sqlmodel import Session, col, delete, update

from allot_core.api.model import BookingState, NodeState
from allot_scheduler.recovery.search import Culprits
from allot_store import journal
from allot_store.snapshot import RecordKey, RecordKind, SetAside, describe_error, explain_set_aside, set_aside_records
from allot_store.tables import BookingStatusRow, NodeStatusRow, OutboxRow, PromiseRow, SetAsideRow

_ALERTS_AT_ONCE = 5

_log = logging.getLogger(__name__)


def store_set_aside(session: Session, kept: Set[RecordKey], culprits: Culprits, now: int) -> None:
    """Takes back whatever is neither kept nor a culprit, and raises an alert for each culprit that is new."""
    stored = set_aside_records(session)
    for kind, name in stored - kept - culprits.keys():
        session.exec(delete(SetAsideRow).where(col(SetAsideRow.kind) == kind, col(SetAsideRow.name) == name))
        _log.info("No longer set aside: %s %s", kind, name)
    new = {subject: error for subject, error in culprits.items() if subject not in stored}
    rows = [
        SetAsideRow(kind=kind, name=name, since=now, error=describe_error(error)) for (kind, name), error in new.items()
    ]
    session.add_all(rows)
    for row, error in list(zip(rows, new.values(), strict=True))[:_ALERTS_AT_ONCE]:
        more = f" `allot doctor` names the {len(rows) - 1:,} others." if len(rows) > _ALERTS_AT_ONCE else ""
        text = f"{' '.join(explain_set_aside(row, session))}{more}"
        _log.error("%s", text, exc_info=error)
        journal.post(
            session, journal.Topic.ALERT, about=f"{row.kind} {row.name}".strip(), at=now, kind="set_aside", text=text
        )
    _give_up_claims(session, SetAside(session, new))


def _give_up_claims(session: Session, new: SetAside) -> None:
    """Drops the promises and booked GPUs of records that are set aside.

    Those go to others, so the records must not come back with them.
    """
    session.exec(delete(PromiseRow).where(new.covers(RecordKind.JOB, PromiseRow.job_id)))
    empty = {"state": BookingState.SHORT, "message": "The scheduler has set it aside.", "held_gpus": 0, "stakes": []}
    session.exec(
        update(BookingStatusRow).where(new.covers(RecordKind.BOOKING, BookingStatusRow.booking_id)).values(empty)
    )
    away = {"reachable": False, "state": NodeState.NEEDS_HUMAN, "idle_gpus": 0}
    session.exec(update(NodeStatusRow).where(new.covers(RecordKind.NODE, NodeStatusRow.name)).values(away))
    session.exec(delete(OutboxRow).where(new.covers(RecordKind.EVENT, OutboxRow.id)))
