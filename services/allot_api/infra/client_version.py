"""Tells a client that is too old for this site to upgrade."""

from starlette.types import ASGIApp, Receive, Scope, Send

from allot_protocol.base.problems import ProblemError
from allot_protocol.views import version
from allot_protocol.wire.serving import problem_response

_HEADER = version.HEADER.lower().encode()


class RefuseOldClients:
    """Middleware that answers 426 to a request for a version that is no longer served. One that names none passes."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        named = dict(scope["headers"]).get(_HEADER, b"")[:9] if scope["type"] == "http" else b""
        if not named.isdigit() or int(named) >= version.OLDEST_SERVED:
            return await self._app(scope, receive, send)
        cause = f"This client is too old: it speaks version {int(named)} of the API, and the site {version.CURRENT}."
        refusal = ProblemError(426, cause, "Upgrade Allot on this machine.")
        return await problem_response(refusal)(scope, receive, send)
