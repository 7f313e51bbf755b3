"""Streams an upload into a blob store, and names the place of a snapshot there."""

import contextlib
from collections.abc import AsyncIterator, Callable
from typing import IO

from fastapi.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect

from allot_protocol.base.problems import ProblemError
from allot_protocol.base.units import Bytes
from allot_store.blobs import SNAPSHOTS, BlobStore
from allot_store.repositories import digest

_PIECE = 2**20


async def receive(
    pieces: AsyncIterator[bytes], blobs: BlobStore, key: str, limit: int, check: Callable[[IO[bytes]], None]
) -> None:
    """Stores an upload under a key. `check` reads what has come, and raises to keep it from replacing what is there."""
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
    """Returns the key of a snapshot.

    Each user has their own keys, so that knowing a digest gives nobody another's files.
    """
    return f"{SNAPSHOTS}/{digest(owner)[:32]}/{snapshot}.tar.gz"
