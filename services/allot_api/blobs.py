"""Snapshots, checkpoints and outputs in the blob store."""

import contextlib
import io
import re
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable
from typing import IO

from fastapi.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect

from allot_protocol.problems import ProblemError
from allot_protocol.replicas import Kind, Stored
from allot_protocol.units import Bytes
from allot_store.blobs import FILES, SNAPSHOTS, Blobs
from allot_store.identity import digest

_PIECE = 2**20


async def receive(
    pieces: AsyncIterator[bytes], blobs: Blobs, key: str, limit: int, check: Callable[[IO[bytes]], None]
) -> None:
    """`check` reads what has come, and raises to keep it from replacing what is there."""
    draft, size, waiting = None, 0, bytearray()

    def finish(file: IO[bytes]) -> None:
        assert draft
        file.write(waiting)
        file.seek(0)
        check(file)
        blobs.put(key, draft)

    try:
        with (draft := blobs.new_draft(key)).open("w+b") as file:
            async for piece in pieces:
                if (size := size + len(piece)) > limit:
                    raise ProblemError(413, f"It is larger than {Bytes(limit)}.", "Send less.", "body")
                waiting += piece
                if len(waiting) >= _PIECE:
                    await run_in_threadpool(file.write, waiting)
                    waiting.clear()
            await run_in_threadpool(finish, file)
    except ClientDisconnect:
        raise ProblemError(400, "The upload broke off.", "Send it again.") from None
    except OSError as error:
        raise ProblemError(503, f"It cannot be stored: {error.strerror}.", "Try again, or tell an admin.") from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink() if draft else None


def snapshot_key(owner: str, snapshot: str) -> str:
    """Each person has their own, so that knowing a digest gives nobody another's files."""
    return f"{SNAPSHOTS}/{digest(owner)[:32]}/{snapshot}.tar.gz"


class Parts:
    """What one job's replicas have uploaded."""

    def __init__(self, blobs: Blobs, job_id: int) -> None:
        self._blobs, self._prefix = blobs, f"{FILES}/{job_id}"

    def key(self, kind: Kind, attempt: int, replica: int) -> str:
        return f"{self._prefix}/{kind}-{attempt}-{replica}.tar"

    def cover(self, kind: Kind, attempt: int, replicas: Iterable[int]) -> None:
        """Their files are in the part of another replica, which shared their folder."""
        for key in (self.key(kind, attempt, replica) for replica in replicas):
            if self._blobs.entry(key) is None:
                self._blobs.write(key, io.BytesIO())

    def newest(self, kind: Kind) -> Stored | None:
        """An attempt counts only if every replica that had something to add before has a part again."""
        best: tuple[int, dict[int, int]] | None = None
        for attempt, sizes in sorted(self._sizes(kind).items()):
            if best is None or all(replica in sizes for replica, size in best[1].items() if size):
                best = attempt, sizes
        return best and Stored(attempt=best[0], replicas=sorted(best[1]), size=sum(best[1].values()))

    def finish(self, attempt: int, replica: int, trouble: str) -> None:
        """A replica will send no more. What its attempt has replaced is dropped."""
        self._blobs.write(self._mark(attempt, replica), io.BytesIO(trouble.encode()))
        for kind in Kind:
            newest = self.newest(kind)
            for earlier, sizes in self._sizes(kind).items():
                for each in sizes if newest and earlier < newest.attempt else ():
                    self._blobs.remove(self.key(kind, earlier, each))

    def trouble_of(self, attempt: int, replica: int) -> str | None:
        """None until the replica has finished."""
        try:
            return self._blobs.read(self._mark(attempt, replica), 0, 4096).decode()
        except FileNotFoundError:
            return None

    def written_at(self) -> int:
        """An upload that is under way counts."""
        return max((entry.written_at for _, entry in self._blobs.spool.below(self._prefix)), default=0)

    def _mark(self, attempt: int, replica: int) -> str:
        return f"{self._prefix}/finished-{attempt}-{replica}"

    def _sizes(self, kind: Kind) -> dict[int, dict[int, int]]:
        sizes: defaultdict[int, dict[int, int]] = defaultdict(dict)
        for key, entry in self._blobs.below(self._prefix):
            if found := re.search(rf"/{kind}-([0-9]+)-([0-9]+)\.tar$", key):
                sizes[int(found[1])][int(found[2])] = entry.size
        return sizes
