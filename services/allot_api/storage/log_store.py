"""Stores a log for each replica of each attempt.

It grows in the blob folder, and moves to a bucket once it is whole.
"""

import fcntl
import os

from allot_protocol.wire.messages import ReplicaId
from allot_store.blobs import LOGS, BlobInfo, BlobStore

_PIECE = 2**18


class LogStore:
    """Appends to and reads the logs of one attempt's blob stores."""

    def __init__(self, own: BlobStore, *earlier: BlobStore) -> None:
        """Only `own` is written to. The others may hold what was stored under earlier settings."""
        self._spool, self._stores = (
            own.spool,
            [*dict.fromkeys(s for each in (own, *earlier) for s in (each.spool, each))],
        )

    def append(self, replica: ReplicaId, offset: int, data: bytes) -> int:
        """Stores what is new in a piece that begins at `offset`, and returns the offset of the next piece."""
        with self._spool.prepare(_key(replica)).open("ab") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if offset <= (size := file.seek(0, os.SEEK_END)):
                file.write(data[size - offset :])
                file.flush()
                # The agent deletes its copy once it has this answer.
                os.fdatasync(file)
            return file.tell()

    def read(self, replica: ReplicaId, offset: int, size: int, *, may_have_moved: bool = True) -> bytes:
        for store in self._stores if may_have_moved else [each for each in self._stores if each is each.spool]:
            try:
                return store.read(_key(replica), offset, size)
            except FileNotFoundError:
                continue
        return b""

    def tail(self, replica: ReplicaId, lines: int) -> tuple[int, int]:
        """Returns the offset at which a log's last lines begin, and how many of those it has."""
        size = self.size(replica)
        if not (size and lines):
            return size, 0
        end, found = size - 1, 1  # Its last byte belongs to the last line, be that a line break or not.
        while end > 0:
            piece = self.read(replica, start := max(0, end - _PIECE), end - start)
            if found + (breaks := piece.count(b"\n")) > lines:
                return start + len(piece.rsplit(b"\n", lines - found + 1)[0]) + 1, lines
            end, found = start, found + breaks
        return 0, found

    def size(self, replica: ReplicaId) -> int:
        return self._entry(replica).size

    def written_at(self, replica: ReplicaId) -> int:
        return self._entry(replica).written_at

    def _entry(self, replica: ReplicaId) -> BlobInfo:
        return next(filter(None, (store.entry(_key(replica)) for store in self._stores)), BlobInfo(0, 0))


def _key(replica: ReplicaId) -> str:
    job_id, attempt, index = replica
    return f"{LOGS}/{job_id}/{attempt}-{index}.log"
