"""Builds the nodes that sinfo shows, with their states in Slurm's words and what their jobs hold of them."""

import math
from collections import defaultdict
from typing import Any

from sqlmodel import Session, col, func, select

from allot_api.slurm_reports.requests import MIB
from allot_api.slurm_reports.users import Users
from allot_api.views.nodes import all_nodes
from allot_core.api.model import ADMIN, MILLI, NodeState
from allot_core.api.units import SECOND
from allot_protocol.models.nodes import Node
from allot_protocol.settings.site import SiteSettings
from allot_protocol.views.slurm import SlurmNames
from allot_protocol.views.slurm_reports import Gres, SlurmNode
from allot_store.db import batches
from allot_store.repositories import IS_PRESENT
from allot_store.tables import AttemptRow, AuditRow, NodeRow

_MAINTENANCE = "maintenance"
_ADDRESSES = select(NodeRow.name, col(NodeRow.hardware)["address"].as_string()).where(IS_PRESENT)


def slurm_nodes(session: Session, settings: SiteSettings, site: SlurmNames, users: Users) -> list[SlurmNode]:
    nodes, addresses = all_nodes(session, settings), dict(session.exec(_ADDRESSES).all())
    held: defaultdict[str, list[dict[str, Any]]] = defaultdict(list)
    for replicas in session.exec(select(AttemptRow.replicas).where(col(AttemptRow.ended_at).is_(None))):
        for replica in replicas:
            held[replica["node"]].append(replica)
    drains = _last_drains(session, [node.name for node in nodes if ADMIN in node.drained_for])
    return [
        _shown(node, addresses[node.name], _gres(node, site, held[node.name]), held[node.name], drains, users)
        for node in nodes
    ]


def _last_drains(session: Session, names: list[str]) -> dict[str, AuditRow]:
    found = {}
    for some in batches([f"nodes/{name}" for name in names]):
        drains = select(func.max(AuditRow.id)).where(col(AuditRow.subject).in_(some), AuditRow.action == "node.drain")
        for row in session.exec(select(AuditRow).where(col(AuditRow.id).in_(drains.group_by(AuditRow.subject)))):
            found[row.subject.removeprefix("nodes/")] = row
    return found


def _gres(node: Node, site: SlurmNames, replicas: list[dict[str, Any]]) -> list[Gres]:
    used = {number for replica in replicas for number in replica["gpus"]}
    numbers = {site.gres_type_of(node.cluster): list(range(node.gpus))}
    for instance in node.mig:
        numbers.setdefault(instance.profile, []).append(instance.number)
    return [Gres(kind, len(its), sorted(used.intersection(its))) for kind, its in numbers.items() if its]


def _shown(
    node: Node,
    address: str | None,
    gres: list[Gres],
    replicas: list[dict[str, Any]],
    drains: dict[str, AuditRow],
    users: Users,
) -> SlurmNode:
    cpus = math.ceil(node.cpus)
    used_cpus = min(cpus, math.ceil(sum(each["need"]["millicpus"] for each in replicas) / MILLI))
    state = "IDLE" if not replicas else "ALLOCATED" if used_cpus == cpus else "MIXED"
    is_silent = node.state == NodeState.UNREACHABLE
    is_under_repair = node.state in (NodeState.REPAIRING, NodeState.NEEDS_HUMAN)
    flags = {
        "DRAIN": is_under_repair or bool(set(node.drained_for) - {_MAINTENANCE}),
        "MAINTENANCE": _MAINTENANCE in node.drained_for,
        "NOT_RESPONDING": is_silent,
    }
    reason = "; ".join(node.drain_reasons) or (node.repair and node.repair.reason) or (is_silent and "Not responding")
    since = node.repair.since if node.repair else node.seen_at if is_silent else None
    drain = drains.get(node.name)
    return SlurmNode(
        name=node.name,
        cluster=node.cluster,
        address=address,
        state=("DOWN" if address else "UNKNOWN") if is_silent else state,
        flags=[flag for flag, is_set in flags.items() if is_set],
        cpus=cpus,
        used_cpus=used_cpus,
        memory=(node.memory or 0) // MIB,
        used_memory=sum(each["need"]["memory"] for each in replicas) // MIB,
        gres=gres,
        reason=reason.removesuffix(f" ({drain.actor})" if drain else "") if reason else None,
        reason_by=users.shown(drain.actor) if drain else None,
        reason_at=drain.at // SECOND if drain else int(since.timestamp()) if since else None,
    )
