"""Defines the routes that add, list, drain, repair and remove nodes."""

import contextlib
import time
from typing import Annotated

import redis
from fastapi import APIRouter, Query
from sqlmodel import Session, col, select

from allot_api.context import Admin, Context, Person, Services
from allot_api.views.node_resumption import resumption
from allot_api.views.nodes import all_nodes, check_have_joined, find_node, find_nodes, one_node
from allot_core.api.model import NodeState
from allot_protocol.base import units
from allot_protocol.base.fields import Name, NodeName
from allot_protocol.base.node_ranges import NodeRanges
from allot_protocol.base.paging import Page, Paging
from allot_protocol.base.problems import ProblemError
from allot_protocol.models.nodes import Drain, Injection, NewNode, Node, NodeEvent, NodeToken, Resumption
from allot_protocol.wire import streams
from allot_store import journal
from allot_store.db import page_of
from allot_store.repositories import enrol_node, known_cluster, lock_site, retire_node
from allot_store.tables import NodeEventRow, NodeRow, NodeStatusRow

router = APIRouter(prefix="/nodes", tags=["nodes"])

_ROTATION_SECONDS = 10
_LONGEST_REASONS = 5000


@router.get("")
def list_nodes(
    services: Services,
    _: Person,
    cluster: Annotated[Name | None, Query(description="List only this cluster's nodes.")] = None,
    state: Annotated[NodeState | None, Query(description="List only nodes in this state.")] = None,
    names: Annotated[NodeRanges | None, Query(description="List only these nodes, as in gpu[01-16].")] = None,
) -> Page[Node]:
    """List the nodes, with their hardware, work and health."""
    with services.database.reading() as session:
        nodes = all_nodes(session, services.site_cache.inventory(session).settings)
        named = names and {row.name for row in find_nodes(session, names, "names")}
    nodes = [node for node in nodes if not named or node.name in named]
    return Page(items=[node for node in nodes if cluster in (None, node.cluster) and state in (None, node.state)])


@router.post("", status_code=201)
def add_node(services: Services, admin: Admin, new: NewNode) -> NodeToken:
    """Add a node, and get the token that its agent joins with."""
    with services.writing_with_outbox() as session:
        cluster = known_cluster(lock_site(session), new.cluster, "cluster")
        if (row := session.get(NodeRow, new.name)) and not row.removed:
            remedy = f"`allot nodes token {new.name}` gives it a new token."
            raise ProblemError(409, f"Node {new.name} has already been added.", remedy, "name")
        return _enrol_anew(session, new.name, cluster, services.new_token(), admin.name)


@router.post("/join", status_code=201)
def let_host_join(services: Services, admin: Admin, new: NewNode) -> NodeToken:
    """Add a node for `allot join`, or let a host that was installed anew be the node that it was."""
    with services.writing_with_outbox() as session:
        cluster = known_cluster(lock_site(session), new.cluster, "cluster")
        if (row := session.get(NodeRow, new.name)) is None or row.removed:
            return _enrol_anew(session, new.name, cluster, services.new_token(), admin.name)
        if (status := session.get(NodeStatusRow, new.name)) and status.reachable:
            remedy = "Give this host another --name. If it is that node, stop its agent and wait 30 s."
            raise ProblemError(409, f"Node {new.name} has joined already, and answers.", remedy, "name")
        enrol_node(session, row.name, row.cluster, token := services.new_token(), admin.name)
    revoke_node_access(services, row.name)
    return NodeToken(name=row.name, cluster=row.cluster, token=token)


@router.get("/{name}")
def read_node(services: Services, _: Person, name: NodeName) -> Node:
    """Read one node."""
    with services.database.reading() as session:
        return _view(services, session, find_node(session, name))


@router.get("/{name}/events")
def list_node_events(
    services: Services, _: Person, name: NodeName, paging: Annotated[Paging, Query()]
) -> Page[NodeEvent]:
    """List a node's faults and repairs, newest first."""
    with services.database.reading() as session:
        its_own = select(NodeEventRow).where(NodeEventRow.node == find_node(session, name).name)
        rows, cursor = page_of(session, its_own, col(NodeEventRow.id), paging)
    items = [NodeEvent(**row.model_dump() | {"id": str(row.id), "at": units.to_datetime(row.at)}) for row in rows]
    return Page(items=items, next=cursor)


@router.post("/{name}/token")
def replace_node_token(services: Services, admin: Admin, name: NodeName) -> NodeToken:
    """Give a node a new token, and end the old one. Running jobs go on, and an agent with the new token adopts them."""
    token = services.new_token()
    with services.writing_with_outbox() as session:
        cluster = find_node(session, name).cluster
        enrol_node(session, name, cluster, token, admin.name)
    revoke_node_access(services, name)
    return NodeToken(name=name, cluster=cluster, token=token)


@router.post("/{name}/rotate", status_code=204)
def rotate_node_token(services: Services, admin: Admin, name: NodeName) -> None:
    """Have a node's running agent replace its own token and its password for Redis. It answers once the agent has."""

    def stored() -> str | None:
        with services.database.reading() as session:
            return find_node(session, name).token_digest

    before, deadline = stored(), time.monotonic() + _ROTATION_SECONDS
    _call(services, admin.name, name, "node.rotate", {"rotate": True})
    while stored() == before:
        if time.monotonic() > deadline:
            remedy = f"Try again, or shut it out with `allot nodes token {name}`."
            raise ProblemError(409, f"The agent of {name} did not answer, and keeps its token.", remedy)
        time.sleep(0.05)


