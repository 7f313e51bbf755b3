"""Connects to a site through a proxy, with urllib3."""

import ssl
import traceback
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from urllib.parse import unquote

import urllib3
from urllib3 import exceptions

from allot.errors import AllotError
from allot.transport.addresses import is_web_address
from allot.transport.connections import (
    ANSWER_SECONDS,
    CONNECT_SECONDS,
    KEPT_CONNECTIONS,
    PIECE,
    Answer,
    Authorities,
    NoAnswerError,
    Request,
    unzipped,
)


class ProxiedPool:
    """A `Pool` whose connections go through an http:// or https:// proxy."""

    def __init__(self, url: str, proxy: str, authorities: Authorities | None) -> None:
        if not is_web_address(proxy):
            remedy = "Name an http:// or https:// one in HTTPS_PROXY, or list the site in NO_PROXY."
            raise AllotError(f"The proxy that your environment names for {url} cannot be used. {remedy}")
        self._trusts_anyone = authorities is None
        options: dict[str, Any] = {"ssl_context": authorities.all} if authorities else {"cert_reqs": ssl.CERT_NONE}
        login = urllib3.util.parse_url(proxy).auth
        options["proxy_headers"] = urllib3.make_headers(proxy_basic_auth=login and unquote(login))
        self._manager = urllib3.ProxyManager(proxy, maxsize=KEPT_CONNECTIONS, retries=False, **options)

    @contextmanager
    def send(self, request: Request) -> Iterator[Answer]:
        method, url, headers, content, answer_seconds = request
        # urllib3 applies its limit for connecting to sending too.
        is_short = content is None or (isinstance(content, bytes) and len(content) < PIECE)
        timeout = urllib3.Timeout(connect=CONNECT_SECONDS if is_short else ANSWER_SECONDS, read=answer_seconds)
        with _raising_no_answer(), ExitStack() as stack:
            if self._trusts_anyone:
                stack.enter_context(
                    warnings.catch_warnings(action="ignore", category=exceptions.InsecureRequestWarning)
                )
            response = self._manager.urlopen(
                method, url, redirect=False, body=content, headers=headers, timeout=timeout, preload_content=False
            )
            stack.callback(response.release_conn)
            stack.callback(response.close)
            received = {name.lower(): value for name, value in response.headers.items()}
            pieces = iter(lambda: response.read1(PIECE, decode_content=False), b"")
            yield Answer(response.status, received, unzipped(received, pieces))

    def close(self) -> None:
        self._manager.clear()


@contextmanager
def _raising_no_answer() -> Iterator[None]:
    try:
        yield
    except exceptions.HTTPError as error:
        cause: BaseException = error
        while inner := cause.__cause__ or next((each for each in cause.args if isinstance(each, Exception)), None):
            cause = inner
        never_left = isinstance(error, exceptions.ConnectTimeoutError | exceptions.ProxyError)
        raise NoAnswerError(cause, was_sent=not (never_left or _is_in_a_handshake(cause))) from None


def _is_in_a_handshake(error: BaseException) -> bool:
    """urllib3 raises the same errors for a failed TLS handshake as for a failed read, so only the traceback tells."""
    return any(frame.f_code.co_name == "do_handshake" for frame, _ in traceback.walk_tb(error.__traceback__))
