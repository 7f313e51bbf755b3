"""Defines the tunnel into a running replica. The client and the node each dial the API, which passes their frames on.

A frame is one binary WebSocket message: a letter, then its content. The client begins with OPEN, and the node answers
with READY or FAILURE.
"""

import contextlib
import json
from typing import Any
from urllib.parse import urlsplit

from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from allot_protocol.base import tls
from allot_protocol.base.sockets import LOOPBACK

OPEN = b"o"
"""JSON with one of: `command` (a list), `terminal` (how much of a session's output is known), `port` (0 for the
replica's own), `steps` (true, for a Slurm job's step server). `size` is the rows and columns of a terminal,
and `term` its kind."""
READY = b"r"
"""The node's acceptance. For a session's terminal, it says where in the output the next byte lies."""
DATA, ERRORS, END_OF_INPUT, RESIZE, INTERRUPT = b"d", b"e", b"z", b"w", b"i"
NOTICE, EXIT, FAILURE = b"n", b"x", b"f"
PIECE = 2**16


class Tunnel:
    """One end of a tunnel. One thread may receive while others send."""

    def __init__(
        self, url: str, token: str, path: str, *, authority: str | None, answers_within: float | None = None
    ) -> None:
        """Only a side that never stops reading can tell silence from a full pipe, and set `answers_within`."""
        self._open = contextlib.ExitStack()
        connecting = connect(
            f"ws{url.rstrip('/').removeprefix('http')}/v1{path}",
            additional_headers={"Authorization": f"Bearer {token}"},
            proxy=None if urlsplit(url).hostname in LOOPBACK else True,
            ssl=tls.context_for(url, authority),
            compression=None,
            ping_timeout=answers_within,
            close_timeout=2,
        )
        self._socket = self._open.enter_context(connecting)

    def __enter__(self) -> "Tunnel":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._open.close()

    def send(self, kind: bytes, content: Any = b"") -> bool:
        """Sends a frame, as JSON unless its content is bytes. Returns False if the other side is gone."""
        try:
            self._socket.send(kind + (content if isinstance(content, bytes) else json.dumps(content).encode()))
        except ConnectionClosed:
            return False
        return True

    def receive(self) -> tuple[bytes, bytes]:
        """Returns the next frame's kind and content, both of which are empty if the other side is gone."""
        try:
            frame = self._socket.recv(decode=False)
        except ConnectionClosed:
            return b"", b""
        return frame[:1], frame[1:]
