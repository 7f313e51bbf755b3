"""The link behind `Client` and the command line."""

import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TypeVar

from allot.transport.connections import Content, Pool, Request
from allot.transport.link import Link, Response
from allot.transport.pools import pool_for

_Result = TypeVar("_Result")


class BlockingLink(Link):
    """A link whose coroutines block and never suspend, so that `blocking.finish` runs them without an event loop."""

    _opened: tuple[int, Pool] | None = None
    """The pool, after the id of the process that it belongs to."""

    @property
    def _pool(self) -> Pool:
        # A forked child would read its parent's answers. Dropping its copies of the sockets leaves the parent's open.
        if self._opened is None or self._opened[0] != os.getpid():
            self._opened = os.getpid(), pool_for(self.url, self._authorities)
        return self._opened[1]

    async def _exchange(self, method: str, url: str, headers: dict[str, str], content: Content) -> Response:
        with self._pool.send(Request(method, url, headers, content)) as answer:
            return Response(answer.status, answer.headers, b"".join(answer.pieces))

    async def _download(self, url: str) -> AsyncIterator[bytes]:
        with self._pool.send(Request("GET", url, self._headers, None, answer_seconds=None)) as answer:
            self._check(
                Response(answer.status, answer.headers, b"" if answer.status < 300 else b"".join(answer.pieces))
            )
            for piece in filter(None, answer.pieces):
                yield piece

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def run_blocking(self, work: Callable[[Link], Awaitable[_Result]]) -> _Result:
        return await work(self)

    async def close(self) -> None:
        if self._opened:
            self._opened[1].close()
