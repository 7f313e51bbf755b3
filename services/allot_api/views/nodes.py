"""Builds the answers that show nodes, each from what admins asked of it and from what the scheduler knows."""

from collections.abc import Sequence

from sqlmodel import Session, col, select

from allot_core.api.model import ADMIN, MILLI, Harm, Health, NodeState
from allot_protocol.base.fields import did_you_mean
from allot_protocol.base.node_ranges import fold
from allot_protocol.base.problems import ProblemError
from allot_protocol.base.units import Bytes, maybe_datetime, to_datetime
from allot_protocol.models.nodes import Hardware, Node, NodeFault, NodeInstance, NodeRepair
from allot_protocol.settings.site import SiteSettings
from allot_store.db import AnyRow
from allot_store.repositories import IS_PRESENT, health_of
from allot_store.tables import AttemptRow, NodeRow, NodeStatusRow

_BLANK = Health()


def find_node(session: Session, name: str) -> NodeRow:
    row = session.get(NodeRow, name)
    if row is None or row.removed:
        hint = did_you_mean(name, session.exec(select(NodeRow.name).where(IS_PRESENT)))
        raise ProblemError(404, f"There is no node '{name}'.", f"{hint}`allot nodes` lists them.")
    return row


def find_nodes(session: Session, names: Sequence[str], field: str) -> list[NodeRow]:
    rows = {row.name: row for row in session.exec(select(NodeRow).where(IS_PRESENT))}
    if unknown := [name for name in names if name not in rows]:
        remedy = f"{did_you_mean(unknown[0], rows)}`allot nodes` lists them."
        raise ProblemError(422, f"There is no node {fold(unknown)[:300]}.", remedy, field)
    return [rows[name] for name in names]


def check_have_joined(rows: Sequence[NodeRow]) -> None:
    """Refuses a request that needs the nodes' agents, if one of them has never joined."""
    if absent := [row.name for row in rows if not row.hardware]:
        raise ProblemError(409, f"The agent of {fold(absent)[:300]} has not joined.", "Start it.")


def all_nodes(session: Session, settings: SiteSettings) -> list[Node]:
    execute = session.connection().execute
    statuses = {status.name: status for status in execute(select(NodeStatusRow))}
    labels = {cluster.name: cluster.node_labels() for cluster in settings.clusters}
    nodes = [
        _view(row, statuses.get(row.name), labels.get(row.cluster, {}))
        for row in execute(select(NodeRow).where(IS_PRESENT))
    ]
    _mark_held_instances(session, nodes)
    return sorted(nodes, key=lambda node: (len(node.name), node.name))


def one_node(session: Session, settings: SiteSettings, row: NodeRow) -> Node:
    labels = next((cluster.node_labels() for cluster in settings.clusters if cluster.name == row.cluster), {})
    _mark_held_instances(session, [node := _view(row, session.get(NodeStatusRow, row.name), labels)])
    return node


def _mark_held_instances(session: Session, nodes: list[Node]) -> None:
    if busy := {node.name: node for node in nodes if node.mig and node.jobs}:
        for replicas in session.exec(select(AttemptRow.replicas).where(col(AttemptRow.ended_at).is_(None))):
            for replica in replicas:
                for instance in busy[replica["node"]].mig if replica["node"] in busy else ():
                    instance.is_idle &= instance.number not in replica["gpus"]


def _view(row: NodeRow | AnyRow, status: NodeStatusRow | AnyRow | None, labels: dict[str, dict[str, str]]) -> Node:
    hardware = Hardware.model_validate(row.hardware) if row.hardware else None
    state, drains = (status.state, dict(status.drains)) if status else (NodeState.UNREACHABLE, {})
    if row.drain_reason is not None:
        state, drains[ADMIN] = NodeState.DRAINING if state == NodeState.READY else state, row.drain_reason
    health = health_of(status.health) if status and status.health else _BLANK
    broken = {gpu for fault in health.found if fault.harm is Harm.CERTAIN for gpu in fault.gpus}
    out_of_use = broken.union(health.foreign, status.withheld if status else ())
    return Node(
        name=row.name,
        cluster=row.cluster,
        state=state,
        gpus=hardware.gpus if hardware else 0,
        idle_gpus=status.idle_gpus if status and state == NodeState.READY else 0,
        withheld_gpus=status.withheld if status else [],
        gpu_model=hardware.gpu_model if hardware else None,
        virtual=bool(hardware and hardware.virtual),
        cpus=hardware.millicpus / MILLI if hardware else 0,
        memory=Bytes(hardware.memory) if hardware else None,
        jobs=status.jobs if status else [],
        drain_reasons=sorted(set(drains.values())),
        drained_for=sorted(drains),
        empty_by=maybe_datetime(status.drained_by if status else None),
        seen_at=maybe_datetime(status.seen_at if status else None),
        faults=_faults(health),
        repair=_repair(health),
        is_over_limit=health.is_over_limit,
        unusable_gpus=sorted(broken.union(health.foreign)),
        foreign_gpus=list(health.foreign),
        agent_version=hardware and (hardware.version or None),
        why_not_isolated=hardware.why_not_isolated if hardware and (hardware.gpus or hardware.mig) else None,
        missing_limits=hardware.missing_limits if hardware else [],
        labels=labels.get(row.name, {}),
        mig=[
            NodeInstance(**dict(each), number=number, is_idle=state == NodeState.READY and number not in out_of_use)
            for number, each in (enumerate(hardware.mig, hardware.gpus) if hardware else ())
        ],
        gpu_groups=hardware.gpu_groups if hardware else [],
    )


def _faults(health: Health) -> list[NodeFault]:
    return [
        NodeFault(
            check=fault.check,
            detail=fault.detail,
            gpus=list(fault.gpus),
            since=to_datetime(health.failing[fault.check]),
            is_outbreak=fault.check in health.outbreaks,
        )
        for fault in health.faults
    ]


def _repair(health: Health) -> NodeRepair | None:
    if (repair := health.repair) is None:
        return None
    return NodeRepair(
        since=to_datetime(repair.since),
        reason=repair.reason,
        step=repair.task.step.name if repair.task else None,
        tried=[str(task) for task in repair.tasks],
        gave_up=repair.gave_up or None,
    )
