"""Connects this terminal to a program on a node."""

import contextlib
import os
import signal
import sys
import termios
import threading
import tty as modes
from collections.abc import Callable, Iterator

from allot.client import Client
from allot.transport import tunnel as tunnelling
from allot_protocol.wire import tunnels

_PATIENT_INTERRUPTS = 2


def is_interactive() -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty()


def size() -> tuple[int, int]:
    with contextlib.suppress(termios.error):
        if all(found := termios.tcgetwinsize(1)):
            return found
    return 24, 80


def typed() -> Iterator[bytes]:
    return iter(lambda: os.read(0, tunnels.PIECE), b"")


def writer(descriptor: int) -> tunnelling.Writer:
    def write(data: bytes) -> None:
        while data:
            data = data[os.write(descriptor, data) :]

    return write


@contextlib.contextmanager
def raw_mode(on_resize: Callable[[], object]) -> Iterator[None]:
    """Put the terminal in raw mode, in which every key goes to the other side, Ctrl-C too."""
    if not sys.stdin.isatty():
        yield
        return
    before = termios.tcgetattr(0)
    signal.signal(signal.SIGWINCH, lambda *_: _in_a_thread(on_resize))
    modes.setraw(0, termios.TCSADRAIN)
    try:
        yield
    finally:
        signal.signal(signal.SIGWINCH, signal.SIG_DFL)
        with contextlib.suppress(termios.error):
            termios.tcsetattr(0, termios.TCSADRAIN, before)


def run_inside(client: Client, job_id: str, replica: int, command: list[str], *, tty: bool) -> int:
    """Run a command in a replica with this process's input and output, and return its exit code."""
    request = {"command": command, **({"size": size(), "term": os.environ.get("TERM")} if tty else {})}
    interrupts = iter(range(_PATIENT_INTERRUPTS))

    def interrupt(*_: object) -> None:
        if next(interrupts, None) is None:
            raise KeyboardInterrupt
        _in_a_thread(lambda: tunnel.send(tunnels.INTERRUPT))

    with tunnelling.open_tunnel(client.credentials, job_id, replica, request)[0] as tunnel:
        signal.signal(signal.SIGINT, interrupt)
        with raw_mode(lambda: tunnel.send(tunnels.RESIZE, size())) if tty else contextlib.nullcontext():
            tunnelling.send_input(tunnel, typed())
            exit_code = tunnelling.receive_output(tunnel, writer(1), writer(2))
    if exit_code is None:
        raise tunnelling.broken(job_id)
    return exit_code


def _in_a_thread(work: Callable[[], object]) -> None:
    """Do work in a new thread, since a signal's handler may have interrupted the very connection that it would use."""

    threading.Thread(target=work, daemon=True).start()
