"""Writes and reads the outbox, through which services tell each other of changes, and writes the audit log."""

import logging
import math
import threading
import time
from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import Any, NamedTuple

import redis
from sqlalchemy import bindparam, literal_column
from sqlmodel import Session, col, delete, insert, select, update

from allot_protocol.base import units
from allot_protocol.wire import streams
from allot_store.db.database import Values, batches
from allot_store.db.prepared import Prepared
from allot_store.tables.api import SiteRow
from allot_store.tables.shared import AuditRow, OutboxRow

_BETWEEN_RINGS_SECONDS = 0.005

_log = logging.getLogger(__name__)


class Topic(StrEnum):
    """What an outbox event is about.

    Most events only say what to read again, so their order and number do not matter.
    """

    SITE = "site"
    BUDGETS = "budgets"
    NODE = "node"
    FORCE_DRAIN = "force_drain"
    REPAIR = "repair"
    WINDOWS = "windows"
    ROLLOUT = "rollout"
    BOOKING = "booking"
    FORECASTS = "forecasts"
    JOB = "job"
    GROUP = "group"
    EXTENSION = "extension"
    REQUEUE = "requeue"
    SIGNAL = "signal"
    LEDGER = "ledger"
    WATCHED_JOB = "watched_job"
    ALERT = "alert"


class OutboxEvent(NamedTuple):
    """One row of the outbox, which tells another service that something has changed."""

    id: int
    topic: str
    job_id: int | None
    details: dict[str, Any]
    at: int | None = None


FOR_SCHEDULER = [topic for topic in Topic if topic not in (Topic.LEDGER, Topic.WATCHED_JOB, Topic.ALERT)]

_POST = Prepared(insert(OutboxRow).inline(), ["topic", "job_id", "details", "at"])
_POST_JOB = Prepared(
    # A constant in the SQL itself, so that an array of thousands does not encode it for each member.
    insert(OutboxRow).values(topic=Topic.JOB.value, details=literal_column("'{}'")).inline(),
    ["job_id", "at"],
)
_AUDIT = Prepared(insert(AuditRow).inline(), ["at", "actor", "action", "subject", "details"])
_UNHANDLED = (
    select(OutboxRow.id, OutboxRow.topic, OutboxRow.job_id, OutboxRow.details)
    .add_columns(col(OutboxRow.at))
    .where(col(OutboxRow.topic).in_(bindparam("topics")))
    .order_by(col(OutboxRow.id))
    .limit(bindparam("limit"))
)
_HANDLED = delete(OutboxRow).where(col(OutboxRow.id).in_(bindparam("ids")))


def post(session: Session, topic: Topic, job_id: int | None = None, **details: Any) -> None:
    """Adds an event to the outbox, in the transaction of the change that it tells of."""
    if topic in (Topic.SITE, Topic.NODE):
        session.connection().execute(update(SiteRow).values(revision=SiteRow.revision + 1))
    row = {"topic": topic.value, "job_id": job_id, "details": details, "at": units.now()}
    _POST.for_each(session.connection(), [row])


def post_jobs(session: Session, job_ids: Iterable[int]) -> None:
    at = units.now()
    _POST_JOB.for_each(session.connection(), [{"job_id": job_id, "at": at} for job_id in job_ids])


class SchedulerBell:
    """Wakes the scheduler through Redis after a commit.

    If a ring is lost, the scheduler's next poll finds the events.
    """

    def __init__(self, connection: redis.Redis) -> None:
        self._redis, self._changed, self._due_at = connection, threading.Condition(), math.inf
        threading.Thread(target=self._ring_when_due, daemon=True).start()

    def ring(self, within_seconds: float = 0) -> None:
        """Has the scheduler woken within this time. It returns at once, so that no response waits for Redis."""
        with self._changed:
            if (due_at := time.monotonic() + within_seconds) < self._due_at:
                self._due_at = due_at
                self._changed.notify()

    def _ring_when_due(self) -> None:
        has_failed, rung_at = False, 0.0
        while True:
            with self._changed:
                while (left := max(self._due_at, rung_at + _BETWEEN_RINGS_SECONDS) - time.monotonic()) > 0:
                    self._changed.wait(None if math.isinf(left) else left)
                self._due_at, rung_at = math.inf, time.monotonic()
            try:
                self._redis.xadd(streams.INBOX, **streams.latest_only(None))
                has_failed = False
            except redis.RedisError as error:
                if not has_failed:
                    _log.warning("Could not ring the scheduler: %s", error)
                has_failed = True


def unhandled(session: Session, topics: Iterable[Topic], limit: int = 2**31 - 1) -> list[OutboxEvent]:
    """Returns the waiting events, oldest first.

    It keeps no cursor, since PostgreSQL may show a later id before an earlier one.
    """
    return [
        OutboxEvent(*row) for row in session.connection().execute(_UNHANDLED, {"topics": list(topics), "limit": limit})
    ]


def mark_handled(session: Session, rows: Iterable[OutboxEvent]) -> None:
    for ids in batches([row.id for row in rows]):
        session.connection().execute(_HANDLED, {"ids": ids})


def audit(session: Session, actor: str, action: str, subject: str, /, **details: Any) -> None:
    audit_all(session, [{"at": units.now(), "actor": actor, "action": action, "subject": subject, "details": details}])


def audit_all(session: Session, entries: Sequence[Values]) -> None:
    _AUDIT.for_each(session.connection(), entries)
