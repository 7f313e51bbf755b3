"""HTTP to one site, with every failure turned into one of the client's errors. Not public."""

import abc
import json
import os
import random
import re
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar
from urllib.parse import quote

import httpx

from allot.errors import AllotError, RefusedError, UnreachableError
from allot.transport import credentials, trust
from allot_protocol.base import tls
from allot_protocol.base.paging import Page
from allot_protocol.base.problems import MEDIA_TYPE, Problem
from allot_protocol.base.sockets import LOOPBACK
from allot_protocol.base.units import parse_duration
from allot_protocol.views.base import from_json

if TYPE_CHECKING:
    from allot.transport.connection import Connection

_Result = TypeVar("_Result")
_Model = TypeVar("_Model")
_Page = TypeVar("_Page", bound=Page[Any])
_LARGEST_PAGE = 1000
_TIMEOUT = httpx.Timeout(60, connect=5)
_PATIENCE_SECONDS = 30
_KEY = "Idempotency-Key"
_LISTED_BY = {"/jobs": "jobs", "/groups": "jobs", "/bookings": "bookings", "/services": "service"}
"""What is made once for each key, and the command that lists it."""
_REPEATABLE = re.compile(
    r"POST .*/(cancel|hold|release|drain|resume|repair|wake|park|stop)|PUT /(snapshots|secrets)/.*|PATCH /jobs/.*"
)


class SetbackError(Exception):
    """A failure that may pass. `error` is what to raise if it does not."""

    def __init__(self, error: AllotError, pause: float | None = None, *, had_no_effect: bool = False) -> None:
        self.error, self.pause, self.had_no_effect = error, pause, had_no_effect


def segment(text: object) -> str:
    """Keeps an id or a name from being read as more of the path."""
    return quote(str(text), safe="", errors="replace").replace(".", "%2E") or "%20"


