"""HTTP to one site, with every failure turned into one of the client's errors. Not public."""

import json
import os
import random
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn, Self, TypeVar
from urllib.parse import quote

import httpx
from pydantic import BaseModel, ValidationError

from allot import credentials
from allot.errors import AllotError, RefusedError, UnreachableError
from allot_protocol.paging import Page
from allot_protocol.problems import MEDIA_TYPE, Problem
from allot_protocol.sockets import LOOPBACK
from allot_protocol.units import parse_duration

_Model = TypeVar("_Model", bound=BaseModel)
_Page = TypeVar("_Page", bound=Page[Any])
_LARGEST_PAGE = 1000
_TIMEOUT = httpx.Timeout(60, connect=5)
_PATIENCE_SECONDS = 30
_KEY = "Idempotency-Key"
_REPEATABLE = ("/cancel", "/hold", "/release", "/drain", "/resume")


class _SetbackError(Exception):
    """A failure that may pass. `error` is what to raise if it does not."""

    def __init__(self, error: AllotError, pause: float | None = None, *, had_no_effect: bool = False) -> None:
        self.error, self.pause, self.had_no_effect = error, pause, had_no_effect


def segment(text: object) -> str:
    """Keeps an id or a name from being read as more of the path."""
    return quote(str(text), safe="", errors="replace").replace(".", "%2E") or "%20"


class Connection:
    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        patience: float | None = None,
        on_retry: Callable[[AllotError], None] = lambda _: None,
    ) -> None:
        self._patience = _patience_from_environment() if patience is None else patience
        self._on_retry, self._was_reached = on_retry, False
        self.url, self.token = credentials.find(url, token)
        self.token = self.token.strip()
        if not (self.token.isascii() and self.token.isprintable()):
            raise AllotError("The token holds characters that no token has. Copy it again.")
        try:
            address = httpx.URL(f"{self.url.rstrip('/')}/v1")
        except httpx.InvalidURL:
            address = httpx.URL()
        if address.scheme not in ("http", "https") or not address.host:
            raise AllotError(f"{self.url!r} is not a site's address. Write it like http://host:8700.")
        self._http = httpx.Client(
            base_url=address,
            headers={"Authorization": f"Bearer {self.token}"},
            trust_env=address.host not in LOOPBACK,
            # Loading the certificates takes longer than a request, and plain HTTP has no use for them.
            verify=address.scheme == "https",
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def call(self, answer: type[_Model], method: str, path: str, body: object = None, **options: Any) -> _Model:
        try:
            return answer.model_validate_json(self.request(method, path, body, **options).content)
        except ValidationError:
            raise self._not_allot() from None

    def pages(self, answer: type[_Page], path: str, limit: int, **query: Any) -> _Page:
        """The first `limit` items of a list, as one page."""
        page = self.call(answer, "GET", path, limit=min(limit, _LARGEST_PAGE), **query)
        while page.next and (left := limit - len(page.items)):
            more = self.call(answer, "GET", path, limit=min(left, _LARGEST_PAGE), cursor=page.next, **query)
            page.items, page.next = page.items + more.items, more.next
        return page

    def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        headers: dict[str, str] | None = None,
        **query: Any,
    ) -> httpx.Response:
        """Tries again for a while if the site is busy or away, unless that could do the thing twice."""
        if (method, path) == ("POST", "/jobs"):
            headers = {_KEY: str(uuid.uuid4()), **(headers or {})}
        is_repeatable = method == "GET" or _KEY in (headers or {}) or (method == "POST" and path.endswith(_REPEATABLE))
        deadline, backoff, may_be_stored = None, 0.1, False
        while True:
            try:
                with self._open(method, path, body, headers, query) as response:
                    response.read()
                return response
            except _SetbackError as setback:
                # At random, so that clients which were turned away together do not come back together.
                pause = (setback.pause or (backoff := min(backoff * 2, 3))) * random.uniform(1, 1.25)
                may_be_stored |= _KEY in (headers or {}) and not setback.had_no_effect
                is_first, deadline = deadline is None, deadline or time.monotonic() + self._patience
                if not (is_repeatable or setback.had_no_effect) or time.monotonic() + pause > deadline:
                    if may_be_stored and isinstance(setback.error, UnreachableError):
                        raise UnreachableError(
                            f"{setback.error} First see `allot jobs`: it may have been stored."
                        ) from None
                    raise setback.error from None
                if is_first:
                    self._on_retry(setback.error)
                time.sleep(pause)

    def stream(self, path: str, **query: Any) -> Iterator[bytes]:
        """For an answer that may be large, or silent for long."""
        try:
            with self._open("GET", path, None, None, query, httpx.Timeout(None, connect=5)) as response:
                yield from response.iter_bytes()
        except _SetbackError as setback:
            raise setback.error from None

    @contextmanager
    def _open(
        self,
        method: str,
        path: str,
        body: object,
        headers: dict[str, str] | None,
        query: dict[str, Any],
        timeout: httpx.Timeout = _TIMEOUT,
    ) -> Iterator[httpx.Response]:
        try:
            with self._http.stream(
                method,
                path,
                content=None if body is None else json.dumps(body),
                headers={"Content-Type": "application/json", **(headers or {})},
                params={name: value for name, value in query.items() if value is not None},
                timeout=timeout,
            ) as response:
                self._was_reached = True
                if not response.is_success:
                    response.read()
                    self._refuse(response)
                yield response
        except httpx.TransportError as error:
            cause = str(error).rpartition("] ")[2].rstrip(".") or type(error).__name__
            message = f"Cannot reach Allot at {self.url} ({cause}). Check that it is running, and the address."
            was_not_sent = isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
            self._was_reached |= not was_not_sent
            if not self._was_reached:
                raise UnreachableError(message) from None  # Most likely the address is wrong.
            raise _SetbackError(UnreachableError(message), had_no_effect=was_not_sent) from None

    def _refuse(self, response: httpx.Response) -> NoReturn:
        status, retry_after = response.status_code, response.headers.get("retry-after", "")
        if response.headers.get("content-type", "").startswith(MEDIA_TYPE):
            problem = Problem.model_validate_json(response.content)
            error = (
                UnreachableError(problem.detail)
                if status == 503
                else RefusedError(problem.detail, status, problem.field)
            )
        elif response.is_server_error or status == 429:
            error = UnreachableError(f"{self.url} answered {status}. Try again, or tell an admin.")
        else:
            raise self._not_allot()
        if status in (429, 502, 503, 504):
            pause = int(retry_after) if retry_after.isdecimal() else None
            raise _SetbackError(error, pause, had_no_effect=status == 429)
        raise error

    def _not_allot(self) -> AllotError:
        return AllotError(f"{self.url} does not answer like an Allot site. Check the address.")


def _patience_from_environment() -> float:
    try:
        return parse_duration(os.environ.get("ALLOT_PATIENCE") or f"{_PATIENCE_SECONDS}s").total_seconds()
    except ValueError as error:
        raise AllotError(f"ALLOT_PATIENCE: {error}.") from None
