"""Writes a replica's log on its node, with its secrets masked."""

import os

from allot_agent.supervisor import variables
from allot_agent.supervisor.masking import Mask

_LONGEST_TAIL = 2**20
_ROOM_FOR_MARKS = 512
_RECENT_BYTES = 2**14


class LogSpool:
    """Keeps all of a log up to a limit. Beyond that it keeps a note of the cut, and the log's very end."""

    def __init__(self, path: str, limit: int, variables_file: int) -> None:
        self._variables_file = variables_file
        self._mask: Mask | None = None
        self._file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        self._tail_size = min(_LONGEST_TAIL, limit // 4)
        self._head_size = limit - self._tail_size - _ROOM_FOR_MARKS
        self._tail = bytearray()
        self._overflow = 0
        self.size, self.recent_output = 0, b""

    def write(self, data: bytes) -> None:
        # The variables are there before any process has them to print.
        if self._mask is None and (given := variables.read(self._variables_file)):
            self._mask = Mask([secret.encode() for secret in given["masked"]])
        self._keep(self._mask.apply(data) if self._mask else data)

    def _keep(self, data: bytes) -> None:
        self.recent_output = (self.recent_output + data[-_RECENT_BYTES:])[-_RECENT_BYTES:]
        if not self._overflow:
            data = data[self._append(data[: self._head_size - self.size]) :]
            if data:
                self._append(b"\n[allot: the log reached its limit here. Only its very end is kept besides.]\n")
        self._overflow += len(data)
        self._tail += data
        del self._tail[: -self._tail_size]

    def finish(self) -> None:
        self._keep(self._mask.flush() if self._mask else b"")
        if self._overflow:
            self._append(f"[allot: {self._overflow - len(self._tail):,} bytes were left out.]\n".encode() + self._tail)
        self._overflow, self._tail = 0, bytearray()

    def _append(self, data: bytes) -> int:
        try:
            written = os.write(self._file, data)
        except OSError:
            return 0  # A full disk cuts the log; it does not stop the job.
        self.size += written
        return written
