"""Stores what a command prints, in a file that is made only when there is something to put in it."""

import contextlib
import hashlib
import os
import zlib
from pathlib import Path
from urllib.parse import quote

from allot_ensemble.tasks import Task

_LONGEST_NAME = 200
_PIECE = 2**16
_MOST_PIECES_AT_THE_END = 32


def output_path(task_id: str, rank: int | None = None) -> str:
    """Returns the path of a task's log, from the folder of the results.

    Subfolders keep millions of files out of one.
    """
    name = quote(task_id, safe="=,")
    if len(name) > _LONGEST_NAME:
        name = f"{name[: _LONGEST_NAME - 20]}+{hashlib.sha256(name.encode()).hexdigest()[:16]}"
    return f"output/{zlib.crc32(task_id.encode()) % 256:02x}/{name}{'' if rank is None else f'@{rank}'}.log"


class Output:
    """Copies one task's output from its pipe to its log."""

    def __init__(self, out: Path, task: Task) -> None:
        self._out, self._task = out, task
        self._file: int | None = None
        self.fd, self.theirs = os.pipe()
        os.set_blocking(self.fd, False)
        self.path: str | None = None
        self.trouble: str | None = None
        if task.tries:
            with contextlib.suppress(OSError):
                (out / output_path(task.id, task.rank)).unlink()

    def copy(self) -> bool | None:
        """Copies one piece. Returns whether more may come, or None if there was nothing for now."""
        try:
            piece = os.read(self.fd, _PIECE)
        except BlockingIOError:
            return None
        if piece and not self.trouble:
            try:
                self._write(piece)
            except OSError as error:
                self.trouble = f"Some of its output could not be stored ({error.strerror})."
        return bool(piece)

    def close(self) -> None:
        for _ in range(_MOST_PIECES_AT_THE_END):
            if not self.copy():
                break
        os.close(self.fd)
        if self._file is not None:
            with contextlib.suppress(OSError):
                os.close(self._file)

    def _write(self, piece: bytes) -> None:
        if self._file is None:
            path = output_path(self._task.id, self._task.rank)
            (self._out / path).parent.mkdir(parents=True, exist_ok=True)
            self._file, self.path = os.open(self._out / path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666), path
        while piece:
            piece = piece[os.write(self._file, piece) :]
