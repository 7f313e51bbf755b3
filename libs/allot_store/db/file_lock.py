"""Lets one writer at a time use an SQLite file, among both threads and processes."""

import fcntl
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class FileLock:
    """A lock that writers take before SQLite's own.

    That one is polled, and before SQLite 3.51.3 a write that meets a checkpoint can corrupt the log.
    """

    def __init__(self, path: Path, patience_seconds: float) -> None:
        self._path, self._patience = path, patience_seconds
        self._among_threads = threading.Lock()

    @contextmanager
    def held(self) -> Iterator[None]:
        """Raises `TimeoutError` if the holder keeps it too long, as a frozen process would."""
        if not self._among_threads.acquire(timeout=self._patience):
            raise TimeoutError("other writers hold it")
        try:
            descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o666)
            try:
                self._take(descriptor)
                yield
            finally:
                os.close(descriptor)
        finally:
            self._among_threads.release()

    def _take(self, descriptor: int) -> None:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            # flock has no timeout. A lock that is taken through a copy lasts only while the original is open.
            waiter = threading.Thread(target=_lock_and_close, args=[os.dup(descriptor)], daemon=True)
            waiter.start()
            waiter.join(self._patience)
            if waiter.is_alive():
                raise TimeoutError(f"another process holds {self._path}") from None


def _lock_and_close(descriptor: int) -> None:
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    os.close(descriptor)
