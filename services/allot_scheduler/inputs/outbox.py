"""Reads the scheduler's events from the outbox.

Those about records that are set aside stay there until the records are taken back.
"""

from collections.abc import Iterable

from sqlalchemy import select
from sqlmodel import Session, col

from allot_core.api.model import Attempt
from allot_core.api.scheduling import Site
from allot_scheduler.inputs.outbox_events import needs_rebuild
from allot_store import journal
from allot_store.journal import OutboxEvent, Topic
from allot_store.snapshot import RecordKey, RecordKind, SetAside, is_among
from allot_store.tables import OutboxRow

EVENTS_AT_ONCE = 1000

_EVENTS = select(*(getattr(OutboxRow, name) for name in OutboxEvent._fields)).where(
    col(OutboxRow.topic).in_(journal.FOR_SCHEDULER)
)
_REQUEUES = select(col(OutboxRow.details)).where(col(OutboxRow.topic) == Topic.REQUEUE.value)
_ABOUT = {
    Topic.EXTENSION: (RecordKind.JOB, "job"),
    Topic.REQUEUE: (RecordKind.JOB, "job"),
    Topic.SIGNAL: (RecordKind.JOB, "job"),
    Topic.NODE: (RecordKind.NODE, "name"),
    Topic.FORCE_DRAIN: (RecordKind.NODE, "name"),
    Topic.REPAIR: (RecordKind.NODE, "name"),
    Topic.BOOKING: (RecordKind.BOOKING, "id"),
    Topic.ROLLOUT: (RecordKind.ROLLOUT, "id"),
}
_FIRST_IN_A_BACKLOG = (Topic.BUDGETS, Topic.BOOKING, Topic.NODE, Topic.SITE, Topic.REQUEUE)
"""A plan that was made before these were read would end bookings and attempts under the wrong terms."""
_MAY_MEND = {Topic.BUDGETS: RecordKind.EDIT, Topic.WINDOWS: RecordKind.WINDOW}


class StaleError(Exception):
    """The scheduler must be built again from the database."""


def record_of(row: OutboxEvent) -> RecordKey | None:
    """Returns the record that an event is about, or None if the event only says to read a whole table again."""
    if row.job_id is not None:
        return RecordKey(RecordKind.JOB, str(row.job_id))
    if about := _ABOUT.get(Topic(row.topic)):
        return RecordKey(about[0], str(row.details.get(about[1])))
    return None


class Outbox:
    """Reads the outbox in batches, and raises `StaleError` for an event that calls for a rebuild."""

    def __init__(self, session: Session, aside: SetAside, last: int | None) -> None:
        """The session must be the one in which the site is loaded. Events with an id above `last` are not read."""
        self._aside = aside
        waiting = journal.unhandled(session, journal.FOR_SCHEDULER if aside else [Topic.SITE])
        self._there_at_first = {row.id for row in waiting}
        self._wanted = [] if last is None else [col(OutboxRow.id) <= last]
        if deferred := [row.id for row in waiting if self._is_deferred(row)]:
            self._wanted.append(~is_among(OutboxRow.id, deferred))

    def read(self, session: Session, site: Site) -> list[OutboxEvent]:
        if self._wanted:
            query = _EVENTS.where(*self._wanted).order_by(col(OutboxRow.id)).limit(EVENTS_AT_ONCE)
            events = [OutboxEvent(*row) for row in session.connection().execute(query)]
        else:
            events = journal.unhandled(session, journal.FOR_SCHEDULER, EVENTS_AT_ONCE)
        if len(events) == EVENTS_AT_ONCE:
            query = _EVENTS.where(*self._wanted, col(OutboxRow.topic).in_(_FIRST_IN_A_BACKLOG)).order_by(
                col(OutboxRow.id)
            )
            first = [OutboxEvent(*row) for row in session.connection().execute(query)]
            events = (
                first
                + [row for row in events if row.topic not in _FIRST_IN_A_BACKLOG][: max(0, len(events) - len(first))]
            )
        later = [row for row in events if row.id not in self._there_at_first]
        self._there_at_first.difference_update(row.id for row in events)  # SQLite uses an id again.
        if needs_rebuild(session, site, later) or (self._aside and any(map(self._may_mend, later))):
            raise StaleError
        return events

    def check_no_requeue_is_missed(self, session: Session, ended: Iterable[Attempt]) -> None:
        """Raises `StaleError` if a request to requeue one of these attempts was accepted since the last reading.

        Call it in the transaction that stores their ends, after their jobs' rows are written: the API locks those.
        """
        attempts = {(attempt.job.id, attempt.number) for attempt in ended if attempt.requeued_by is None}
        asked = session.connection().execute(_REQUEUES.where(*self._wanted) if self._wanted else _REQUEUES).scalars()
        if not attempts.isdisjoint([(str(each.get("job")), each.get("attempt")) for each in asked]):
            raise StaleError

    def _is_deferred(self, row: OutboxEvent) -> bool:
        about = record_of(row)
        return about is not None and (about in self._aside or RecordKey(RecordKind.EVENT, str(row.id)) in self._aside)

    def _may_mend(self, row: OutboxEvent) -> bool:
        kind = _MAY_MEND.get(Topic(row.topic))
        return bool(self._aside.names(kind)) if kind else self._is_deferred(row)
