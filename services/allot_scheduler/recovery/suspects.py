"""Lists every record that the scheduler reads, by its key alone, since the rest may be unreadable."""

from collections.abc import Iterable
from typing import Any

from sqlmodel import Session, col, select

from allot_core.api.model import LIVE_BOOKING_STATES, RolloutState
from allot_scheduler.inputs.outbox import record_of
from allot_scheduler.recovery.search import Suspect
from allot_store import journal
from allot_store.repositories import live_ids
from allot_store.snapshot import RecordKey, RecordKind
from allot_store.tables import (
    BookingRow,
    BookingStatusRow,
    EarlierSettingsRow,
    JobRow,
    JobStatusRow,
    NodeRow,
    RolloutRow,
    RolloutStatusRow,
    TermsRow,
    WindowRow,
)


def list_suspects(session: Session, events: list[journal.OutboxEvent]) -> list[list[Suspect]]:
    """Returns the records in tiers.

    Those that have just changed or are cheap to do without come late, and so are blamed first.
    """
    topics = [row.topic for row in events]
    settings = _all(RecordKind.SETTINGS, ["" for _ in session.exec(select(EarlierSettingsRow.id))])
    # Newest first, so that an edit which a later one has replaced is never in force.
    edits = _all(
        RecordKind.EDIT, session.exec(select(TermsRow.version).distinct().order_by(col(TermsRow.version).desc()))
    )
    new_settings, new_edits = journal.Topic.SITE in topics, topics.count(journal.Topic.BUDGETS)
    rollouts = select(RolloutRow.id).outerjoin(RolloutStatusRow)
    bookings = select(BookingRow.id).outerjoin(BookingStatusRow)
    jobs = select(JobRow.id, JobRow.group_id, JobStatusRow.job_id).outerjoin(JobStatusRow)
    seen, unseen = list[Suspect](), list[Suspect]()
    for job_id, group, status in session.exec(jobs.where(col(JobRow.id).in_(live_ids())).order_by(col(JobRow.id))):
        (seen if status else unseen).append(Suspect(RecordKey(RecordKind.JOB, str(job_id)), group))
    tiers = [
        [] if new_settings else settings,
        edits[new_edits:],
        _all(RecordKind.HISTORY, [""]),
        _all(RecordKind.NODE, session.exec(select(NodeRow.name).order_by(col(NodeRow.name)))),
        _all(RecordKind.WINDOW, session.exec(select(WindowRow.id).where(col(WindowRow.cancelled_by).is_(None)))),
        _all(
            RecordKind.ROLLOUT, session.exec(rollouts.where(_is_live(RolloutStatusRow.state, [RolloutState.RUNNING])))
        ),
        _all(RecordKind.BOOKING, session.exec(bookings.where(_is_live(BookingStatusRow.state, LIVE_BOOKING_STATES)))),
        seen,
        settings if new_settings else [],
        edits[:new_edits],
        unseen,
    ]
    known = {each.subject for tier in tiers for each in tier}
    return [
        *tiers,
        _all(RecordKind.EVENT, (row.id for row in events if (about := record_of(row)) and about not in known)),
    ]


def _all(kind: RecordKind, keys: Iterable[object]) -> list[Suspect]:
    return [Suspect(RecordKey(kind, str(key))) for key in keys]


def _is_live(state: Any, live: Iterable[str]) -> Any:
    return col(state).is_(None) | col(state).in_(list(live))
