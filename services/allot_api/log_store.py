"""Logs in a folder: a file for each replica of each attempt, which only grows."""

import fcntl
import os
from pathlib import Path

from allot_protocol.messages import ReplicaId


class LogStore:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def append(self, replica: ReplicaId, offset: int, data: bytes) -> int:
        """Store what is new in a piece that begins at `offset`. Returns the offset of the next piece."""
        path = self._path(replica)
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if offset <= (size := file.seek(0, os.SEEK_END)):
                file.write(data[size - offset :])
                file.flush()
                # The agent deletes its copy once it has this answer.
                os.fdatasync(file)
            return file.tell()

    def read(self, replica: ReplicaId, offset: int, size: int) -> bytes:
        try:
            with self._path(replica).open("rb") as file:
                return os.pread(file.fileno(), size, offset)
        except FileNotFoundError:
            return b""

    def size(self, replica: ReplicaId) -> int:
        try:
            return self._path(replica).stat().st_size
        except FileNotFoundError:
            return 0

    def written_at(self, replica: ReplicaId) -> int:
        try:
            return self._path(replica).stat().st_mtime_ns // 1_000_000
        except FileNotFoundError:
            return 0

    def _path(self, replica: ReplicaId) -> Path:
        job_id, attempt, index = replica
        return self._folder / job_id / f"{attempt}-{index}.log"
