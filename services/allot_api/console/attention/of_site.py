"""Finds concerns about the site itself in the doctor's findings, the alerts, and the records that are set aside."""

from collections.abc import Iterator, Sequence

from sqlmodel import Session, func, select

from allot_api.console.attention.concerns import Button, Concern, Link, Urgency, truncated
from allot_api.operations import metrics
from allot_api.operations.doctor.storage import MAKE_ROOM
from allot_core.api.units import DAY, count
from allot_protocol.models.doctor import Finding
from allot_store.snapshot import RecordKind, explain_set_aside
from allot_store.tables import RevisionRow, SetAsideRow

# As in infra/prometheus/alerts.yml.
_LONGEST_BACKLOG, _BACKUP_EVERY = 1000, 2 * DAY

_LISTED_SINGLY = ("nodes", "records")
_PEOPLE_LINKED = 3


def of_findings(findings: Sequence[Finding]) -> Iterator[Concern]:
    for each in findings:
        urgency = Urgency.FAILING if each.verdict == "failed" else Urgency.TO_LOOK_AT
        if each.people:
            links = [Link(f"Map {name}", f"/people/{name}") for name in each.people[:_PEOPLE_LINKED]]
            yield Concern(urgency, f"{count(len(each.people), 'member')} cannot run jobs", each.detail, links=links)
        elif each.verdict != "ok" and each.check not in _LISTED_SINGLY:
            buttons = [Button("Prune…", "prune")] if each.remedy == MAKE_ROOM else []
            yield Concern(urgency, each.detail.removesuffix("."), each.remedy, buttons=buttons)


def of_alerts(session: Session, now: int) -> Iterator[Concern]:
    """Yields a concern for each Prometheus alert that would fire now and that the doctor does not cover."""
    if (backlog := metrics.backlog(session)) > _LONGEST_BACKLOG:
        detail = (
            "The scheduler or the budget service is away or slow. Read their logs, and look at the database's load."
        )
        yield Concern(Urgency.TO_LOOK_AT, f"{backlog:,} changes wait to be taken in", detail)
    if failed := metrics.failed_notifications(session, now):
        detail = "The worker's log has the reason for each. Check `ALLOT_SMTP_URL`, or the webhook."
        yield Concern(Urgency.TO_LOOK_AT, f"{count(failed, 'notification')} failed in the last hour", detail)
    backed_up_at = metrics.last_backup(session)
    if (backed_up_at or session.exec(select(func.min(RevisionRow.at))).one()) < now - _BACKUP_EVERY:
        title = "The last backup is over two days old" if backed_up_at else "Allot has made no backup of this site"
        detail = "Run `allot backup FILE` on the site's host, or see `systemctl status allot-backup` there."
        yield Concern(Urgency.TO_LOOK_AT, title, detail, backed_up_at or None)


def of_set_aside(rows: Sequence[SetAsideRow]) -> Iterator[Concern]:
    for kind in RecordKind:
        alike = [row for row in rows if row.kind == kind]
        yield from truncated([*map(_of_record, alike)], len(alike), f"records of the kind {kind} are set aside")


def _of_record(row: SetAsideRow) -> Concern:
    """Describes a record that is set aside. It names a command only where the console has no remedy of its own."""
    name, (detail, way_out) = row.name, explain_set_aside(row)
    buttons = {
        RecordKind.NODE: [Button("Try it again", "resume", name), Button("Remove…", "remove", name)],
        RecordKind.WINDOW: [Button("Cancel…", "cancel_window", name)],
        RecordKind.ROLLOUT: [Button("Cancel it", "cancel_rollout", name)],
    }.get(RecordKind(row.kind), [])
    links = {
        RecordKind.JOB: [Link("Cancel or change it", f"/jobs/{name}")],
        RecordKind.EDIT: [Link("Revert it", "/history")],
        RecordKind.BOOKING: [Link("Cancel it", "/bookings")],
    }.get(RecordKind(row.kind), [])
    title = "The scheduler cannot work" if row.kind == RecordKind.SITE else f"Set aside: {row.kind} {name}".strip()
    return Concern(
        Urgency.FAILING, title, detail if buttons or links else f"{detail} {way_out}", row.since, buttons, links
    )
