"""Cordons the nodes whose agents speak another version of the protocol, until those are upgraded."""

from collections.abc import Mapping
from typing import Any

from sqlmodel import Session, select

from allot_core.api.model import AGENT_VERSION, Node
from allot_core.api.scheduling import Site
from allot_protocol.models.nodes import PROTOCOL_VERSION, Hardware
from allot_store.repositories import IS_PRESENT
from allot_store.tables import NodeRow

_IF_NOT_SENT = Hardware.model_fields["protocol"].default


def check_agent_versions(session: Session, site: Site, now: int) -> None:
    """Checks every node as a scheduler starts. The last scheduler may have spoken another version itself."""
    for name, hardware in session.exec(select(NodeRow.name, NodeRow.hardware).where(IS_PRESENT)):
        # It is not validated here, so that a damaged record cannot keep the scheduler from starting.
        if isinstance(hardware, dict) and (node := site.nodes.get(name)):
            check_agent_version(site, node, hardware, now)


def check_agent_version(site: Site, node: Node, hardware: Mapping[str, Any], now: int) -> None:
    """Cordons one node, or lifts its cordon, by the hardware record that its agent sent when it joined."""
    if (spoken := hardware.get("protocol", _IF_NOT_SENT)) == PROTOCOL_VERSION:
        site.resume(node, AGENT_VERSION)
    else:
        cause = f"its agent speaks protocol {spoken}, and the site speaks {PROTOCOL_VERSION}"
        site.drain(node, AGENT_VERSION, f"{cause}; install the site's release there, and restart the agent", now)
