"""Usage reports. The request is a row, so a task that is lost or repeated does no harm."""

import secrets

from sqlmodel import Session, col, delete, select, update

from allot_budget.usage import checked, usage
from allot_core.policy import DAY, SECOND
from allot_protocol.problems import ProblemError
from allot_protocol.units import to_datetime
from allot_protocol.usage import Report, UsageQuery
from allot_store import journal
from allot_store.database import Database
from allot_store.tables.api import UserRow
from allot_store.tables.budget import ReportRow

PENDING, READY, FAILED = "pending", "ready", "failed"

_KEPT_DAYS = 7
_OVERDUE = 5 * SECOND


def request(session: Session, user: UserRow, query: UsageQuery, now: int) -> ReportRow:
    session.exec(delete(ReportRow).where(col(ReportRow.requested_at) < now - _KEPT_DAYS * DAY))
    asked = checked(session, query, now).model_dump(mode="json")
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


def shown(report: ReportRow) -> Report:
    requested_at = to_datetime(report.requested_at)
    return Report(id=report.id, state=report.state, requested_at=requested_at, message=report.message)


def overdue(session: Session, now: int) -> list[str]:
    late = select(ReportRow.id).where(ReportRow.state == PENDING, ReportRow.requested_at < now - _OVERDUE)
    return list(session.exec(late))


def build(database: Database, report_id: str, now: int) -> None:
    with database.reading() as session:
        report = session.get(ReportRow, report_id)
        if report is None or report.state != PENDING:
            return
        try:
            answer = usage(session, UsageQuery.model_validate(report.query), now)
            result = {"state": READY, "as_csv": answer.as_csv(), "as_json": answer.model_dump_json()}
        except ProblemError as error:
            result = {"state": FAILED, "message": str(error)}
    with database.writing() as session:
        session.exec(update(ReportRow).where(col(ReportRow.id) == report_id).values(result))
