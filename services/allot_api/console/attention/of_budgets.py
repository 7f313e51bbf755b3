"""Finds requests that wait for an answer, and edits, bookings and jobs that cannot get what was meant for them."""

from collections.abc import Iterator

from sqlmodel import Session, col, func, select

from allot_api.console.attention.concerns import Concern, Link, Urgency, truncated
from allot_api.console.framework.rendering import link
from allot_core.api.explain import WaitReason
from allot_core.api.model import BookingState, JobState
from allot_core.api.units import DAY, count, listed, moment
from allot_store.budget_edits import MANAGER, Budgets
from allot_store.tables import BookingStatusRow, DatedEditRow, JobStatusRow, TimeRequestRow, WaitRow


def of_requests(session: Session, budgets: Budgets) -> list[Concern]:
    waiting = select(TimeRequestRow).where(TimeRequestRow.state == "open").order_by(col(TimeRequestRow.id))
    rows = [row for row in session.exec(waiting) if row.budget_id in budgets.tree.budgets]
    concerns = [_of_request(row, budgets) for row in rows]
    return truncated(concerns, len(concerns), "requests", [Link("Show them", "/requests")])


def _of_request(row: TimeRequestRow, budgets: Budgets) -> Concern:
    managers = {name for key in budgets.tree.lineage[row.budget_id][:-1] for name in budgets.people(key, MANAGER)}
    who = f"{listed(sorted(managers))} may answer it too" if managers else "Only an admin can answer it"
    return Concern(
        Urgency.TO_DECIDE,
        f"{row.requester} asks for {count(row.gpus, 'GPU')} for {budgets.tree.path(row.budget_id)}",
        f"{f'Until {moment(row.until)}' if row.until else 'For good'}. {who}. Why: {row.reason}",
        row.requested_at,
        links=[Link("Answer", f"/requests/{row.id}")],
    )


def of_dated_edits(session: Session, now: int) -> list[Concern]:
    """Returns a concern for each dated edit that has failed in the last week."""
    is_recent = func.coalesce(DatedEditRow.until, DatedEditRow.since) > now - 7 * DAY
    failed = select(DatedEditRow.id, DatedEditRow.message).where(DatedEditRow.state == "failed", is_recent)
    history = [Link("Open the history", "/history")]
    concerns = [
        Concern(Urgency.TO_LOOK_AT, f"Dated edit {key} could not be carried out in full", why or "", links=history)
        for key, why in session.exec(failed.order_by(col(DatedEditRow.id)))
    ]
    return truncated(concerns, len(concerns), "such edits", history)


def of_bookings(session: Session) -> list[Concern]:
    short = select(BookingStatusRow.booking_id, BookingStatusRow.message).order_by(col(BookingStatusRow.booking_id))
    bookings = [Link("Open the bookings", "/bookings")]
    concerns = [
        Concern(Urgency.FAILING, f"Booking {key} holds fewer GPUs than it should", why, links=bookings)
        for key, why in session.exec(short.where(BookingStatusRow.state == BookingState.SHORT))
    ]
    return truncated(concerns, len(concerns), "such bookings", bookings)


def of_jobs(session: Session) -> Iterator[Concern]:
    lacks_nodes = col(WaitRow.reason).in_([WaitReason.TOO_LARGE, WaitReason.NODES_DOWN])
    in_line = col(JobStatusRow.line).in_(select(WaitRow.line).where(lacks_nodes))
    stuck = select(func.count(), func.min(JobStatusRow.job_id)).where(JobStatusRow.state == JobState.QUEUED, in_line)
    jobs, oldest = session.exec(stuck).one()
    if jobs:
        links = [Link("Open the oldest", f"/jobs/{oldest}"), Link("Show the queue", link("/jobs", state="queued"))]
        yield Concern(Urgency.TO_LOOK_AT, f"{count(jobs, 'job')} cannot start until nodes join or return", links=links)
