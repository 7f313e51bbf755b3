"""Pseudo-terminals, and the socket by which a session's is reached."""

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
    """A socket's path may have only 108 bytes."""
    descriptor = os.open(folder, os.O_PATH)
    try:
        yield f"/proc/self/fd/{descriptor}/terminal"
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def connect_to_server(folder: Path, timeout: float | None = None) -> Iterator[socket.socket]:
    """It takes and gives a tunnel's frames."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
        connection.settimeout(timeout)
        with address_in(folder) as address:
            connection.connect(address)
        yield connection


def tell_session(folder: Path, text: str) -> None:
    with contextlib.suppress(OSError), connect_to_server(folder, timeout=1) as server:
        server.send(NOTICE + text.encode())
