import contextlib

import redis
from fastapi import APIRouter
from sqlmodel import Session, select

from allot_api.context import Admin, Context, Person, Services
from allot_core.nodes import ADMIN, NodeState
from allot_core.resources import MILLI
from allot_protocol import streams
from allot_protocol.fields import Name, NodeName, did_you_mean
from allot_protocol.nodes import Drain, Hardware, NewNode, Node, NodeToken
from allot_protocol.paging import Page
from allot_protocol.problems import ProblemError
from allot_protocol.units import Bytes, maybe_datetime
from allot_store import journal
from allot_store.database import AnyRow
from allot_store.identity import new_secret
from allot_store.nodes import IS_PRESENT, enrol, retire
from allot_store.settings import known_cluster, lock_site
from allot_store.tables.api import NodeRow
from allot_store.tables.scheduler import NodeStatusRow

router = APIRouter(prefix="/nodes", tags=["nodes"])


@router.get("")
def list_nodes(
    services: Services, _: Person, cluster: Name | None = None, state: NodeState | None = None
) -> Page[Node]:
    with services.database.reading() as session:
        execute = session.connection().execute
        statuses = {status.name: status for status in execute(select(NodeStatusRow))}
        nodes = [_view(row, statuses.get(row.name)) for row in execute(select(NodeRow).where(IS_PRESENT))]
    nodes.sort(key=lambda node: (len(node.name), node.name))
    return Page(items=[node for node in nodes if cluster in (None, node.cluster) and state in (None, node.state)])


@router.post("", status_code=201)
def add_node(services: Services, admin: Admin, new: NewNode) -> NodeToken:
    """Returns the token that its agent joins with."""
    token = new_secret()
    with services.writing_news() as session:
        cluster = known_cluster(lock_site(session), new.cluster, "cluster")
        if (row := session.get(NodeRow, new.name)) and not row.removed:
            remedy = f"`allot nodes token {new.name}` gives it a new token."
            raise ProblemError(409, f"Node {new.name} has already been added.", remedy, "name")
        if (status := session.get(NodeStatusRow, new.name)) and status.jobs:
            raise ProblemError(409, f"Jobs that ran on {new.name} are still stopping.", "Try again shortly.", "name")
        enrol(session, new.name, cluster, token, admin.name)
    return NodeToken(name=new.name, cluster=cluster, token=token)


@router.get("/{name}")
def read_node(services: Services, _: Person, name: NodeName) -> Node:
    with services.database.reading() as session:
        return _view(_find(session, name), session.get(NodeStatusRow, name))


@router.post("/{name}/token")
def replace_node_token(services: Services, admin: Admin, name: NodeName) -> NodeToken:
    """The old token stops working. Running jobs go on, and an agent with the new token adopts them."""
    token = new_secret()
    with services.writing_news() as session:
        cluster = _find(session, name).cluster
        enrol(session, name, cluster, token, admin.name)
    _shut_out(services, name)
    return NodeToken(name=name, cluster=cluster, token=token)


@router.post("/{name}/drain", status_code=202)
def drain_node(services: Services, admin: Admin, name: NodeName, request: Drain | None = None) -> Node:
    """Take no new work, and stop each attempt when its protection ends."""
    request = request or Drain()
    with services.writing_news() as session:
        row = _find(session, name)
        if request.reason or row.drain_reason is None:
            row.drain_reason = f"{request.reason} ({admin.name})" if request.reason else f"{admin.name} asked for it"
        journal.post(session, journal.Topic.NODE, name=name)
        if request.force:
            journal.post(session, journal.Topic.FORCE_DRAIN, name=name, by=admin.name)
        journal.audit(session, admin.name, "node.drain", f"nodes/{name}", **request.model_dump())
        return _view(row, session.get(NodeStatusRow, name))


@router.post("/{name}/resume", status_code=202)
def resume_node(services: Services, admin: Admin, name: NodeName) -> Node:
    """Take work again. A node with a process that survived SIGKILL stays drained until that is gone."""
    with services.writing_news() as session:
        row = _find(session, name)
        row.drain_reason = None
        journal.post(session, journal.Topic.NODE, name=name, resumed=True)
        journal.audit(session, admin.name, "node.resume", f"nodes/{name}")
        return _view(row, session.get(NodeStatusRow, name))


@router.delete("/{name}", status_code=204)
def remove_node(services: Services, admin: Admin, name: NodeName) -> None:
    """Only a node that is drained or unreachable. Its GPUs no longer count towards anyone's share."""
    with services.writing_news() as session:
        row = _find(session, name)
        if (state := _view(row, session.get(NodeStatusRow, name)).state) in (
            NodeState.READY,
            NodeState.DRAINING,
        ):
            raise ProblemError(409, f"Node {name} is {state}.", f"Drain it first: `allot nodes drain {name}`.")
        retire(session, row, admin.name)
    _shut_out(services, name)


def _shut_out(services: Context, name: str) -> None:
    # A Redis that is down forgets its users anyway.
    with contextlib.suppress(redis.ConnectionError):
        services.redis.acl_deluser(streams.node_user(name))


def _find(session: Session, name: str) -> NodeRow:
    row = session.get(NodeRow, name)
    if row is None or row.removed:
        hint = did_you_mean(name, session.exec(select(NodeRow.name).where(IS_PRESENT)))
        raise ProblemError(404, f"There is no node '{name}'.", f"{hint}`allot nodes` lists them.")
    return row


def _view(row: NodeRow | AnyRow, status: NodeStatusRow | AnyRow | None) -> Node:
    hardware = Hardware.model_validate(row.hardware) if row.hardware else None
    state, drains = (status.state, dict(status.drains)) if status else (NodeState.UNREACHABLE, {})
    if row.drain_reason is not None:
        state, drains[ADMIN] = NodeState.DRAINING if state == NodeState.READY else state, row.drain_reason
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
        drain_reasons=sorted(drains.values()),
        empty_by=maybe_datetime(status.drained_by if status else None),
        seen_at=maybe_datetime(status.seen_at if status else None),
    )
