"""Adds and removes nodes, and converts their health records to and from JSON."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from pydantic import TypeAdapter
from sqlmodel import Session, col, func, select

from allot_core.api.model import Health
from allot_store import journal
from allot_store.repositories.identity import digest
from allot_store.tables.api import NodeRow
from allot_store.tables.scheduler import NodeStatusRow

IS_PRESENT = col(NodeRow.token_digest).is_not(None)
"""Selects the nodes that have not been removed."""


_HEALTH, _BLANK = TypeAdapter(Health), Health()


def health_of(stored: Mapping[str, Any] | None) -> Health:
    return _HEALTH.validate_python(stored) if stored else Health()


def as_stored(health: Health) -> dict[str, Any] | None:
    return None if health == _BLANK else dict(_HEALTH.dump_python(health, mode="json"))


def joined_gpus(session: Session) -> Counter[str]:
    """Counts the GPUs of each cluster, in service or not. Shares are fractions of this number."""
    gpus = select(NodeRow.cluster, func.sum(NodeStatusRow.gpus)).join(NodeStatusRow).group_by(col(NodeRow.cluster))
    return Counter(dict(session.exec(gpus).all()))


def enrol_node(session: Session, name: str, cluster: str, token: str, actor: str) -> None:
    """Add a node, or give one that exists a new token, with which any agent may take it over."""
    node = session.get(NodeRow, name) or NodeRow(name=name, cluster=cluster, token_digest=None)
    journal.audit(session, actor, "node.add" if node.removed else "node.new_token", f"nodes/{name}", cluster=cluster)
    node.cluster, node.token_digest = cluster, digest(token)
    admit_any_agent(node)
    session.add(node)
    journal.post(session, journal.Topic.NODE, name=name)


def admit_any_agent(node: NodeRow) -> None:
    """Let the next agent that has the node's token take it over, although it may still count as served."""
    node.hardware = node.hardware and {**node.hardware, "agent_id": ""}


def retire_node(session: Session, node: NodeRow, actor: str) -> None:
    node.token_digest = node.drain_reason = None
    journal.post(session, journal.Topic.NODE, name=node.name)
    journal.audit(session, actor, "node.remove", f"nodes/{node.name}")
