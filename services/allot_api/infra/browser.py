"""Reads what a request tells of its browser: its session, its time zone, and whether another site made the request."""

import hashlib
import os
import zoneinfo
from datetime import UTC, tzinfo
from urllib.parse import unquote, urlsplit

from starlette.requests import HTTPConnection
from starlette.responses import Response

from allot_protocol.base.problems import ProblemError

_ZONE_COOKIE = "allot_zone"


def cookie_name(request: HTTPConnection, kind: str = "session") -> str:
    """Returns a cookie's name with the port in it, since browsers share cookies among a host's ports and a host may
    have several sites."""
    port = request.headers.get("host", "").rpartition(":")[2]
    return f"allot_{kind}_{port}" if port.isascii() and port.isdecimal() else f"allot_{kind}"


def cookie(request: HTTPConnection, kind: str = "session") -> str:
    return request.cookies.get(cookie_name(request, kind), "")


def set_cookie(request: HTTPConnection, response: Response, kind: str, value: str, seconds: int) -> None:
    """Sets a cookie, marked secure if the browser used TLS.

    Behind a proxy, only the origin or the site's public address shows that.
    """
    is_secure = request.scope["scheme"] == "https" or request.headers.get("origin", "").startswith("https:")
    is_secure |= os.environ.get("ALLOT_PUBLIC_URL", "").rstrip("/") == f"https://{request.headers.get('host')}"
    response.set_cookie(cookie_name(request, kind), value, seconds, secure=is_secure, httponly=True, samesite="lax")


def csrf_token(request: HTTPConnection) -> str:
    return hashlib.sha256(f"csrf {cookie(request)}".encode(errors="replace")).hexdigest()[:32]


def check_is_from_our_page(request: HTTPConnection) -> None:
    if fetch_site := request.headers.get("sec-fetch-site"):
        is_ours = fetch_site in ("same-origin", "none")
    else:
        origin = request.headers.get("origin")
        is_ours = origin is None or origin.partition("://")[2] == request.headers.get("host")
    if not is_ours:
        raise ProblemError(403, "Another site sent this form.", "Open the console yourself, and do it there.")


def zone(request: HTTPConnection) -> tzinfo:
    try:
        return zoneinfo.ZoneInfo(unquote(request.cookies.get(_ZONE_COOKIE, "UTC")))
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        return UTC


def local_path(target: str) -> str:
    """Returns a path to redirect to, or `/` if the target lies on another site."""
    is_plain = target.startswith("/") and target.isprintable() and "\\" not in target and target[1:2] != "/"
    return target if is_plain and not urlsplit(target).netloc else "/"
