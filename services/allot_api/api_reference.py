"""Serves the API's reference at /docs. Its script and styles come from the site, so it works without the internet."""

import base64
import hashlib
import re

from fastapi import FastAPI, Response
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles

ASSETS = "/docs/assets"


def add_api_reference(app: FastAPI) -> None:
    page = get_swagger_ui_html(
        openapi_url="openapi.json",
        title="Allot",
        swagger_js_url=f".{ASSETS}/swagger-ui-bundle.js",
        swagger_css_url=f".{ASSETS}/swagger-ui.css",
        swagger_favicon_url="static/mark.svg",
        swagger_ui_parameters={"validatorUrl": None},
    )
    headers = {"Content-Security-Policy": _policy(html := bytes(page.body))}

    @app.get("/docs", include_in_schema=False)
    async def api_reference() -> Response:
        return HTMLResponse(html, headers=headers)

    app.mount(ASSETS, StaticFiles(packages=[("fastapi_offline", "static")]))


def _policy(html: bytes) -> str:
    """Returns the page's Content-Security-Policy.

    The script is not Allot's own, so it is kept from the console's pages, which a cookie would open.
    """
    (start_up,) = re.findall(rb"<script>(.*?)</script>", html, re.DOTALL)
    checksum = base64.b64encode(hashlib.sha256(start_up).digest()).decode()
    return (
        f"default-src 'none'; script-src 'self' 'sha256-{checksum}'; style-src 'self' 'unsafe-inline'; "
        "img-src 'self' data:; connect-src *:*/v1/ *:*/openapi.json *:*/healthz *:*/authority.pem *:*/metrics; "
        "form-action 'none'; base-uri 'none'; frame-ancestors 'none'"
    )
