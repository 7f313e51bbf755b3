"""Builds the answers that show bookings and services."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from sqlmodel import Session, col, select

from allot_core.api.model import BudgetTree
from allot_protocol.base.units import to_datetime
from allot_protocol.jobs.bookings import Booking, Holding, Service, ServiceReplica
from allot_store.repositories import group_id
from allot_store.tables import AttemptRow, BookingRow, BookingStatusRow, GroupRow, JobRow, NodeRow, NodeStatusRow


def booking_views(session: Session, tree: BudgetTree, rows: Sequence[BookingRow], now: int) -> list[Booking]:
    return [
        Booking(**shared, until=to_datetime(row.until or 0), reason=row.reason)
        for row, shared in zip(rows, _shared(session, tree, rows, now), strict=True)
    ]


def service_views(session: Session, tree: BudgetTree, rows: Sequence[BookingRow], now: int) -> list[Service]:
    groups = select(GroupRow.id, GroupRow.name).where(col(GroupRow.id).in_([row.group_id for row in rows]))
    names, running = dict(session.exec(groups).all()), _running(session, rows, now)
    return [
        Service(
            **shared,
            name=names[row.group_id or 0],
            group=group_id(row.group_id or 0),
            replicas=row.replicas or 0,
            warm_up=timedelta(milliseconds=row.warm_up),
            running=running[row.group_id],
        )
        for row, shared in zip(rows, _shared(session, tree, rows, now), strict=True)
    ]


def _shared(session: Session, tree: BudgetTree, rows: Sequence[BookingRow], now: int) -> list[dict[str, Any]]:
    seen = select(BookingStatusRow).where(col(BookingStatusRow.booking_id).in_([row.id for row in rows]))
    statuses = {status.booking_id: status for status in session.exec(seen)}

    def shared(row: BookingRow, status: BookingStatusRow | None) -> dict[str, Any]:
        state, message = (status.state, status.message) if status else ("pending", "")
        if row.cancelled_by:
            state, message = "cancelled", f"{row.cancelled_by} cancelled it."
        elif row.until is not None and row.until <= now and state != "over":
            state, message = "over", ""
        slots = status.stakes if status and state not in ("over", "cancelled") else []
        placement = [Holding(node=slot["node"], gpus=slot["gpus"]) for slot in slots if slot.get("gpus")]
        return row.model_dump(include={"author", "cluster", "gpus"}) | {
            "id": str(row.id),
            "state": state,
            "message": message or None,
            "budget": tree.path(row.budget_id),
            "held_gpus": sum(len(each.gpus) for each in placement),
            "placement": placement,
            "since": to_datetime(row.since),
        }

    return [shared(row, statuses.get(row.id)) for row in rows]


def _running(session: Session, rows: Sequence[BookingRow], now: int) -> defaultdict[int | None, list[ServiceReplica]]:
    warm_ups = {row.group_id: row.warm_up for row in rows if not row.cancelled_by}
    live = select(AttemptRow, JobRow.group_id).join(JobRow).where(col(AttemptRow.ended_at).is_(None))
    attempts = session.exec(live.where(col(JobRow.group_id).in_(list(warm_ups))).order_by(col(JobRow.id))).all()
    hosts = select(NodeRow.name, NodeRow.hardware, NodeStatusRow.reachable).join(NodeStatusRow)
    hosts = hosts.where(col(NodeRow.name).in_({attempt.replicas[0]["node"] for attempt, _ in attempts}))
    nodes = {name: ((hardware or {}).get("address"), answers) for name, hardware, answers in session.exec(hosts)}
    running: defaultdict[int | None, list[ServiceReplica]] = defaultdict(list)
    for attempt, group in attempts:
        if attempt.running_at is not None and not attempt.stop:
            (place,) = attempt.replicas
            address, answers = nodes.get(place["node"], (None, False))
            replica = ServiceReplica(
                job=str(attempt.job_id),
                node=place["node"],
                gpus=place["gpus"],
                address=address,
                running_at=to_datetime(attempt.running_at),
                ready=answers and now >= attempt.running_at + warm_ups[group],
            )
            running[group].append(replica)
    return running
