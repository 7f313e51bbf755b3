"""Connects to a site with the standard library alone, since importing an HTTP library would slow every command."""

import http.client
import io
import select
import ssl
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.client import HTTPConnection, HTTPResponse, HTTPSConnection
from typing import Any
from urllib.parse import quote, urlsplit

from allot.transport.connections import (
    CONNECT_SECONDS,
    KEPT_CONNECTIONS,
    PIECE,
    Answer,
    Authorities,
    NoAnswerError,
    Request,
    unzipped,
)

_CUT_SHORT = "the connection closed before the answer was whole"


class DirectPool:
    """A `Pool` that keeps its idle connections open for the next requests."""

    def __init__(self, url: str, authorities: Authorities | None) -> None:
        address = urlsplit(url)
        self._is_tls, self._authorities = address.scheme == "https", authorities
        self._host, self._port = address.hostname or "", address.port or (443 if self._is_tls else 80)
        self._context = authorities.likeliest if authorities else _trusting_anyone()
        self._idle: list[HTTPConnection] = []  # Its `pop` and `append` are atomic, so threads need no lock.
        weakref.finalize(self, _close_all, self._idle)

    @contextmanager
    def send(self, request: Request) -> Iterator[Answer]:
        connection, is_reusable = self._take_idle() or self._connect(), False
        try:
            with _exchange(connection, request) as response:
                headers = {name.lower(): value for name, value in response.getheaders()}
                yield Answer(response.status, headers, unzipped(headers, _body_of(response)))
                is_reusable = (response.isclosed() or response.length == 0) and not response.will_close
        except (OSError, http.client.HTTPException) as error:
            raise NoAnswerError(error, was_sent=True) from None
        finally:
            if is_reusable and len(self._idle) < KEPT_CONNECTIONS:
                self._idle.append(connection)
            else:
                connection.close()

    def close(self) -> None:
        _close_all(self._idle)

    def _take_idle(self) -> HTTPConnection | None:
        with suppress(IndexError):
            while _was_dropped(connection := self._idle.pop()):
                connection.close()
            return connection
        return None

    def _connect(self) -> HTTPConnection:
        tried = self._context  # Another thread may replace it meanwhile.
        try:
            try:
                return self._open(tried)
            except ssl.SSLCertVerificationError:
                if not self._authorities or tried is not self._authorities.likeliest:
                    raise
                self._context = self._authorities.all
                return self._open(self._context)
        except (OSError, UnicodeError) as error:
            raise NoAnswerError(error, was_sent=False) from None

    def _open(self, context: ssl.SSLContext | None) -> HTTPConnection:
        connection: HTTPConnection
        if self._is_tls:
            connection = HTTPSConnection(self._host, self._port, timeout=CONNECT_SECONDS, context=context)
        else:
            connection = HTTPConnection(self._host, self._port, timeout=CONNECT_SECONDS)
        connection.response_class = _Response
        try:
            connection.connect()
        except BaseException:
            connection.close()
            raise
        return connection


class _WholeLines(io.BufferedReader):
    def readline(self, size: int | None = -1, /) -> bytes:
        if not (line := super().readline(size)).endswith(b"\n"):
            raise ConnectionError(_CUT_SHORT)
        return line


class _Response(HTTPResponse):
    """A response that does not take the end of the connection for the end of its headers."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.fp = _WholeLines(self.fp.detach())


def _exchange(connection: HTTPConnection, request: Request) -> HTTPResponse:
    address = urlsplit(request.url)
    target = quote(address.path, safe="%/:@!$&'()*+,;=") + (f"?{address.query}" if address.query else "")
    connection.sock.settimeout(request.answer_seconds)
    # A site that refuses an upload may answer and hang up before all of it is sent.
    with suppress(BrokenPipeError, ConnectionResetError):
        connection.request(request.method, target, request.content, request.headers)
    return connection.getresponse()


def _body_of(response: HTTPResponse) -> Iterator[bytes]:
    while piece := response.read1(PIECE):
        yield piece
    if response.length:
        raise ConnectionError(_CUT_SHORT)


def _was_dropped(connection: HTTPConnection) -> bool:
    """An idle connection has something to read only if the site has closed it."""
    waiting = select.poll()
    waiting.register(connection.sock, select.POLLIN)
    return bool(waiting.poll(0))


def _close_all(connections: list[HTTPConnection]) -> None:
    with suppress(IndexError):
        while True:
            connections.pop().close()


def _trusting_anyone() -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context
