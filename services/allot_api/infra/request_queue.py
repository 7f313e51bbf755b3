"""Serves only a few of each caller's requests at a time, so that one user's flood delays nobody else."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Receive, Scope, Send

from allot_api.infra import browser
from allot_protocol.base.problems import ProblemError
from allot_protocol.wire.serving import problem_response
from allot_store.repositories import digest

SERVED_AT_ONCE, MOST_WAITING = 4, 256

_PATIENCE_SECONDS = 20
_QUEUES_BY_ITSELF = re.compile(r"(/v1)?/jobs/[^/]*/(logs|log-chunks|log\.txt)")
"""These routes stay open for long, so they queue for each read instead."""
_TRANSFER = re.compile(r".*/(snapshots?|files/.*|(handover|inheritance)/.*|snapshots/.*)")
"""These routes stay open for long too, and wait only for each other."""
_DRY_RUN = re.compile(
    r"/v1/jobs(/(?!cancel\?)[^/]*)?\?(.*&)?dry_run=(?!false|0).*|/v1/jobs/[^/]*/idle-clusters\?.*", re.I
)
"""Matches the path and query of dry runs, which are slow and wait for each other one at a time."""


class _Caller:
    def __init__(self, at_once: int) -> None:
        self.slots, self.requests = asyncio.Semaphore(at_once), 0


class RequestQueues:
    """Keeps a queue of requests for each caller."""

    def __init__(self) -> None:
        self.people: dict[str, str] = {}
        """The owner of each token that has been accepted, by its digest. It may have been revoked since."""
        self._callers: dict[str, _Caller] = {}

    @asynccontextmanager
    async def of(
        self, name: str, *, at_once: int = SERVED_AT_ONCE, may_be_refused: bool = False
    ) -> AsyncIterator[None]:
        """Waits for one of the caller's slots, and holds it while the block runs."""
        if (caller := self._callers.get(name)) is None:
            caller = self._callers[name] = _Caller(at_once)
        if may_be_refused and caller.requests >= at_once + MOST_WAITING:
            raise _too_many()
        caller.requests += 1
        try:
            await _take(caller.slots, may_be_refused)
            try:
                yield
            finally:
                caller.slots.release()
        finally:
            caller.requests -= 1
            if not caller.requests:
                del self._callers[name]


class FairQueuing:
    """Middleware that queues a request before it is read, since reading is most of what a small one costs."""

    def __init__(self, app: ASGIApp, queues: RequestQueues) -> None:
        self._app, self._queues = app, queues

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        secret = _secret(scope) if scope["type"] == "http" else ""
        # They wait for the provider, and anyone may ask, so all of them share one caller's turns.
        secret = "signing in" if scope["type"] == "http" and "/sign-in/" in scope["path"] else secret
        if not secret or _QUEUES_BY_ITSELF.fullmatch(scope["path"]):
            return await self._app(scope, receive, send)
        token = digest(secret)
        caller, at_once = self._queues.people.get(token, token), SERVED_AT_ONCE
        if _TRANSFER.fullmatch(scope["path"]):
            caller += " transfers"
        elif _DRY_RUN.fullmatch(f"{scope['path']}?{scope['query_string'].decode('latin-1')}"):
            caller, at_once = f"{caller} dry runs", 1
        try:
            async with self._queues.of(caller, at_once=at_once, may_be_refused=True):
                await self._app(scope, receive, send)
        except _TooManyError as refusal:
            await problem_response(refusal)(scope, receive, send)


def _secret(scope: Scope) -> str:
    """Returns the request's token, or else its browser's session cookie."""
    header = next((value for name, value in scope["headers"] if name == b"authorization"), None)
    return header.decode("latin-1").partition(" ")[2].strip() if header else browser.cookie(HTTPConnection(scope))


class _TooManyError(ProblemError):
    pass


def _too_many() -> ProblemError:
    return _TooManyError(429, "Too many of your requests are waiting.", f"Keep fewer than {MOST_WAITING} open at once.")


async def _take(slots: asyncio.Semaphore, may_be_refused: bool) -> None:
    if not (may_be_refused and slots.locked()):
        await slots.acquire()
        return
    try:
        async with asyncio.timeout(_PATIENCE_SECONDS):
            await slots.acquire()
    except TimeoutError:
        raise _too_many() from None