@router.post("/{name}/drain", status_code=202)
def drain_node(services: Services, admin: Admin, name: NodeName, request: Drain | None = None) -> Node:
    """Drain a node: it takes no new work, and each attempt stops when its protection ends.

    A reason is added to any earlier ones.
    """
    request = request or Drain()
    with services.writing_with_outbox() as session:
        row = find_node(session, name)
        if request.reason:
            row.drain_reason = _with_reason(row, f"{request.reason} ({admin.name})")
        elif row.drain_reason is None:
            row.drain_reason = f"{admin.name} asked for it"
        journal.post(session, journal.Topic.NODE, name=name)
        if request.force:
            journal.post(session, journal.Topic.FORCE_DRAIN, name=name, by=admin.name)
        journal.audit(session, admin.name, "node.drain", f"nodes/{name}", **request.model_dump())
        return _view(services, session, row)


def _with_reason(row: NodeRow, reason: str) -> str:
    """Adds a reason to a node's earlier ones, so that whoever resumes the node sees all that it was drained for."""
    if row.drain_reason is None or f"; {reason}; " in f"; {row.drain_reason}; ":
        return row.drain_reason or reason
    if len(reasons := f"{row.drain_reason}; {reason}") > _LONGEST_REASONS:
        cause = f"Node {row.name} is drained already, and its reasons would pass {_LONGEST_REASONS:,} characters."
        raise ProblemError(409, cause, "Leave this reason out, or resume the node and drain it afresh.", "reason")
    return reasons


@router.post("/{name}/resume", status_code=202)
def resume_node(services: Services, admin: Admin, name: NodeName) -> Resumption:
    """Lift an admin's drain, or return a node that needs a person without verifying it.

    A maintenance window or a repair goes on.
    """
    with services.writing_with_outbox() as session:
        row = find_node(session, name)
        row.drain_reason = None
        journal.post(session, journal.Topic.NODE, name=name, resumed=True, by=admin.name)
        journal.audit(session, admin.name, "node.resume", f"nodes/{name}")
        return resumption(session, _view(services, session, row), units.now())


@router.post("/{name}/repair", status_code=202)
def repair_node(services: Services, admin: Admin, name: NodeName) -> Node:
    """Drain and verify a node, whatever the limits on repairs.

    If it fails, the steps of the repair ladder are tried from the first.
    """
    with services.writing_with_outbox() as session:
        check_have_joined([row := find_node(session, name)])
        journal.post(session, journal.Topic.REPAIR, name=name, by=admin.name)
        journal.audit(session, admin.name, "node.repair", f"nodes/{name}")
        return _view(services, session, row)


@router.post("/{name}/inject", status_code=202)
def inject_fault(services: Services, admin: Admin, name: NodeName, injection: Injection) -> Node:
    """Give a virtual GPU a fault, to see what the site makes of it."""
    node = read_node(services, admin, name)
    if not node.virtual or node.state == NodeState.UNREACHABLE:
        raise ProblemError(409, f"Node {name} has no virtual GPUs, or does not answer.", "Choose another.")
    if injection.gpu >= node.device_count:
        raise ProblemError(422, f"Node {name} has no GPU {injection.gpu}.", "They count from 0.", "gpu")
    _call(services, admin.name, name, "node.inject", {"inject": injection.model_dump()})
    return node


@router.delete("/{name}", status_code=204)
def remove_node(services: Services, admin: Admin, name: NodeName) -> None:
    """Remove a node that is drained or unreachable. Its GPUs no longer count in anyone's share."""
    with services.writing_with_outbox() as session:
        row = find_node(session, name)
        if (state := _view(services, session, row).state) in (NodeState.READY, NodeState.DRAINING):
            raise ProblemError(409, f"Node {name} is {state}.", f"Drain it first: `allot nodes drain {name}`.")
        retire_node(session, row, admin.name)
    revoke_node_access(services, name)


def revoke_node_access(services: Context, name: str) -> None:
    """Ends a node's access to Redis, once its token has been replaced or removed."""
    services.revocations.copy()
    # A Redis that is down forgets its users anyway.
    with contextlib.suppress(redis.ConnectionError):
        services.redis.acl_deluser(streams.node_user(name))


def _enrol_anew(session: Session, name: str, cluster: str, token: str, actor: str) -> NodeToken:
    if (status := session.get(NodeStatusRow, name)) and status.jobs:
        raise ProblemError(409, f"Jobs that ran on {name} are still stopping.", "Try again shortly.", "name")
    enrol_node(session, name, cluster, token, actor)
    return NodeToken(name=name, cluster=cluster, token=token)


def _call(services: Context, actor: str, name: str, action: str, call: dict[str, object]) -> None:
    with services.database.writing() as session:
        check_have_joined([find_node(session, name)])
        journal.audit(session, actor, action, f"nodes/{name}", **call)
    try:
        streams.call(services.redis, [name], call)
    except redis.RedisError as error:
        raise ProblemError(503, f"Redis is not available ({error}).", "Try again.") from None


def _view(services: Context, session: Session, row: NodeRow) -> Node:
    return one_node(session, services.site_cache.inventory(session).settings, row)
