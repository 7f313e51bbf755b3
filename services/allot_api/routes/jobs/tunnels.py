"""Defines the two WebSocket ends of a tunnel into a job. `allot_protocol.wire.tunnels` describes its frames."""

import asyncio
import contextlib
from typing import Annotated

from fastapi import APIRouter, Query, WebSocket, WebSocketDisconnect
from fastapi.concurrency import run_in_threadpool

from allot_api.context import Context, caller_with, node_with
from allot_api.infra.relay import until_one_ends
from allot_api.infra.scopes import TUNNEL, check_may_enter
from allot_api.views.jobs import find_job, views
from allot_core.api.model import JobState
from allot_protocol.base.problems import ProblemError
from allot_protocol.wire.messages import ReplicaId
from allot_protocol.wire.serving import problem_response
from allot_protocol.wire.tunnels import FAILURE
from allot_store import journal
from allot_store.repositories import digest, unknown_token

router = APIRouter()


@router.websocket("/jobs/{job_id}/tunnel")
async def enter_job(socket: WebSocket, job_id: str, replica: Annotated[int, Query(ge=0)] = 0) -> None:
    """Open a tunnel into a running replica of one of your jobs."""
    services: Context = socket.app.state.context
    try:
        node, replica_id = await run_in_threadpool(_admit, services, _token(socket), job_id, replica)
    except ProblemError as refusal:
        return await socket.send_denial_response(problem_response(refusal))
    await socket.accept()
    return await until_one_ends(services.relay.call(socket, node, replica_id), _close_when_revoked(services, socket))


@router.websocket("/agent/tunnels/{tunnel}")
async def answer_call(socket: WebSocket, tunnel: str) -> None:
    """Open the node's end of a tunnel, whose other end a client has already opened."""
    services: Context = socket.app.state.context
    try:
        node = await run_in_threadpool(node_with, services, _token(socket))
        if not (tunnel.isdecimal() and await services.relay.was_called(node.name, tunnel)):
            raise ProblemError(404, "Nobody waits for this node there.", "Drop the call.")
    except ProblemError as refusal:
        return await socket.send_denial_response(problem_response(refusal))
    await socket.accept()
    return await services.relay.answer(socket, tunnel)


async def _close_when_revoked(services: Context, socket: WebSocket) -> None:
    while await run_in_threadpool(services.is_still_valid, digest(_token(socket))):
        await asyncio.sleep(1)
    with contextlib.suppress(WebSocketDisconnect, RuntimeError):
        await socket.send_bytes(FAILURE + str(unknown_token()).encode())
        await socket.close()


def _token(socket: WebSocket) -> str:
    return socket.headers.get("authorization", "").partition(" ")[2].strip()


def _admit(services: Context, token: str, job_id: str, replica: int) -> tuple[str, ReplicaId]:
    """Returns the node and the replica to enter, or refuses.

    Not even an admin enters another user's job, where its owner's secrets are.
    """
    user, own = caller_with(services, token, TUNNEL)
    with services.database.writing() as session:
        (job,) = views(session, services.site_cache, user, [row := find_job(session, job_id)])
        check_may_enter(own.scope, row)
        if job.owner != user.name:
            raise ProblemError(403, f"Job {job.id} belongs to {job.owner}.", "Only they may enter it.")
        if replica >= (len(job.attempts[-1].placement) if job.state == JobState.RUNNING else job.replicas):
            raise ProblemError(422, f"Job {job.id} has no replica {replica}.", "They count from 0.", "replica")
        if job.state != JobState.RUNNING:
            raise ProblemError(409, f"Job {job.id} is not running: it is {job.state}.", f"See `allot why {job.id}`.")
        journal.audit(session, user.name, "job.enter", f"jobs/{job.id}", replica=replica)
    return job.attempts[-1].placement[replica].node, (job.id, job.attempts[-1].number, replica)
