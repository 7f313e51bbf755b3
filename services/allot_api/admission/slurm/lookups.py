"""Looks up what a Slurm submission names in the database: the jobs that it waits for, and its reservation."""

import re
from typing import Any

from sqlmodel import Session, col, select

from allot_core.api.units import listed
from allot_protocol.base.times import dated
from allot_protocol.base.units import to_datetime
from allot_protocol.jobs.specs import JobSpec
from allot_protocol.slurm import refusals
from allot_protocol.slurm.fields import SlurmFields
from allot_protocol.slurm.refusals import SlurmRefusalError
from allot_store.budget_edits import Budgets
from allot_store.repositories import group_id, job_named
from allot_store.tables import BookingRow

_ID = re.compile(r"(?<=:)([0-9]+)(_[0-9]+|_\*)?")


def with_own_ids(session: Session, entries: list[str]) -> list[str]:
    """Returns entries of `depends_on` with a group's id for each array, and a job's id for each member of one."""

    def own_id(found: re.Match[str]) -> str:
        if (row := job_named(session, found[0].removesuffix("_*"))) is None:
            cause = f"There is no job {found[0][:40]} to wait for."
            raise SlurmRefusalError(refusals.DEPENDENCY, "dependency", cause, "`sacct` lists yours.")
        is_whole_array = found[2] in (None, "_*") and row.spec.get("slurm", {}).get("array_job_id") == str(row.id)
        return group_id(row.group_id) if row.group_id and is_whole_array else str(row.id)

    return [_ID.sub(own_id, entry) for entry in entries]


def booking_named(session: Session, budgets: Budgets, user: str, name: str, now: int) -> BookingRow:
    """Returns the booking with this id, or the first with this reason. Those of the user's own budgets come first."""
    is_current = (
        col(BookingRow.until) > now,
        col(BookingRow.cancelled_by).is_(None),
        col(BookingRow.group_id).is_(None),
    )
    current = session.exec(select(BookingRow).where(*is_current).order_by(col(BookingRow.since))).all()
    if not (named := [each for each in current if name in (str(each.id), each.reason)]):
        known = [f"{each.id} ({each.reason})" if each.reason else str(each.id) for each in current]
        remedy = f"The site has {listed(known)}." if known else "A budget's manager makes one with `allot bookings`."
        cause = f"No booking has the id or the reason {name[:80]!r}."
        raise SlurmRefusalError(refusals.RESERVATION, "reservation", cause, remedy)
    return min(named, key=lambda each: (str(each.id) != name, not budgets.may_charge(user, each.budget_id)))


def notice_of_booking(budgets: Budgets, record: SlurmFields, booking: BookingRow) -> str:
    """Says how little a booking binds a job that names it as its reservation."""
    where = (
        "It goes to the booked GPUs first, but may also run on others"
        if not record.exclusive and any((record.gres, record.gpus, record.gpus_per_node, record.gpus_per_task))
        else "A job that is exclusive or asks for no GPU does not use booked GPUs, so it runs on others"
    )
    return (
        f"The job is charged to {budgets.tree.path(booking.budget_id)}, and does not start before booking {booking.id} "
        f"does. {where} in {booking.cluster}, even after the booking ends."
    )


def fields_for_booking(budgets: Budgets, spec: JobSpec, booking: BookingRow, now: int) -> dict[str, Any]:
    """Returns the fields with which a job can run in a booking, once that has begun."""
    earliest = (dated(spec.not_before, now), to_datetime(booking.since) if booking.since > now else None)
    return {
        "budget": budgets.tree.path(booking.budget_id),
        "clusters": [booking.cluster],
        "not_before": max(filter(None, earliest), default=None),
    }
