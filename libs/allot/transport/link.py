"""Requests to one site: when they are tried again, and how each failure becomes one of the client's errors."""

import abc
import json
import os
import random
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, NoReturn, TypeVar

from allot.errors import AllotError, RefusedError, UnreachableError
from allot.transport import credentials, trust
from allot.transport.addresses import is_web_address
from allot.transport.connections import Authorities, Content, NoAnswerError
from allot.transport.encoding import as_json, with_query
from allot.transport.listing import Listing
from allot_protocol.base.backoff import growing_pauses
from allot_protocol.base.units import parse_duration
from allot_protocol.views import version
from allot_protocol.views.base import from_json

_Result = TypeVar("_Result")

_LARGEST_PAGE = 1000
_PATIENCE_SECONDS = 30
_KEY = "Idempotency-Key"
_LISTED_BY = {
    "/jobs": "jobs",
    "/groups": "jobs",
    "/slurm/jobs": "jobs",
    "/bookings": "bookings",
    "/services": "service",
}
"""The routes that create one thing for each idempotency key, and the command that lists those things."""
_REPEATABLE = re.compile(
    r"POST .*/(cancel|hold|release|drain|resume|repair|wake|park|stop)"
    r"|PUT /(snapshots|secrets)/.*|PATCH /(jobs|slurm/jobs|groups)/.*"
)


class Response(NamedTuple):
    """An HTTP response that has been read to its end. Its headers are found by their names in lower case."""

    status: int
    headers: Mapping[str, str]
    content: bytes


class _TransientError(Exception):
    """A failure that may pass. `error` is what to raise if it does not."""

    def __init__(self, error: AllotError, pause: float | None = None, *, had_no_effect: bool = False) -> None:
        self.error, self.pause, self.had_no_effect = error, pause, had_no_effect


def new_key() -> str:
    """Return a fresh idempotency key."""
    return os.urandom(16).hex()


