"""The two kinds of link to a site: one that blocks, and one for asyncio. Not public."""

import time
from collections.abc import Callable, Iterator
from typing import Any, Self, TypeVar

import httpx

from allot.errors import AllotError
from allot.transport.blocking import blocking
from allot.transport.link import Link, SetbackError

_Result = TypeVar("_Result")


class Connection:
    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        patience: float | None = None,
        on_retry: Callable[[AllotError], None] = lambda _: None,
    ) -> None:
        self.link = self._inner = _BlockingLink(self, url, token, patience, on_retry)
        self.url, self.token = self.link.url, self.link.token

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.link.http.close()

    call = blocking(Link.call)
    pages = blocking(Link.pages)
    request = blocking(Link.request)

    def stream(self, path: str, **query: Any) -> Iterator[bytes]:
        """For an answer that may be large, or silent for long."""
        given = {name: value for name, value in query.items() if value is not None}
        try:
            with (
                self.link.noting_setbacks(),
                self.link.http.stream("GET", path, params=given, timeout=httpx.Timeout(None, connect=5)) as answer,
            ):
                if not answer.is_success:
                    answer.read()
                self.link.check(answer)
                yield from answer.iter_bytes()
        except SetbackError as setback:
            raise setback.error from None


class _BlockingLink(Link):
    def __init__(self, connection: Connection, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._connection, self.http = connection, httpx.Client(**self.http_options)

    async def exchange(self, method: str, path: str, **request: Any) -> httpx.Response:
        return self.http.request(method, path, **request)

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def with_connection(self, work: Callable[[Connection], _Result]) -> _Result:
        return work(self._connection)

    async def close(self) -> None:
        self.http.close()


class AsyncLink(Link):
    def __init__(self, url: str | None, token: str | None, patience: float | None) -> None:
        import asyncio  # The command line starts sooner without it.

        super().__init__(url, token, patience, lambda _: None)
        self._asyncio, self._http = asyncio, httpx.AsyncClient(**self.http_options)

    async def exchange(self, method: str, path: str, **request: Any) -> httpx.Response:
        return await self._http.request(method, path, **request)

    async def sleep(self, seconds: float) -> None:
        await self._asyncio.sleep(seconds)

    async def with_connection(self, work: Callable[[Connection], _Result]) -> _Result:
        def in_a_thread() -> _Result:
            with Connection(self.url, self.token, self.patience) as connection:
                return work(connection)

        return await self._asyncio.to_thread(in_a_thread)

    async def close(self) -> None:
        await self._http.aclose()
