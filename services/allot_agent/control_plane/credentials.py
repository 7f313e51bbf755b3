"""Stores the node's token, which the agent can replace while it runs. Errands read it from the same file."""

import hashlib
import json
import secrets
from pathlib import Path

from allot_agent.supervisor import files
from allot_protocol.base import tls
from allot_protocol.base.folders import write_private


class Credentials:
    """Holds the node's current token and, during a rotation, the one that is to replace it."""

    def __init__(self, data_dir: Path, url: str, given: str) -> None:
        """A stored token that has replaced the `given` one stays in use until the operator gives another."""
        self._path, self._url, self._origin = (
            data_dir / files.CREDENTIALS,
            url,
            hashlib.sha256(given.encode()).hexdigest(),
        )
        stored = files.read(str(self._path)) or {}
        is_ours = stored.get("origin") == self._origin
        self.token: str = stored["token"] if is_ours else given
        self.next: str | None = stored["next"] if is_ours else None
        """The token that is to come. It is stored before the API hears of it, so that no crash locks the node out."""
        self._save()

    def propose(self) -> None:
        self.next = self.next or f"allot_{secrets.token_urlsafe(32)}"
        self._save()

    def settle(self, *, was_taken: bool) -> None:
        self.token, self.next = self.next if was_taken and self.next else self.token, None
        self._save()

    def _save(self) -> None:
        known = {"url": self._url, "token": self.token, "authority": tls.ca_file()}
        write_private(self._path, json.dumps(known | {"origin": self._origin, "next": self.next}))
