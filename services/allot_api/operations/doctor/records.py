"""Reports the records that the scheduler has set aside, because it fails on them."""

from collections.abc import Sequence

from sqlmodel import Session, col, select

from allot_api.operations.doctor.findings import failed, or_ok
from allot_core.api.units import count
from allot_protocol.models.doctor import Finding
from allot_store.snapshot import RecordKind, explain_set_aside
from allot_store.tables import SetAsideRow

_RECORDS_NAMED, _OTHERS_NAMED = 5, 50


def set_aside_rows(session: Session) -> Sequence[SetAsideRow]:
    return session.exec(select(SetAsideRow).order_by(col(SetAsideRow.since), col(SetAsideRow.name))).all()


def check_records(session: Session) -> Sequence[Finding]:
    rows, troubles = set_aside_rows(session), []
    for kind in RecordKind:
        alike = [row for row in rows if row.kind == kind]
        troubles += [failed("records", *explain_set_aside(row, session)) for row in alike[:_RECORDS_NAMED]]
        if others := [row.name for row in alike[_RECORDS_NAMED:]]:
            names = ", ".join(others[:_OTHERS_NAMED]) + ", ..." * (len(others) > _OTHERS_NAMED)
            detail = f"It has set {count(len(others), f'more {kind}')} aside: {names}."
            troubles.append(failed("records", detail, "The way out is the same."))
    return or_ok("records", "The scheduler has set nothing aside.", troubles)
