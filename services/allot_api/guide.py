"""Serves the documentation at /guide. It is built for its first reader, so that the API starts no slower."""

import io
import logging
import mimetypes
import subprocess
import sys
import threading
import zipfile

from fastapi import FastAPI, Request, Response
from fastapi.responses import PlainTextResponse, RedirectResponse

_log = logging.getLogger(__name__)
_LONGEST_BUILD = 300
# The search script is not Allot's own, so it is kept from the console's pages, which a cookie would open.
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src *:*/guide/; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "max-age=300",
}


class _Guide:
    """Holds the site's files in memory. Readers who come before those are built are asked to wait."""

    def __init__(self) -> None:
        self._files: dict[str, bytes] = {}
        self._building = threading.Lock()
        self._has_failed = False

    async def serve(self, request: Request) -> Response:
        if not (path := request.path_params["path"]):
            return RedirectResponse("index.html")
        if path in self._files:
            return Response(self._files[path], media_type=mimetypes.guess_type(path)[0], headers=_HEADERS)
        if self._files:
            return PlainTextResponse("The guide has no such page. It begins at /guide/.", 404)
        if self._has_failed:
            self._has_failed = False
            return PlainTextResponse("The guide could not be built. The API's log says why. Reload to try again.", 500)
        if self._building.acquire(blocking=False):
            threading.Thread(target=self._build, daemon=True).start()
        # Not 503, which the site's metrics would count towards the alert on errors.
        return PlainTextResponse("The guide is being built, and appears here in a moment.", 202, {"Refresh": "2"})

    def _build(self) -> None:
        """Runs the builder in another process, so that the API never loads MkDocs or the CLI."""
        try:
            command = [sys.executable, "-P", "-m", "allot_docs", "-"]
            built = subprocess.run(command, check=True, capture_output=True, timeout=_LONGEST_BUILD)
            with zipfile.ZipFile(io.BytesIO(built.stdout)) as archive:
                self._files = {each.filename: archive.read(each) for each in archive.infolist() if not each.is_dir()}
        except (OSError, subprocess.SubprocessError, zipfile.BadZipFile) as error:
            _log.error("The guide could not be built: %s %s", error, getattr(error, "stderr", ""))
            self._has_failed = True
        finally:
            self._building.release()


def add_guide(app: FastAPI) -> None:
    app.add_route("/guide/{path:path}", _Guide().serve, ["GET"], include_in_schema=False)
