"""Builds usage reports in the worker. Each request is a database row, so a lost or repeated task does no harm."""

import logging
import secrets

from sqlmodel import Session, col, delete, func, select, update

from allot_budget.accounting.usage import usage, validate_query
from allot_core.api.units import DAY, SECOND
from allot_protocol.base.problems import ProblemError
from allot_protocol.base.units import to_datetime
from allot_protocol.models.usage import Report, UsageQuery
from allot_store import journal
from allot_store.db import Database, DatabaseAwayError
from allot_store.repositories import lock_enabled
from allot_store.tables import ReportRow, UserRow

PENDING, READY, FAILED = "pending", "ready", "failed"

MOST_PENDING = 5
"""One person may have this many reports waiting, so that nobody else's waits behind more."""
_KEPT_DAYS = 7
_OVERDUE = 5 * SECOND

_log = logging.getLogger(__name__)


def request(session: Session, user: UserRow, query: UsageQuery, now: int) -> ReportRow:
    session.exec(delete(ReportRow).where(col(ReportRow.requested_at) < now - _KEPT_DAYS * DAY))
    lock_enabled(session, user.name)
    pending = select(func.count()).where(ReportRow.owner == user.name, ReportRow.state == PENDING)
    if session.exec(pending).one() >= MOST_PENDING:
        cause = f"{MOST_PENDING} reports of yours are still being built, which is the limit for one person."
        raise ProblemError(429, cause, "Wait for one. If this lasts, ask an admin whether the worker runs.")
    asked = validate_query(session, query, now).model_dump(mode="json")
    report = ReportRow(id=secrets.token_hex(8), owner=user.name, query=asked, requested_at=now, state=PENDING)
    session.add(report)
    journal.audit(session, user.name, "report.request", f"reports/{report.id}", **asked)
    return report


def find(session: Session, user: UserRow, report_id: str) -> ReportRow:
    report = session.get(ReportRow, report_id)
    if report is None or not (user.admin or report.owner == user.name):
        remedy = f"Reports are kept for {_KEPT_DAYS} days. Ask for a new one."
        raise ProblemError(404, f"You have no report {report_id!r}.", remedy)
    return report


def as_view(report: ReportRow) -> Report:
    requested_at = to_datetime(report.requested_at)
    return Report(id=report.id, state=report.state, requested_at=requested_at, message=report.message)


def overdue(session: Session, now: int) -> list[str]:
    """Returns the ids of the reports that have waited so long that their task may have been lost."""
    late = select(ReportRow.id).where(ReportRow.state == PENDING, ReportRow.requested_at < now - _OVERDUE)
    return list(session.exec(late))


def build(database: Database, report_id: str, now: int) -> None:
    try:
        with database.reading() as session:
            report = session.get(ReportRow, report_id)
            if report is None or report.state != PENDING:
                return
            answer = usage(session, UsageQuery.model_validate(report.query), now)
        result = {"state": READY, "as_csv": answer.as_csv(), "as_json": answer.model_dump_json()}
    except DatabaseAwayError:
        raise
    except ProblemError as error:
        result = {"state": FAILED, "message": str(error)}
    except Exception:
        # Left pending, it would keep one of its owner's places for a week.
        _log.exception("Report %s failed", report_id)
        result = {"state": FAILED, "message": "It could not be built. The worker's log has the cause."}
    with database.writing() as session:
        session.exec(update(ReportRow).where(col(ReportRow.id) == report_id).values(result))
