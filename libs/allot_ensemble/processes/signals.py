"""Turns signals into a file descriptor, so that an event loop can wait for them beside its sockets."""

import contextlib
import os
import signal
from collections.abc import Iterable
from types import TracebackType
from typing import Self


class Signals:
    """Catches signals, and notes the first stop signal.

    Use it in the main thread; on leaving, the earlier handlers come back.
    """

    def __init__(self, stops: Iterable[int], others: Iterable[int] = ()) -> None:
        self.fd, self._writing = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self.stopped_by: int | None = None
        self._earlier_fd = signal.set_wakeup_fd(self._writing, warn_on_full_buffer=False)
        self._earlier = {number: signal.signal(number, self._note) for number in stops}
        self._earlier |= {number: signal.signal(number, lambda *_: None) for number in others}
        signal.pthread_sigmask(signal.SIG_UNBLOCK, self._earlier)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: type[BaseException] | BaseException | TracebackType | None) -> None:
        signal.set_wakeup_fd(self._earlier_fd)
        for number, handler in self._earlier.items():
            signal.signal(number, handler)
        os.close(self.fd)
        os.close(self._writing)

    def clear(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.read(self.fd, 4096)

    def _note(self, number: int, _: object) -> None:
        self.stopped_by = self.stopped_by or number
