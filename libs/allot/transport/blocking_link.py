"""The link behind `Client` and the command line."""

import functools
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TypeVar

from allot.transport.connections import Content, Pool, Request
from allot.transport.link import Link, Response
from allot.transport.pools import pool_for

_Result = TypeVar("_Result")


class BlockingLink(Link):
    """A link whose coroutines block and never suspend, so that `blocking.finish` runs them without an event loop."""

    @functools.cached_property
    def _pool(self) -> Pool:
        return pool_for(self.url, self._authorities)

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
        if pool := vars(self).get("_pool"):
            pool.close()
