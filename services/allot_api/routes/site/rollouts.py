"""Defines the routes that start, list and cancel rollouts of a command across nodes."""

from collections.abc import Sequence
from typing import Annotated, Any

from fastapi import APIRouter, Query
from sqlmodel import Session, col, select

from allot_api.context import Admin, Context, Services
from allot_api.views.nodes import check_have_joined, find_nodes
from allot_core.api.model import RolloutState
from allot_protocol.base import units
from allot_protocol.base.fields import as_id
from allot_protocol.base.node_ranges import fold
from allot_protocol.base.paging import Page, Paging
from allot_protocol.base.problems import ProblemError
from allot_protocol.models.maintenance import NewRollout, Rollout
from allot_store import journal
from allot_store.db import page_of
from allot_store.repositories import IS_PRESENT, health_of, known_cluster, load_settings
from allot_store.tables import NodeRow, NodeStatusRow, RolloutRow, RolloutStatusRow

router = APIRouter(prefix="/rollouts", tags=["nodes"])


@router.post("", status_code=201)
def start_rollout(services: Services, admin: Admin, new: NewRollout) -> Rollout:
    """Start a rollout.

    Each node in turn is drained, runs the command, is verified and returns to work. The first failure halts it.
    """
    with services.writing_with_outbox() as session:
        if new.cluster:
            in_cluster = NodeRow.cluster == known_cluster(load_settings(session), new.cluster, "cluster")
            rows = session.exec(select(NodeRow).where(IS_PRESENT, in_cluster).order_by(NodeRow.name)).all()
        else:
            rows = find_nodes(session, new.nodes, "nodes")
        if not rows:
            raise ProblemError(422, f"Cluster {new.cluster} has no nodes.", "Name another.", "cluster")
        check_have_joined(rows)
        what: dict[str, Any] = {
            "command": new.command or [],
            **new.model_dump(include={"reboot", "at_once", "takes_drained"}),
        }
        names = [row.name for row in rows]
        row = RolloutRow(
            **what, author=admin.name, created_at=units.now(), nodes=names, timeout=units.millis(new.timeout)
        )
        session.add(row)
        session.flush()
        journal.post(session, journal.Topic.ROLLOUT, id=row.id)
        journal.audit(session, admin.name, "rollout.start", f"rollouts/{row.id}", nodes=fold(names), **what)
        return _views(session, [row])[0]


@router.get("")
def list_rollouts(services: Services, _: Admin, paging: Annotated[Paging, Query()]) -> Page[Rollout]:
    """List the rollouts, newest first."""
    with services.database.reading() as session:
        rows, cursor = page_of(session, select(RolloutRow), col(RolloutRow.id), paging)
        return Page(items=_views(session, rows), next=cursor)


@router.get("/{rollout_id}")
def read_rollout(services: Services, _: Admin, rollout_id: str) -> Rollout:
    """Read one rollout, with the nodes that are done and left."""
    with services.database.reading() as session:
        return _views(session, [_find(session, rollout_id)])[0]


@router.post("/{rollout_id}/cancel", status_code=202)
def cancel_rollout(services: Services, admin: Admin, rollout_id: str) -> Rollout:
    """Cancel a rollout. It is still finished on the nodes where the command has begun."""
    with services.writing_with_outbox() as session:
        if (row := _find(session, rollout_id)).cancelled_by is None:
            row.cancelled_by = admin.name
            journal.post(session, journal.Topic.ROLLOUT, id=row.id)
            journal.audit(session, admin.name, "rollout.cancel", f"rollouts/{row.id}")
        return _views(session, [row])[0]


def rest_of(services: Context, _: Admin, rollout_id: str) -> NewRollout:
    """Returns a rollout like one that has halted, for the nodes which that one left and which are still there."""
    with services.database.reading() as session:
        (halted,) = _views(session, [row := _find(session, rollout_id)])
        present = set(session.exec(select(NodeRow.name).where(IS_PRESENT)))
        if halted.state != RolloutState.HALTED or not (left := [name for name in halted.left if name in present]):
            raise ProblemError(409, f"Rollout {row.id} has not halted, or has left no node.", "Start a new one.")
        alike = row.model_dump(include={"reboot", "at_once", "takes_drained"})
        return NewRollout(nodes=left, command=row.command or None, timeout=f"{row.timeout}ms", **alike)


def _find(session: Session, written: str) -> RolloutRow:
    if (row := session.get(RolloutRow, as_id(written))) is None:
        raise ProblemError(404, f"There is no rollout {written[:40]!r}.", "`allot nodes rollouts` lists them.")
    return row


def _views(session: Session, rows: Sequence[RolloutRow]) -> list[Rollout]:
    stored = session.exec(
        select(NodeStatusRow.name, NodeStatusRow.health).where(col(NodeStatusRow.health).is_not(None))
    )
    repairs = {name: repair for name, health in stored if (repair := health_of(health).repair) and not repair.gave_up}
    theirs = select(RolloutStatusRow).where(col(RolloutStatusRow.rollout_id).in_([row.id for row in rows]))
    statuses = {status.rollout_id: status for status in session.exec(theirs)}

    def view(row: RolloutRow) -> Rollout:
        status = statuses.get(row.id)
        done = status.done if status else []
        in_hand = [name for name, repair in repairs.items() if repair.rollout == str(row.id)]
        taken = {*done, *in_hand}
        return Rollout(
            **row.model_dump(include={"author", "command", "reboot", "at_once"}),
            id=str(row.id),
            created_at=units.to_datetime(row.created_at),
            state=status.state if status else RolloutState.RUNNING,
            message=status.message if status else "",
            done=done,
            in_hand=in_hand,
            left=[name for name in row.nodes if name not in taken],
        )

    return [view(row) for row in rows]
