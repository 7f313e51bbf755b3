"""Defines the routes that read and follow a job's logs."""

import asyncio
import time
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import PlainTextResponse, StreamingResponse

from allot_api.context import Caller, Context, Services
from allot_api.jobs.log_reader import CURSOR, Chunk, LogReader
from allot_api.views.jobs import find_own_job
from allot_protocol.base.backoff import growing_pauses
from allot_protocol.base.problems import ProblemError
from allot_protocol.views.logs import LogChunk, LogPage, labelled
from allot_store.repositories import SignedIn, unknown_token
from allot_store.tables import JobRow, UserRow

router = APIRouter(prefix="/jobs/{job_id}", tags=["jobs"])

_FIRST_LOOK_SECONDS, _LOOK_AGAIN_SECONDS = 0.02, 0.1
_Tail = Annotated[int | None, Query(ge=0, le=10**6, description="Only this many last lines, of each replica.")]


@router.get("/logs", response_class=PlainTextResponse)
def read_logs(
    services: Services,
    caller: Caller,
    job_id: str,
    follow: Annotated[bool, Query(description="Keep the answer open until the job ends.")] = False,
    attempt: Annotated[int | None, Query(ge=1, lt=10**9, description="Read only this attempt.")] = None,
    replica: Annotated[int | None, Query(ge=0, description="Read only this replica.")] = None,
    tail: _Tail = None,
) -> StreamingResponse:
    """Read the standard output and error of all a job's attempts, in order. A gang's lines begin with `[replica N]`."""
    job = _own_job(services, caller.user, job_id)
    reader = LogReader(services, job.id, str(attempt or 1), follow=follow)
    if tail is not None:
        reader.skip_to_tail(tail, attempt, replica)
    is_mixed = job.spec["replicas"] > 1 and replica is None

    async def text() -> AsyncIterator[bytes]:
        while not reader.complete:
            try:
                chunks = await _in_turn(services, caller, reader)
            except ProblemError as refusal:
                if refusal.problem.status != 401:
                    raise
                yield f"\n[allot: {refusal}]\n".encode()
                return
            for chunk in chunks:
                if attempt not in (None, chunk.attempt):
                    return
                if is_mixed:
                    yield labelled(chunk.replica, chunk.data)
                elif replica in (None, chunk.replica):
                    yield chunk.data
            if not chunks and not reader.complete:
                await asyncio.sleep(_LOOK_AGAIN_SECONDS)

    return StreamingResponse(text(), media_type="text/plain", headers={"X-Content-Type-Options": "nosniff"})


@router.get("/log-chunks")
async def read_log_chunks(
    services: Services,
    caller: Caller,
    job_id: str,
    cursor: Annotated[str, Query(pattern=CURSOR, description="The `next` of the answer before.")] = "1",
    wait: Annotated[float, Query(ge=0, le=30, description="Seconds to wait for something new.")] = 0,
    tail: _Tail = None,
) -> LogPage:
    """Follow a job's logs by a cursor, which survives a dropped connection with no gap and no repeat."""
    job = await run_in_threadpool(_own_job, services, caller.user, job_id)
    reader, deadline = LogReader(services, job.id, cursor, follow=True), time.monotonic() + wait
    if tail is not None:
        await run_in_threadpool(reader.skip_to_tail, tail, None, None)
    # A short job ends soon after its first reader comes. Later readers look less often, since they may be many.
    pauses = growing_pauses(_FIRST_LOOK_SECONDS if cursor == "1" else _LOOK_AGAIN_SECONDS, 1.5, _LOOK_AGAIN_SECONDS)
    while (
        not (chunks := await _in_turn(services, caller, reader)) and not reader.complete and time.monotonic() < deadline
    ):
        await asyncio.sleep(next(pauses))
    items = [LogChunk.of(*chunk) for chunk in chunks]
    return LogPage(items=items, next=reader.cursor, complete=reader.complete)


async def _in_turn(services: Context, caller: SignedIn, reader: LogReader) -> list[Chunk]:
    def read_if_allowed() -> list[Chunk]:
        if (chunks := reader.read()) and not services.is_still_valid(caller.token.digest):
            raise unknown_token()
        return chunks

    # Apart from their other requests, so that following many logs does not hold up a cancellation.
    async with services.queues.of(f"logs of {caller.user.name}"):
        return await run_in_threadpool(read_if_allowed)


def _own_job(services: Context, user: UserRow, job_id: str) -> JobRow:
    with services.database.reading() as session:
        return find_own_job(session, user, job_id)
