"""Copies what is added to a batch script's output files into the replica's log, for `allot logs` and the console.

The script writes to its files itself, as under Slurm. Nothing that happens to this copy can hold it up.
"""

import contextlib
import os
import stat
import sys
import threading
from collections.abc import Iterable
from pathlib import Path

_EVERY_SECONDS = 0.25
_PIECE = 2**20


class LogCopy:
    """Follows files from where they end now. Beyond the log's limit it reads only their very end."""

    def __init__(self, paths: Iterable[str], limit: int) -> None:
        self._room, self._is_over = limit, threading.Event()
        self._thread = threading.Thread(target=self._follow, daemon=True)
        self._positions: dict[int, int] = {}
        seen = set()
        for path in paths:
            with contextlib.suppress(OSError):
                found = Path(path).stat()
                if stat.S_ISREG(found.st_mode) and (identity := (found.st_dev, found.st_ino)) not in seen:
                    seen.add(identity)
                    self._positions[os.open(path, os.O_RDONLY)] = found.st_size

    def start(self) -> None:
        self._thread.start()

    def finish(self) -> None:
        self._is_over.set()
        self._thread.join()
        self._copy_all(is_last=True)

    def _follow(self) -> None:
        while not self._is_over.wait(_EVERY_SECONDS):
            self._copy_all(is_last=False)

    def _copy_all(self, *, is_last: bool) -> None:
        for file in self._positions:
            with contextlib.suppress(OSError):
                size = os.fstat(file).st_size
                if size < self._positions[file]:  # It has been emptied.
                    self._positions[file] = 0
                self._copy(file, min(size, self._positions[file] + max(0, self._room)))
                if is_last:
                    self._positions[file] = max(self._positions[file], size - _PIECE)
                    self._copy(file, size)

    def _copy(self, file: int, end: int) -> None:
        while data := os.pread(file, min(_PIECE, end - self._positions[file]), self._positions[file]):
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
            self._positions[file] += len(data)
            self._room -= len(data)
