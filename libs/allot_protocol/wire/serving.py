"""Runs the two HTTP services, with their problem documents, their limit on bodies, and TLS.

Unlike the rest of this package, it needs the `server` extra.
"""

import contextlib
import gc
import os
import re
import socket
import sys
import time
from pathlib import Path

import uvicorn
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from prometheus_client import Counter, Histogram
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from allot_protocol.base import tls
from allot_protocol.base.problems import MEDIA_TYPE, ProblemError, faults
from allot_protocol.base.service_settings import give_up, show_health
from allot_protocol.base.sockets import CannotListenError, is_loopback, listen
from allot_protocol.wire.heartbeats import REGISTRY

MAX_BODY = 2 * 2**20

_REQUESTS = Counter("allot_http_requests", "Requests that were answered.", ["status"], registry=REGISTRY)
_SECONDS = Histogram("allot_http_request_seconds", "From a request to the start of its answer.", registry=REGISTRY)


def problem_response(error: ProblemError) -> JSONResponse:
    later = {"Retry-After": str(error.retry_after)}
    headers = {401: {"WWW-Authenticate": "Bearer"}, 429: later, 503: later}.get(error.problem.status)
    return JSONResponse(error.problem.model_dump(), error.problem.status, headers, MEDIA_TYPE)


def answer_with_problems(app: FastAPI, uploads: str = "", larger: dict[str, int] | None = None) -> None:
    """Makes an app answer every error with a problem document, and limits the size of bodies.

    `uploads` matches the paths that take a PUT as a stream, and have limits of their own. `larger` has the limit of
    each path that takes more than `MAX_BODY`.
    """
    app.add_middleware(_BodyLimit, uploads=re.compile(uploads), larger=larger or {})

    @app.exception_handler(ProblemError)
    async def refused(_: Request, error: ProblemError) -> JSONResponse:
        return problem_response(error)

    @app.exception_handler(RequestValidationError)
    async def invalid(_: Request, error: RequestValidationError) -> JSONResponse:
        located = [{**found, "loc": _inside_request(found)} for found in error.errors()[:10]]
        first, *others = faults(located)
        cause = " ".join([first.sentence, *(f"Also {other.sentence}" for other in others)])
        return problem_response(ProblemError(422, cause, first.remedy, first.field))

    @app.exception_handler(HTTPException)
    async def unrouted(request: Request, error: HTTPException) -> JSONResponse:
        if isinstance(error.__cause__, ProblemError):
            return problem_response(error.__cause__)
        cause = f"{request.method} {request.url.path!r}: {error.detail}."
        response = problem_response(ProblemError(error.status_code, cause, "/docs describes every route."))
        response.headers.update(error.headers or {})
        return response

    @app.exception_handler(Exception)
    async def crashed(_: Request, __: Exception) -> JSONResponse:
        return problem_response(ProblemError(500, "Allot failed to answer.", "The service's log has the cause."))


def serve(app: FastAPI, default_port: int) -> None:
    """Serves an app on the socket that `allot up` hands down, or else on ALLOT_LISTEN and ALLOT_PORT."""
    if inherited := os.environ.get("ALLOT_LISTEN_FD"):
        listener = socket.socket(fileno=int(inherited))
    else:
        port = os.environ.get("ALLOT_PORT", str(default_port))
        if not (port.isdecimal() and int(port) < 2**16):
            give_up(f"ALLOT_PORT is {port!r}. Set it to a number up to 65535.")
        try:
            listener = listen(os.environ.get("ALLOT_LISTEN", "127.0.0.1"), int(port), "ALLOT_LISTEN and ALLOT_PORT")
        except CannotListenError as error:
            give_up(str(error))
    certificate, key = (os.environ.get(name) or None for name in ("ALLOT_TLS_CERT", "ALLOT_TLS_KEY"))
    if (certificate or key) and (trouble := tls.trouble_with_certificate(certificate or "", key)):
        give_up(f"{trouble} Check ALLOT_TLS_CERT and ALLOT_TLS_KEY.")
    if not certificate:
        _check_may_be_plain(listener)
    # Idle connections outlive those of clients, so that a request is never sent into one that is closing.
    config = uvicorn.Config(
        _Measured(app),
        ssl_certfile=certificate,
        ssl_keyfile=key,
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_graceful_shutdown=1,
        timeout_keep_alive=75,
        ws_max_size=MAX_BODY,
        ws_per_message_deflate=False,
        # A tunnel whose reader has paused answers no ping.
        ws_ping_timeout=None,
    )
    if certificate:
        config.callback_notify, config.timeout_notify = _Renewals(config, certificate, key).take_up, 1
    gc.freeze()
    # Else reading a large site sets off full collections, each of which stalls every request.
    gc.set_threshold(5000, 20, 100)
    # A request gives up the interpreter at each query, and beside a long computation it would wait 5 ms each time.
    sys.setswitchinterval(0.001)
    show_health()
    uvicorn.Server(config).run([listener])


def _check_may_be_plain(listener: socket.socket) -> None:
    """Exits if plain HTTP would reach beyond this host.

    In a container, what counts is the address at which its port is published.
    """
    published = os.environ.get("ALLOT_PUBLISH")
    address = published.rpartition(":")[0].strip("[]") if published else listener.getsockname()[0]
    if not (is_loopback(address) or tls.accepts_plain_http()):
        give_up(
            f"Without TLS, tokens and secrets sent to {published or address} would cross the network in the clear. "
            "Set ALLOT_TLS_CERT and ALLOT_TLS_KEY or, behind a proxy that adds TLS, ALLOT_PLAIN_HTTP=1."
        )


class _Renewals:
    """Serves a certificate that has been replaced, from the next connection on."""

    def __init__(self, config: uvicorn.Config, certificate: str, key: str | None) -> None:
        self._config, self._certificate, self._key, self._served = config, certificate, key, b""

    async def take_up(self) -> None:
        with contextlib.suppress(OSError):
            written = Path(self._certificate).read_bytes()
            # Its key may not have been written yet.
            if written != self._served and not tls.trouble_with_certificate(self._certificate, self._key):
                assert self._config.ssl
                self._config.ssl.load_cert_chain(self._certificate, self._key)
                self._served = written


def _inside_request(error: dict[str, object]) -> tuple[object, ...]:
    """Returns an error's location without the `body` or `query` that FastAPI puts first, or its position in broken
    JSON."""
    location = error["loc"]
    assert isinstance(location, tuple)
    whole = error["type"] == "json_invalid" or (len(location) == 1 and error["type"] != "field")
    return location[:1] if whole else location[1:]


class _BodyLimit:
    def __init__(self, app: ASGIApp, uploads: re.Pattern[str], larger: dict[str, int]) -> None:
        self._app, self._uploads, self._larger = app, uploads, larger

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or (scope["method"] == "PUT" and self._uploads.fullmatch(scope["path"])):
            return await self._app(scope, receive, send)
        received, largest = 0, self._larger.get(scope["path"], MAX_BODY)

        async def counted() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > largest:
                cause = f"The request's body is larger than {largest // 2**20} MiB."
                raise ProblemError(413, cause, "Keep large data in files that the job reads.", "body")
            return message

        return await self._app(scope, counted, send)


class _Measured:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began = time.monotonic()

        async def measured(message: Message) -> None:
            if message["type"] == "http.response.start":
                _REQUESTS.labels(message["status"]).inc()
                _SECONDS.observe(time.monotonic() - began)
            await send(message)

        await self._app(scope, receive, measured)
