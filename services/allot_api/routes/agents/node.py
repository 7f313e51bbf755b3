"""Defines the routes that an agent calls for its node as a whole, and for logs."""

import contextlib
import secrets
from typing import Annotated
from urllib.parse import urlsplit

import redis
from fastapi import APIRouter, Body, Path, Query, Request
from sqlmodel import func, select

from allot_api.admission.retention import ended_before
from allot_api.context import Agent, Services
from allot_api.operations.doctor.diagnostics import accounts_in_use, store_vitals
from allot_api.routes.site.nodes import revoke_node_access
from allot_api.storage.log_store import LogStore
from allot_api.views import gpu_use
from allot_api.views.jobs import find_job
from allot_core.api.model import EndingKind
from allot_protocol.base import units
from allot_protocol.base.problems import ProblemError
from allot_protocol.base.sockets import LOOPBACK, host_in_url
from allot_protocol.models.doctor import DiagnosticsRequest, NodeDiagnostics
from allot_protocol.models.nodes import Expired, Hardware, JobIds, JoinResponse, LogReceipt, NewNodeToken
from allot_protocol.settings.site import Limits
from allot_protocol.wire import streams
from allot_protocol.wire.replicas import Samples
from allot_store import journal
from allot_store.repositories import digest, node_with_token, site_row
from allot_store.tables import AttemptRow, LeaderRow, NodeRow, NodeStatusRow

router = APIRouter(prefix="/agent", tags=["agents"])

_Index = Annotated[int, Path(ge=0, lt=10**9)]


@router.post("/join")
def join(services: Services, agent: Agent, hardware: Hardware, request: Request) -> JoinResponse:
    """Declare the node's hardware, and get credentials for Redis. An agent repeats this whenever those stop working."""
    with services.writing_with_outbox() as session:
        node, site_id = session.get_one(NodeRow, agent.name), site_row(session).id
        epoch = session.exec(select(func.max(LeaderRow.epoch))).one() or 0
        status, known = session.get(NodeStatusRow, node.name), (node.hardware or {}).get("agent_id")
        if known and known != hardware.agent_id and status and status.reachable:
            remedy = f"Stop it and use its --data, or replace it with a token from `allot nodes token {node.name}`."
            raise ProblemError(409, f"Another agent already serves {node.name}.", remedy)
        if node.hardware != hardware.model_dump():
            journal.audit(session, f"node {node.name}", "node.join", f"nodes/{node.name}", **hardware.model_dump())
            journal.post(session, journal.Topic.NODE, name=node.name)
            node.hardware = hardware.model_dump()
    user, password = streams.node_user(node.name), secrets.token_hex(24)
    try:
        services.redis.acl_deluser(user)  # Only this ends the connections of an earlier agent.
        services.redis.execute_command("ACL", "SETUSER", user, *streams.node_rules(node.name, password))  # type: ignore[no-untyped-call]
    except redis.RedisError as error:
        raise ProblemError(
            503, f"Redis did not take the node's user: {error}", "It must be version 7 or later."
        ) from None

    url = urlsplit(services.agent_redis_url)
    # A Redis beside the API is reached by the name under which the agent reached the API.
    host = request.url.hostname if url.hostname in LOOPBACK and request.url.hostname not in LOOPBACK else url.hostname
    address = f"{user}:{password}@{host_in_url(host or '')}:{url.port or 6379}"
    redis_url = url._replace(netloc=address, query="").geturl()
    return JoinResponse(node=node.name, site_id=site_id, redis_url=redis_url, epoch=epoch)


@router.put("/logs/{job_id}/{attempt}/{replica}")
def upload_log(
    services: Services,
    agent: Agent,
    job_id: str,
    attempt: _Index,
    replica: _Index,
    offset: Annotated[int, Query(ge=0, le=2**60, description="Where in the log the piece begins.")],
    data: Annotated[bytes, Body(media_type="application/octet-stream")],
) -> LogReceipt:
    """Upload a piece of one replica's log. Sending it twice stores it once."""
    with services.database.reading() as session:
        row = session.get(AttemptRow, (find_job(session, job_id).id, attempt))
        limit, stores = services.site_cache.inventory(session).settings.limits.log_size, services.stores(session)
    if row is None or replica >= len(row.replicas) or row.replicas[replica]["node"] != agent.name:
        raise ProblemError(403, f"That replica did not run on {agent.name}.", "Drop its log.")
    ending = row.replicas[replica]["ending"]
    if ending and ending["kind"] == EndingKind.LOST and offset >= ending["log_size"]:
        raise ProblemError(410, "That attempt was given up as lost.", "Drop its log.")
    # The supervisor cuts a log at the limit that held at its launch. This only stops an agent that does not.
    if offset + len(data) > max(limit, Limits().log_size):
        raise ProblemError(413, f"The log is larger than {limit}.", "Drop the rest.")
    logs = LogStore(*stores.of(row.cluster))
    try:
        return LogReceipt(size=logs.append((str(row.job_id), attempt, replica), offset, data))
    except OSError as error:
        raise ProblemError(503, f"The log cannot be stored: {error.strerror}.", "Keep it, and tell an admin.") from None


@router.post("/samples", status_code=204)
def record_samples(services: Services, agent: Agent, samples: Samples) -> None:
    """Report how busy the GPUs of the node's replicas were. Sending a sample twice stores it once."""
    with services.database.writing() as session:
        policy, now = services.site_cache.inventory(session).policy, units.now()
        for sample in samples.items:
            gpu_use.record(session, agent.name, sample, policy, now)


@router.post("/token", status_code=204)
def replace_own_token(services: Services, agent: Agent, new: NewNodeToken) -> None:
    """Replace the node's token with one that the agent has chosen and already stored. It then has to join again."""
    with services.database.writing() as session:
        node = session.get_one(NodeRow, agent.name, with_for_update=True)
        if node.token_digest != agent.token_digest or node_with_token(session, new.token):
            raise ProblemError(409, "The token was replaced meanwhile, or the new one is in use.", "Keep the old.")
        node.token_digest = digest(new.token)
        journal.audit(session, f"node {node.name}", "node.new_token", f"nodes/{node.name}")
    revoke_node_access(services, agent.name)


@router.get("/examination")
def read_examination(services: Services, _: Agent) -> DiagnosticsRequest:
    """Read what `allot doctor` wants the node to look for."""
    with services.database.reading() as session:
        return DiagnosticsRequest(accounts=accounts_in_use(session, services.site_cache.inventory(session).settings))


@router.put("/examination/{examination}", status_code=204)
def record_vitals(
    services: Services,
    agent: Agent,
    examination: Annotated[str, Path(pattern="^[0-9a-f]{16}$")],
    vitals: NodeDiagnostics,
) -> None:
    """Send the node's diagnostics to the run of `allot doctor` that asked for them."""
    with contextlib.suppress(redis.RedisError):
        store_vitals(services, examination, agent.name, vitals)


@router.post("/expired")
def find_expired(services: Services, _: Agent, jobs: JobIds) -> Expired:
    """Find out which of these jobs' folders the node may remove."""
    with services.database.reading() as session:
        retention, now = services.site_cache.inventory(session).settings.retention, units.now()
        return Expired(
            checkpoints=ended_before(session, jobs.ids, retention.checkpoints, now),
            outputs=ended_before(session, jobs.ids, retention.outputs, now),
            environments_after_ms=units.millis(retention.environments),
        )
