"""Pools of blocking HTTP connections, which follow the proxy settings of the environment."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import unquote, urlsplit

import urllib3
from urllib3 import exceptions

from allot.errors import AllotError
from allot_protocol.base.sockets import is_loopback

_KEPT_CONNECTIONS = 100


class NoAnswerError(Exception):
    """A request got no HTTP response. If `was_sent` is false, the site cannot have acted on it."""

    def __init__(self, cause: BaseException, *, was_sent: bool) -> None:
        super().__init__(str(cause).rpartition("] ")[2].rstrip(".") or type(cause).__name__)
        self.was_sent, self.is_distrust = was_sent, "CERTIFICATE_VERIFY_FAILED" in str(cause)


def is_web_address(url: str) -> bool:
    try:
        address = urllib3.util.parse_url(url)
        return address.scheme in ("http", "https") and url.isprintable() and bool(urlsplit(url).hostname)
    except ValueError:
        return False


def is_on_this_machine(url: str) -> bool:
    return is_loopback(urlsplit(url).hostname or "")


def pool_for(url: str, context: ssl.SSLContext | None) -> urllib3.PoolManager:
    """Return a pool that never retries or redirects. Without a `context`, it accepts any certificate."""
    options: dict[str, Any] = {"maxsize": _KEPT_CONNECTIONS, "retries": False}
    options |= {"ssl_context": context} if context else {"cert_reqs": ssl.CERT_NONE}
    if not (proxy := _proxy_for(url)):
        return urllib3.PoolManager(**options)
    if not is_web_address(proxy):
        remedy = "Name an http:// or https:// one in HTTPS_PROXY, or list the site in NO_PROXY."
        raise AllotError(f"The proxy that your environment names for {url} cannot be used. {remedy}")
    login = urllib3.util.parse_url(proxy).auth
    headers = urllib3.make_headers(proxy_basic_auth=login and unquote(login))
    return urllib3.ProxyManager(proxy, proxy_headers=headers, **options)


@contextmanager
def raising_no_answer() -> Iterator[None]:
    """Turn urllib3's errors into `NoAnswerError`."""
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
    import traceback

    return any(frame.f_code.co_name == "do_handshake" for frame, _ in traceback.walk_tb(error.__traceback__))


def _proxy_for(url: str) -> str | None:
    if is_on_this_machine(url):
        return None
    from urllib import request

    address, proxies = urlsplit(url), request.getproxies()
    proxy = proxies.get(address.scheme) or proxies.get("all")
    # httpx, which the client for asyncio uses, also takes a * among other entries, and one with a scheme.
    listed = {each.strip() for each in proxies.get("no", "").split(",")}
    is_listed = not listed.isdisjoint(
        ["*", *(f"{address.scheme}://{host}" for host in (address.netloc, address.hostname))]
    )
    if not proxy or is_listed or request.proxy_bypass(address.netloc) or request.proxy_bypass(address.hostname or ""):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"