class Link(abc.ABC):
    def __init__(
        self, url: str | None, token: str | None, patience: float | None, on_retry: Callable[[AllotError], None]
    ) -> None:
        self.patience = _patience_from_environment() if patience is None else patience
        self._on_retry, self._was_reached = on_retry, False
        self.url, self.token, self.authority = credentials.find(url, token)
        self.token = self.token.strip()
        if not (self.token.isascii() and self.token.isprintable()):
            raise AllotError("The token holds characters that no token has. Copy it again.")
        try:
            address = httpx.URL(f"{self.url.rstrip('/')}/v1")
        except httpx.InvalidURL:
            address = httpx.URL()
        if address.scheme not in ("http", "https") or not address.host:
            raise AllotError(f"{self.url!r} is not a site's address. Write it like https://host:8700.")
        self.authority = trust.authority_for(self.url, self.token, self.authority)
        self.http_options: dict[str, Any] = {
            "base_url": address,
            "headers": {"Authorization": f"Bearer {self.token}"},
            "timeout": _TIMEOUT,
            "trust_env": address.host not in LOOPBACK,
        }
        try:
            self.http_options["verify"] = tls.context_for(self.url, self.authority) or False
        except tls.TlsError as error:
            raise AllotError(str(error)) from None

    @abc.abstractmethod
    async def exchange(self, method: str, path: str, **request: Any) -> httpx.Response: ...

    @abc.abstractmethod
    async def sleep(self, seconds: float) -> None: ...

    @abc.abstractmethod
    async def with_connection(self, work: Callable[["Connection"], _Result]) -> _Result:
        """For work that blocks anyway, on files or a tunnel."""

    @abc.abstractmethod
    async def close(self) -> None: ...

    async def call(
        self, /, answer: type[_Model], method: str, path: str, body: object = None, **options: Any
    ) -> _Model:
        try:
            return from_json(answer, json.loads((await self.request(method, path, body, **options)).content))
        except ValueError:
            raise self._not_allot() from None

    async def pages(self, /, answer: type[_Page], path: str, limit: int, **query: Any) -> _Page:
        """The first `limit` items of a list, as one page."""
        page = await self.call(answer, "GET", path, limit=min(limit, _LARGEST_PAGE), **query)
        while page.next and (left := limit - len(page.items)):
            more = await self.call(answer, "GET", path, limit=min(left, _LARGEST_PAGE), cursor=page.next, **query)
            page.items, page.next = page.items + more.items, more.next
        return page

    async def request(
        self,
        /,
        method: str,
        path: str,
        body: object = None,
        *,
        headers: dict[str, str] | None = None,
        **query: Any,
    ) -> httpx.Response:
        """Tries again for a while if the site is busy or away, unless that could do the thing twice.

        `body` is sent as JSON, unless it is a function that gives bytes.
        """
        if method == "POST" and path in _LISTED_BY:
            headers = {_KEY: str(uuid.uuid4()), **(headers or {})}
        is_repeatable = method == "GET" or _KEY in (headers or {}) or bool(_REPEATABLE.fullmatch(f"{method} {path}"))
        headers = {"Content-Type": "application/x-tar" if callable(body) else "application/json", **(headers or {})}
        given = {name: value for name, value in query.items() if value is not None}
        deadline, backoff, may_be_stored = None, 0.1, False
        while True:
            try:
                content = body() if callable(body) else None if body is None else json.dumps(body)
                with self.noting_setbacks():
                    return self.check(await self.exchange(method, path, content=content, headers=headers, params=given))
            except SetbackError as setback:
                # At random, so that clients which were turned away together do not come back together.
                pause = (setback.pause or (backoff := min(backoff * 2, 3))) * random.uniform(1, 1.25)
                may_be_stored |= _KEY in headers and not setback.had_no_effect
                is_first, deadline = deadline is None, deadline or time.monotonic() + self.patience
                if not (is_repeatable or setback.had_no_effect) or time.monotonic() + pause > deadline:
                    if may_be_stored and isinstance(setback.error, UnreachableError):
                        advice = f"First see `allot {_LISTED_BY.get(path, 'jobs')}`: it may have been stored."
                        raise UnreachableError(f"{setback.error} {advice}") from None
                    raise setback.error from None
                if is_first:
                    self._on_retry(setback.error)
                await self.sleep(pause)

    def check(self, response: httpx.Response) -> httpx.Response:
        self._was_reached = True
        return response if response.is_success else self._refuse(response)

    @contextmanager
    def noting_setbacks(self) -> Iterator[None]:
        try:
            yield
        except httpx.TransportError as error:
            cause = str(error).rpartition("] ")[2].rstrip(".") or type(error).__name__
            message = f"Cannot reach Allot at {self.url} ({cause}). Check that it is running, and the address."
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                remedy = "Use a name that it is for, and trust its authority with `allot login` or ALLOT_CA_FILE."
                raise UnreachableError(f"The certificate of {self.url} is not trusted ({cause}). {remedy}") from None
            was_not_sent = isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
            if self.url.startswith("http:") and not (was_not_sent or self._was_reached):
                message += " If the site uses TLS, write https://."
            self._was_reached |= not was_not_sent
            if not self._was_reached:
                raise UnreachableError(message) from None  # Most likely the address is wrong.
            raise SetbackError(UnreachableError(message), had_no_effect=was_not_sent) from None

    def _refuse(self, response: httpx.Response) -> NoReturn:
        status, retry_after = response.status_code, response.headers.get("retry-after", "")
        pause = int(retry_after) if retry_after.isdecimal() else None
        if response.headers.get("content-type", "").startswith(MEDIA_TYPE):
            problem = Problem.model_validate_json(response.content)
            error = (
                UnreachableError(problem.detail)
                if status == 503
                else RefusedError(problem.detail, status, problem.field, pause)
            )
        elif response.is_server_error or status == 429:
            error = UnreachableError(f"{self.url} answered {status}. Try again, or tell an admin.")
        else:
            raise self._not_allot()
        if status in (429, 502, 503, 504):
            raise SetbackError(error, pause, had_no_effect=status == 429)
        raise error

    def _not_allot(self) -> AllotError:
        return AllotError(f"{self.url} does not answer like an Allot site. Check the address.")


def _patience_from_environment() -> float:
    try:
        return parse_duration(os.environ.get("ALLOT_PATIENCE") or f"{_PATIENCE_SECONDS}s").total_seconds()
    except ValueError as error:
        raise AllotError(f"ALLOT_PATIENCE: {error}.") from None
