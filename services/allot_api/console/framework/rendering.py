"""Renders the Jinja2 templates, with the security headers that every page has."""

import functools
import hashlib
import threading
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import jinja2
from fastapi import Request, Response
from fastapi.responses import HTMLResponse

from allot_api.console.framework import filters
from allot_api.infra import browser
from allot_protocol.base import units

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_HERE = Path(__file__).parent.parent


def link(path: str, **query: object) -> str:
    named = {name: value for name, value in query.items() if value not in (None, "")}
    return f"{path}?{urlencode(named, doseq=True, safe='/')}" if named else path


def _static(name: str) -> str:
    """Returns a static file's URL with a hash of its content, so that no browser keeps an old one after an upgrade."""
    return f"/static/{name}?{hashlib.sha256((_HERE / 'static' / name).read_bytes()).hexdigest()[:8]}"


_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(_HERE / "templates"),
    autoescape=True,
    auto_reload=False,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters.update(filters.FILTERS)
_TEMPLATES.globals.update(link=link, static={path.name: _static(path.name) for path in (_HERE / "static").iterdir()})


def render(request: Request, template: str, status: int = 200, **values: Any) -> Response:
    shared = {"ctx": None, "is_live": False, "notice": "", "path": request.scope["path"], "now": units.now()}
    shared |= {"zone": browser.zone(request), "csrf": browser.csrf_token(request)}
    page = _TEMPLATES.get_template(template).render(shared | values)
    _compile_the_others()
    return HTMLResponse(page, status, _HEADERS)


@functools.cache
def _compile_the_others() -> None:
    """Starts on the remaining templates once the console is in use, so that no later page waits for its own."""
    threading.Thread(target=lambda: [*map(_TEMPLATES.get_template, _TEMPLATES.list_templates())], daemon=True).start()
