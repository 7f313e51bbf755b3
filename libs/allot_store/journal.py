"""The outbox and the audit log."""

import logging
from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import Any

import redis
from sqlmodel import Session, col, delete, select

from allot_protocol import streams, units
from allot_store.database import batches
from allot_store.tables.journals import AuditRow, OutboxRow

_log = logging.getLogger(__name__)


class Topic(StrEnum):
    """All but a forced drain and a resume only say what to read again, so their order and number do not matter."""

    SITE = "site"
    BUDGETS = "budgets"
    NODE = "node"
    FORCE_DRAIN = "force_drain"
    JOB = "job"
    LEDGER = "ledger"


FOR_SCHEDULER = [topic for topic in Topic if topic is not Topic.LEDGER]


def post(session: Session, topic: Topic, job_id: int | None = None, **details: Any) -> None:
    session.add(OutboxRow(topic=topic, job_id=job_id, details=details))


def ring(connection: redis.Redis) -> None:
    """Tell the scheduler to look, after the commit. If this is lost, its next sweep finds the rows."""
    try:
        connection.xadd(streams.INBOX, **streams.latest_only(None))
    except redis.RedisError as error:
        _log.warning("Could not ring the scheduler: %s", error)


def unhandled(session: Session, topics: Iterable[Topic], limit: int | None = None) -> Sequence[OutboxRow]:
    """Not `id > cursor`: PostgreSQL may show a later id before an earlier one."""
    rows = select(OutboxRow).where(col(OutboxRow.topic).in_(topics))
    return session.exec(rows.order_by(col(OutboxRow.id)).limit(limit)).all()


def mark_handled(session: Session, rows: Iterable[OutboxRow]) -> None:
    for ids in batches([row.id for row in rows]):
        session.exec(delete(OutboxRow).where(col(OutboxRow.id).in_(ids)))


def audit(session: Session, actor: str, action: str, subject: str, /, **details: Any) -> None:
    session.add(AuditRow(at=units.now(), actor=actor, action=action, subject=subject, details=details))
