"""The link behind `Client` and the command line. It uses urllib3, which is much quicker to import than httpx."""

import functools
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TypeVar

import urllib3

from allot.transport.link import ANSWER_SECONDS, CONNECT_SECONDS, Content, Link, Response
from allot.transport.pools import pool_for, raising_no_answer

_Result = TypeVar("_Result")
_PIECE = 2**16


class BlockingLink(Link):
    """A link whose coroutines block and never suspend, so that `blocking.finish` runs them without an event loop."""

    @functools.cached_property
    def _pool(self) -> urllib3.PoolManager:
        return pool_for(self.url, self._tls)

    async def _exchange(self, method: str, url: str, headers: dict[str, str], content: Content) -> Response:
        # urllib3 applies its limit for connecting to sending too.
        is_short = content is None or (isinstance(content, bytes) and len(content) < _PIECE)
        timeout = urllib3.Timeout(connect=CONNECT_SECONDS if is_short else ANSWER_SECONDS, read=ANSWER_SECONDS)
        with raising_no_answer():
            answer = self._pool.urlopen(method, url, redirect=False, body=content, headers=headers, timeout=timeout)
        return Response(answer.status, answer.headers, answer.data)

    async def _download(self, url: str) -> AsyncIterator[bytes]:
        options = {"headers": self._headers, "timeout": urllib3.Timeout(connect=CONNECT_SECONDS, read=None)}
        with raising_no_answer():
            answer = self._pool.urlopen("GET", url, redirect=False, preload_content=False, **options)
            try:
                self._check(Response(answer.status, answer.headers, b"" if answer.status < 300 else answer.read()))
                while piece := answer.read1(_PIECE):
                    yield piece
            finally:
                answer.close()
                answer.release_conn()

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def run_blocking(self, work: Callable[[Link], Awaitable[_Result]]) -> _Result:
        return await work(self)

    async def close(self) -> None:
        if pool := vars(self).get("_pool"):
            pool.clear()