class Link(abc.ABC):
    """A connection to one site as one user. A subclass supplies the I/O, which either blocks or uses asyncio."""

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        patience: float | None = None,
        on_retry: Callable[[AllotError], None] | None = None,
    ) -> None:
        self.patience = _patience_from_environment() if patience is None else patience
        self._on_retry, self._was_reached = on_retry, False
        url, token, authority = credentials.find(url, token)
        self.url, token = url, token.strip()
        if not (token.isascii() and token.isprintable()):
            raise AllotError("The token holds characters that no token has. Copy it again.")
        if not is_web_address(url):
            raise AllotError(f"{url!r} is not a site's address. Write it like https://host:8700.")
        self.credentials = credentials.Credentials(url, token, trust.authority_for(url, token, authority))
        self._base = f"{url.rstrip('/')}/v1"
        self._headers = {
            "Authorization": f"Bearer {token}",
            "Accept-Encoding": "gzip",
            version.HEADER: str(version.CURRENT),
        }
        self._authorities = Authorities(url, self.credentials.ca_file)

    @abc.abstractmethod
    async def _exchange(self, method: str, url: str, headers: dict[str, str], content: Content) -> Response:
        """Send one request, once. Raises `NoAnswerError`."""

    @abc.abstractmethod
    def _download(self, url: str) -> AsyncIterator[bytes]:
        """Yield a body as it arrives, with no time limit, after passing its response to `_check`."""

    @abc.abstractmethod
    async def sleep(self, seconds: float) -> None: ...

    @abc.abstractmethod
    async def run_blocking(self, work: "Callable[[Link], Awaitable[_Result]]") -> _Result:
        """Run work that blocks on files or a tunnel, off any event loop. It is given a link that never suspends."""

    @abc.abstractmethod
    async def close(self) -> None: ...

    async def call(
        self, /, answer: type[_Result], method: str, path: str, body: object = None, **options: Any
    ) -> _Result:
        """Make a request, and read its JSON as the type `answer`."""
        response = await self.request(method, path, body, **options)
        with self._expecting_allot():
            return from_json(answer, json.loads(response.content))

    def read_page(self, item: type[_Result], response: Response) -> Listing[_Result]:
        """Read a response as one page of a list."""
        with self._expecting_allot():
            page = json.loads(response.content)
            return Listing(items=[from_json(item, each) for each in page["items"]], next=page.get("next"))

    async def page(self, /, item: type[_Result], path: str, **query: Any) -> Listing[_Result]:
        """Fetch one page of a list."""
        return self.read_page(item, await self.request("GET", path, **query))

    async def first(self, /, item: type[_Result], path: str, limit: int, **query: Any) -> Listing[_Result]:
        """Fetch the first `limit` items of a list, over as many pages as that takes."""
        page = await self.page(item, path, limit=min(limit, _LARGEST_PAGE), **query)
        while page.next and (left := limit - len(page)):
            more = await self.page(item, path, limit=min(left, _LARGEST_PAGE), cursor=page.next, **query)
            page.items, page.next = page.items + more.items, more.next
        return page

    async def every(self, /, item: type[_Result], path: str, **query: Any) -> AsyncIterator[_Result]:
        """Yield all items of a list, and fetch each page when it is needed."""
        cursor = None
        while True:
            for each in (page := await self.page(item, path, cursor=cursor, **query)):
                yield each
            if (cursor := page.next) is None:
                return

    async def stream(self, path: str, **query: Any) -> AsyncIterator[bytes]:
        """Yield an answer that may be large, or silent for long. It is not tried again."""
        try:
            with self._explaining_silence():
                async for piece in self._download(self._base + with_query(path, query)):
                    yield piece
        except _TransientError as failure:
            raise failure.error from None

    async def request(
        self, /, method: str, path: str, body: object = None, *, key: str | None = None, **query: Any
    ) -> Response:
        """Make a request, and try again for a while if the site is busy or away, unless that could do it twice.

        `body` is sent as JSON, unless it is a function that yields an archive. `key` is an idempotency key.
        """
        key = key or (new_key() if method == "POST" and path in _LISTED_BY else None)
        is_repeatable = method == "GET" or key or _REPEATABLE.fullmatch(f"{method} {path}")
        headers = {"Content-Type": "application/x-tar" if callable(body) else "application/json"}
        headers |= self._headers | ({_KEY: key} if key else {})
        url, pauses = self._base + with_query(path, query), growing_pauses(0.2, 2, 3)
        deadline, may_be_stored = None, False
        while True:
            try:
                with self._explaining_silence():
                    return self._check(await self._exchange(method, url, headers, _content_of(body)))
            except _TransientError as failure:
                # At random, so that clients which were turned away together do not come back together.
                pause = (failure.pause or next(pauses)) * random.uniform(1, 1.25)
                may_be_stored |= bool(key) and not failure.had_no_effect
                is_first, deadline = deadline is None, deadline or time.monotonic() + self.patience
                if not (is_repeatable or failure.had_no_effect) or time.monotonic() + pause > deadline:
                    if may_be_stored and isinstance(failure.error, UnreachableError):
                        advice = f"First see `allot {_LISTED_BY.get(path, 'jobs')}`: it may have been stored."
                        raise UnreachableError(f"{failure.error} {advice}") from None
                    raise failure.error from None
                if is_first and self._on_retry:
                    self._on_retry(failure.error)
                await self.sleep(pause)

    def _check(self, response: Response) -> Response:
        self._was_reached = True
        return response if 200 <= response.status < 300 else self._refuse(response)

    @contextmanager
    def _explaining_silence(self) -> Iterator[None]:
        try:
            yield
        except NoAnswerError as error:
            if error.is_distrust:
                remedy = "Use a name that it is for, and trust its authority with `allot login` or ALLOT_CA_FILE."
                raise UnreachableError(f"The certificate of {self.url} is not trusted ({error}). {remedy}") from None
            message = f"Cannot reach Allot at {self.url} ({error}). Check that it is running, and the address."
            if self.url.startswith("http:") and error.was_sent and not self._was_reached:
                message += " If the site uses TLS, write https://."
            self._was_reached |= error.was_sent
            if not self._was_reached:
                raise UnreachableError(message) from None  # Most likely the address is wrong.
            raise _TransientError(UnreachableError(message), had_no_effect=not error.was_sent) from None

    def _refuse(self, response: Response) -> NoReturn:
        status, retry_after = response.status, response.headers.get("retry-after", "")
        pause = int(retry_after) if retry_after.isdecimal() else None
        if response.headers.get("content-type", "").startswith("application/problem+json"):
            with self._expecting_allot():
                problem = json.loads(response.content)
                detail, field = problem["detail"], problem.get("field")
            error = UnreachableError(detail) if status == 503 else RefusedError(detail, status, field, pause)
        elif status >= 500 or status == 429:
            error = UnreachableError(f"{self.url} answered {status}. Try again, or tell an admin.")
        else:
            raise self._not_allot()
        if status in (429, 502, 503, 504):
            raise _TransientError(error, pause, had_no_effect=status == 429)
        raise error

    @contextmanager
    def _expecting_allot(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, KeyError, TypeError):
            raise self._not_allot() from None

    def _not_allot(self) -> AllotError:
        return AllotError(f"{self.url} does not answer like an Allot site. Check the address.")


def _content_of(body: object) -> Content:
    if callable(body):
        pieces: Iterator[bytes] = body()
        return pieces
    return None if body is None else json.dumps(as_json(body)).encode()


def _patience_from_environment() -> float:
    try:
        return parse_duration(os.environ.get("ALLOT_PATIENCE") or f"{_PATIENCE_SECONDS}s").total_seconds()
    except ValueError as error:
        raise AllotError(f"ALLOT_PATIENCE: {error}.") from None
