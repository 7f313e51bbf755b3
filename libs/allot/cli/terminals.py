"""Reads the size of this process's terminal, puts it in raw mode, and writes to it without Python's buffers."""

import contextlib
import os
import select
import signal
import sys
import termios
import threading
import tty as modes
from collections.abc import Callable, Iterator


def size() -> tuple[int, int]:
    with contextlib.suppress(termios.error):
        if all(found := termios.tcgetwinsize(1)):
            return found
    return 24, 80


def writer(descriptor: int) -> Callable[[bytes], None]:
    def write(data: bytes) -> None:
        while data:
            try:
                data = data[os.write(descriptor, data) :]
            except BlockingIOError:  # Another program that shares the descriptor has set it not to block.
                select.select([], [descriptor], [])

    return write


@contextlib.contextmanager
def raw_mode(on_resize: Callable[[], object]) -> Iterator[None]:
    """Put the terminal in raw mode, in which every key goes to the other side, Ctrl-C too."""
    if not sys.stdin.isatty():
        yield
        return
    before = termios.tcgetattr(0)
    signal.signal(signal.SIGWINCH, lambda *_: in_a_thread(on_resize))
    modes.setraw(0, termios.TCSADRAIN)
    try:
        yield
    finally:
        signal.signal(signal.SIGWINCH, signal.SIG_DFL)
        with contextlib.suppress(termios.error):
            termios.tcsetattr(0, termios.TCSADRAIN, before)


def in_a_thread(work: Callable[[], object]) -> None:
    """Do work in a new thread, since a signal's handler may have interrupted the very connection that it would use."""

    threading.Thread(target=work, daemon=True).start()
