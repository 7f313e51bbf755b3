"""The link behind `AsyncClient`, for asyncio."""

import asyncio
import functools
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import httpx

from allot.transport.addresses import is_on_this_machine
from allot.transport.blocking import finish
from allot.transport.blocking_link import BlockingLink
from allot.transport.connections import ANSWER_SECONDS, CONNECT_SECONDS, Content, NoAnswerError
from allot.transport.link import Link, Response

_Result = TypeVar("_Result")


class AsyncLink(Link):
    """A link that waits in the event loop, and moves work on files to a thread."""

    @functools.cached_property
    def _http(self) -> httpx.AsyncClient:
        timeout = httpx.Timeout(ANSWER_SECONDS, connect=CONNECT_SECONDS)
        verify = self._authorities.all or False
        return httpx.AsyncClient(verify=verify, trust_env=not is_on_this_machine(self.url), timeout=timeout)

    async def _exchange(self, method: str, url: str, headers: dict[str, str], content: Content) -> Response:
        with _raising_no_answer():
            answer = await self._http.request(method, url, headers=headers, content=content)
        return Response(answer.status_code, answer.headers, answer.content)

    async def _download(self, url: str) -> AsyncIterator[bytes]:
        timeout = httpx.Timeout(None, connect=CONNECT_SECONDS)
        with _raising_no_answer():
            async with self._http.stream("GET", url, headers=self._headers, timeout=timeout) as answer:
                content = b"" if answer.is_success else await answer.aread()
                self._check(Response(answer.status_code, answer.headers, content))
                async for piece in answer.aiter_bytes():
                    yield piece

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def run_blocking(self, work: Callable[[Link], Awaitable[_Result]]) -> _Result:
        def in_a_thread() -> _Result:
            link = BlockingLink(self.url, self.credentials.token, self.patience)
            try:
                return finish(work(link))
            finally:
                finish(link.close())

        return await asyncio.to_thread(in_a_thread)

    async def close(self) -> None:
        await self._http.aclose()


@contextmanager
def _raising_no_answer() -> Iterator[None]:
    try:
        yield
    except httpx.TransportError as error:
        raise NoAnswerError(error, was_sent=not isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)) from None
