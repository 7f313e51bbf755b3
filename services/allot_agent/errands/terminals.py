"""Resizes pseudo-terminals, and connects to the Unix socket on which a session's terminal is served."""

import contextlib
import os
import socket
import termios
from collections.abc import Iterator
from pathlib import Path

from allot_protocol.wire.tunnels import NOTICE


def resize(terminal: int, size: object) -> None:
    with contextlib.suppress(termios.error, TypeError, ValueError, OverflowError):
        termios.tcsetwinsize(terminal, size)  # type: ignore[arg-type]


@contextlib.contextmanager
def address_in(folder: Path) -> Iterator[str]:
    """Yields a short path to the terminal's socket in that folder, since a socket's path may have only 108 bytes."""
    descriptor = os.open(folder, os.O_PATH)
    try:
        yield f"/proc/self/fd/{descriptor}/terminal"
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def connect_to_server(folder: Path, timeout: float | None = None) -> Iterator[socket.socket]:
    """Connects to the terminal server of a session, which takes and gives the same frames as a tunnel."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
        connection.settimeout(timeout)
        with address_in(folder) as address:
            connection.connect(address)
        yield connection


def tell_session(folder: Path, text: str) -> None:
    """Shows a notice in a session's terminal, if that can be reached."""
    with contextlib.suppress(OSError), connect_to_server(folder, timeout=1) as server:
        server.send(NOTICE + text.encode())
