"""This terminal, lent to a program on a node."""

import contextlib
import os
import signal
import sys
import termios
import tty as modes
from collections.abc import Callable, Iterator

from allot.transport import tunnel as entering
from allot.transport.connection import Connection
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


def writer(descriptor: int) -> entering.Writer:
    def write(data: bytes) -> None:
        while data:
            data = data[os.write(descriptor, data) :]

    return write


@contextlib.contextmanager
def lent(on_resize: Callable[[], object]) -> Iterator[None]:
    """Every key goes to the other side, Ctrl-C too."""
    if not sys.stdin.isatty():
        yield
        return
    before = termios.tcgetattr(0)
    signal.signal(signal.SIGWINCH, lambda *_: _beside(on_resize))
    modes.setraw(0, termios.TCSADRAIN)
    try:
        yield
    finally:
        signal.signal(signal.SIGWINCH, signal.SIG_DFL)
        with contextlib.suppress(termios.error):
            termios.tcsetattr(0, termios.TCSADRAIN, before)


def run_inside(api: Connection, job_id: str, replica: int, command: list[str], *, tty: bool) -> int:
    request = {"command": command, **({"size": size(), "term": os.environ.get("TERM")} if tty else {})}
    interrupts = iter(range(_PATIENT_INTERRUPTS))

    def interrupt(*_: object) -> None:
        if next(interrupts, None) is None:
            raise KeyboardInterrupt
        _beside(lambda: tunnel.send(tunnels.INTERRUPT))

    with entering.enter(api, job_id, replica, request)[0] as tunnel:
        signal.signal(signal.SIGINT, interrupt)
        with lent(lambda: tunnel.send(tunnels.RESIZE, size())) if tty else contextlib.nullcontext():
            entering.send_input(tunnel, typed())
            exit_code = entering.receive_output(tunnel, writer(1), writer(2))
    if exit_code is None:
        raise entering.broken(job_id)
    return exit_code


def _beside(work: Callable[[], object]) -> None:
    """A signal's handler may have interrupted the very connection that it would use."""
    import threading

    threading.Thread(target=work, daemon=True).start()
