"""Snapshots, checkpoints and outputs in the blob folder. A file is there whole, or not at all."""

import contextlib
import os
import re
import secrets
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable
from pathlib import Path
from typing import IO

from fastapi.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect

from allot_protocol.problems import ProblemError
from allot_protocol.replicas import Kind, Stored
from allot_protocol.units import Bytes
from allot_store.identity import digest

_PIECE = 2**20


async def receive(pieces: AsyncIterator[bytes], path: Path, limit: int, check: Callable[[IO[bytes]], None]) -> None:
    """`check` reads what has come, and raises to keep it from replacing what is there."""
    draft, size, waiting = path.with_name(f"{secrets.token_hex(8)}.draft"), 0, bytearray()

    def finish(file: IO[bytes]) -> None:
        file.write(waiting)
        file.seek(0)
        check(file)
        os.fsync(file)
        draft.replace(path)
        _flush_folder(path.parent)

    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("w+b") as file:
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
            draft.unlink()


def _flush_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class Snapshots:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def path(self, owner: str, snapshot: str) -> Path:
        """Each person has their own, so that knowing a digest gives nobody another's files."""
        return self._folder / digest(owner)[:32] / f"{snapshot}.tar.gz"


class Parts:
    """What one job's replicas have uploaded."""

    def __init__(self, folder: Path, job_id: int) -> None:
        self._folder = folder / str(job_id)

    def path(self, kind: Kind, attempt: int, replica: int) -> Path:
        return self._folder / f"{kind}-{attempt}-{replica}.tar"

    def cover(self, kind: Kind, attempt: int, replicas: Iterable[int]) -> None:
        """Their files are in the part of another replica, which shared their folder."""
        for replica in replicas:
            self.path(kind, attempt, replica).touch()

    def newest(self, kind: Kind) -> Stored | None:
        """An attempt counts only if every replica that had something to add before has a part again."""
        best: tuple[int, dict[int, int]] | None = None
        for attempt, sizes in sorted(self._sizes(kind).items()):
            if best is None or all(replica in sizes for replica, size in best[1].items() if size):
                best = attempt, sizes
        return best and Stored(attempt=best[0], replicas=sorted(best[1]), size=sum(best[1].values()))

    def finish(self, attempt: int, replica: int, trouble: str) -> None:
        """A replica will send no more. What its attempt has replaced is dropped."""
        self._folder.mkdir(parents=True, exist_ok=True)
        self._mark(attempt, replica).write_text(trouble)
        for kind in Kind:
            newest = self.newest(kind)
            for earlier, sizes in self._sizes(kind).items():
                for each in sizes if newest and earlier < newest.attempt else ():
                    self.path(kind, earlier, each).unlink(missing_ok=True)

    def trouble_of(self, attempt: int, replica: int) -> str | None:
        """None until the replica has finished."""
        try:
            return self._mark(attempt, replica).read_text()
        except FileNotFoundError:
            return None

    def written_at(self) -> int:
        times = [0]
        for path in self._folder.glob("*"):
            with contextlib.suppress(FileNotFoundError):
                times.append(path.stat().st_mtime_ns // 1_000_000)
        return max(times)

    def _mark(self, attempt: int, replica: int) -> Path:
        return self._folder / f"finished-{attempt}-{replica}"

    def _sizes(self, kind: Kind) -> dict[int, dict[int, int]]:
        sizes: defaultdict[int, dict[int, int]] = defaultdict(dict)
        for path in self._folder.glob(f"{kind}-*.tar"):
            with contextlib.suppress(FileNotFoundError):
                attempt, replica = map(int, re.findall("[0-9]+", path.name))
                sizes[attempt] = sizes[attempt] | {replica: path.stat().st_size}
        return sizes
