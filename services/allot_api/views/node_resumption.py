"""Says what comes of resuming a node, which lifts only some of the things that keep a node from work."""

from collections.abc import Iterator

from sqlmodel import Session

from allot_api.views.maintenance_windows import current_opening, honoured_windows
from allot_core.api.model import AGENT, AGENT_VERSION
from allot_core.api.units import MINUTE, duration
from allot_protocol.models.nodes import Node, Resumption
from allot_store.snapshot import RecordKey, RecordKind, set_aside_records
from allot_store.tables import NodeStatusRow


def resumption(session: Session, node: Node, now: int) -> Resumption:
    if obstacles := list(_obstacles(session, node, now)):
        message = f"{node.name} still takes no work: {'; '.join(obstacles)}. No admin's drain holds it any more."
    elif node.repair:
        message = f"{node.name} is resumed without a verification. If a check still fails, it is drained again."
    else:
        message = f"{node.name} is resumed."
    return Resumption(**dict(node), stays_out_for=obstacles, message=message)


def _obstacles(session: Session, node: Node, now: int) -> Iterator[str]:
    for row in honoured_windows(session, now, node.name):
        if (opens := current_opening(row, now)) is not None and opens <= now:
            left = -((now - opens - row.length) // MINUTE) * MINUTE
            yield f"maintenance window {row.id} is open for another {duration(left)}"
    if node.repair and not node.repair.gave_up:
        yield f"its repair goes on ({node.repair.reason})"
    for source in (AGENT, AGENT_VERSION):
        if source in node.drained_for:
            yield session.get_one(NodeStatusRow, node.name).drains[source]
    if RecordKey(RecordKind.NODE, node.name) in set_aside_records(session):
        yield "the scheduler has set it aside, and now tries it again"
    elif not ((status := session.get(NodeStatusRow, node.name)) and status.reachable):
        yield "its agent does not answer"
