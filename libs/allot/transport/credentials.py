"""Finds the address of the site and the user's token, and saves them after a sign-in."""

import contextlib
import json
import os
from pathlib import Path
from typing import NamedTuple

import platformdirs

from allot.errors import AllotError
from allot_protocol.base import folders, tls

_NONE_FOUND = (
    "No site is known. Start one here with `allot up`, sign in to one with `allot login URL`, "
    "or set ALLOT_URL and ALLOT_TOKEN."
)


class Credentials(NamedTuple):
    """A site's address, a token for it, and the file of any certificate authority to trust for it."""

    url: str
    token: str
    ca_file: str | None = None

    def __repr__(self) -> str:
        return f"Credentials(url={self.url!r}, token=..., ca_file={self.ca_file!r})"


def find(url: str | None = None, token: str | None = None) -> Credentials:
    """Take the arguments, or ALLOT_URL and ALLOT_TOKEN, or the file that ALLOT_CREDENTIALS names.

    Failing those, take a saved sign-in, or a site that `allot up` runs here.
    """
    url, token = url or os.environ.get("ALLOT_URL"), token or os.environ.get("ALLOT_TOKEN")
    if url and token:
        with contextlib.suppress(AllotError, OSError):
            if url.startswith("https") and (known := _stored_for(url)):
                return Credentials(url, token, tls.ca_file() or known.ca_file)
        return Credentials(url, token)
    if known := _stored_for(url):
        return Credentials(known.url, token or known.token, tls.ca_file() or known.ca_file)
    raise AllotError(
        f"There is no token for {url}. Set ALLOT_TOKEN, or run `allot login {url}`." if url else _NONE_FOUND
    )


def _stored_for(url: str | None) -> Credentials | None:
    """Find stored credentials for this address, or for any. A stored token is never sent to another address."""
    local = [path for path in folders.data_home().glob("*/credentials.json") if path.is_file()]
    of_the_job = [Path(named)] if (named := os.environ.get("ALLOT_CREDENTIALS")) else []
    paths = [*of_the_job, saved_path(), *sorted(local, key=lambda path: path.stat().st_mtime, reverse=True)]
    stored = (read(path) for path in paths if path.exists())
    return next((known for known in stored if url is None or url.rstrip("/") == known.url.rstrip("/")), None)


def read(path: Path) -> Credentials:
    try:
        stored = json.loads(path.read_bytes())
        return Credentials(str(stored["url"]), str(stored["token"]), stored.get("ca_file"))
    except OSError as error:
        raise AllotError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except (ValueError, KeyError, TypeError):
        raise AllotError(
            f'{path} does not hold {{"url": ..., "token": ...}}. Sign in again with `allot login`.'
        ) from None


def save(credentials: Credentials) -> Path:
    saved_path().parent.mkdir(0o700, parents=True, exist_ok=True)
    folders.write_private(
        saved_path(), json.dumps({name: value for name, value in credentials._asdict().items() if value})
    )
    return saved_path()


def saved_path() -> Path:
    return platformdirs.user_config_path("allot") / "credentials.json"
