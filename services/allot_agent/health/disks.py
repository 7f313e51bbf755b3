"""Checks that the agent's folders answer, have room and can be written, and finds the job that has filled a disk."""

import asyncio
import contextlib
import os
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from allot_agent.health.disk_use import JobAttempt, Space, written_by
from allot_agent.replicas.supervisor_handle import SupervisorHandle
from allot_core.api.model import DISK, Fault, Harm, blame_for_full_disk
from allot_protocol.base.units import Bytes, readable_size

_POLL_SECONDS = 1
_MOST_NAMED = 4
_ENOUGH_BYTES, _ENOUGH_INODES = 2**20, 1000

_Result = TypeVar("_Result")


class _Disk(NamedTuple):
    device: int
    size: Space
    free: Space
    """A disk that has no figure for its bytes or its inodes has 0 for both."""

    def is_short(self, least: int) -> bool:
        return bool(self.size.bytes and self.free.bytes < self.spare(least).bytes) or self.lacks_inodes

    def spare(self, least: int) -> Space:
        """Returns the free space below which the disk is short.

        That is never 0, since a job that has filled it gives a little back when it ends.
        """
        enough = min(self.size.bytes // 100, _ENOUGH_BYTES)
        return Space(max(enough, least), min(self.size.inodes // 100, _ENOUGH_INODES))

    @property
    def lacks_inodes(self) -> bool:
        return self.free.inodes < self.spare(0).inodes


class _Verdict(NamedTuple):
    culprits: dict[JobAttempt, str]
    """The attempts that filled the disk, each with how much it has written."""
    suspects: tuple[JobAttempt, ...] = ()


_NOBODY = _Verdict({})


class _OneThread(Generic[_Result]):
    """Runs work in a daemon thread, and starts no second one while that is busy, since a mount may hang for good."""

    def __init__(self) -> None:
        self._outcome: Future[_Result] | None = None

    async def run(self, work: Callable[[], _Result], seconds: float) -> _Result | None:
        if self._outcome is None or self._outcome.done():
            self._outcome = outcome = Future[_Result]()
            threading.Thread(target=lambda: outcome.set_result(work()), daemon=True).start()
        done, _ = await asyncio.wait([asyncio.wrap_future(self._outcome)], timeout=seconds)
        return self._outcome.result() if done else None


class Disks:
    """Checks the disks of the agent's data, jobs and cache folders."""

    def __init__(self, needed: Sequence[Path], cache: Path, running: Callable[[], list[SupervisorHandle]]) -> None:
        """`running` gives the replicas whose endings have not been reported."""
        self._needed, self._cache, self._folders, self._running = needed, cache, [*needed, cache], running
        self._looking, self._polling = _OneThread[list[Fault]](), _OneThread[bool]()
        self._free: dict[int, Space] = {}
        """The free space of each device, when it was last read."""
        self._free_before: dict[JobAttempt, dict[int, Space]] = {}
        self._blamed: dict[int, _Verdict] = {}
        """Who is to blame for each device, for as long as that is short."""
        self._searched_at: dict[int, Space] = {}
        self.is_cache_short = False

    async def faults(self, least: int, seconds: float) -> list[Fault]:
        replicas, folders = self._note_replicas(), " or ".join(map(str, self._folders))
        found = await self._looking.run(lambda: list(self._look(least, replicas, seconds / 2)), seconds)
        return [Fault(DISK, f"{folders} does not answer", harm=Harm.POSSIBLE)] if found is None else found

    async def are_being_filled(self, least: int) -> bool:
        """Tells whether a disk is short while jobs run.

        It writes nothing, and so is cheap enough to ask every few seconds.
        """

        def poll() -> bool:
            with contextlib.suppress(OSError):
                return any(self._read(folder).is_short(least) for folder in self._in_use())
            return False

        return bool(self._note_replicas() and await self._polling.run(poll, _POLL_SECONDS))

    def _note_replicas(self) -> list[SupervisorHandle]:
        replicas = self._running()
        attempts = {each.id[:2] for each in replicas}
        self._free_before = {each: self._free_before.get(each, dict(self._free)) for each in attempts}
        return replicas

    def _in_use(self) -> Iterator[Path]:
        """Yields the folders to check.

        The cache is among them only if it can be written, since only some jobs need it.
        """
        return (folder for folder in self._folders if folder in self._needed or os.access(folder, os.W_OK))

    def _read(self, folder: Path) -> _Disk:
        facts, device = os.statvfs(nearest := _nearest(folder)), nearest.stat().st_dev
        self._free[device] = free = Space(facts.f_bavail * facts.f_frsize, facts.f_favail)
        return _Disk(device, Space(facts.f_blocks * facts.f_frsize, facts.f_files), free)

    def _look(self, least: int, replicas: list[SupervisorHandle], seconds: float) -> Iterator[Fault]:
        for folder in self._in_use():
            disk, trouble, harm = None, "", Harm.POSSIBLE
            try:
                disk = self._read(folder)
                Path(tempfile.mkdtemp(prefix=".check-", dir=_nearest(folder))).rmdir()
            except OSError as error:
                trouble = f"{folder} cannot be written ({error.strerror})"
            if disk and disk.is_short(0):
                trouble = f"the disk of {folder} is full"
            elif disk and disk.is_short(least) and not trouble:
                trouble, harm = f"the disk of {folder} has less than {Bytes(least)} free", Harm.NONE
            blamed, suspects = self._blame(disk, least, replicas, seconds / len(self._folders)) if disk else _NOBODY
            if folder == self._cache:
                self.is_cache_short = bool(disk and disk.is_short(least))
            if trouble:
                named = ", ".join(f"job {job} wrote {amount}" for (job, _), amount in [*blamed.items()][:_MOST_NAMED])
                detail = f"{trouble} after {named}" if named else trouble
                yield Fault(DISK, detail, harm=harm, culprits=tuple(blamed), suspects=suspects)

    def _blame(self, disk: _Disk, least: int, replicas: list[SupervisorHandle], seconds: float) -> _Verdict:
        if not disk.is_short(least):
            self._blamed.pop(disk.device, None)
            self._searched_at.pop(disk.device, None)
            return _NOBODY
        # A search is slow, so it is repeated only once half of what was left has gone.
        last = self._searched_at.get(disk.device)
        is_due = last is None or any(2 * now < then for now, then in zip(disk.free, last, strict=True))
        if is_due and replicas and not self._blamed.get(disk.device, _NOBODY).culprits:
            self._searched_at[disk.device] = disk.free
            self._blamed[disk.device] = self._judge(disk, least, written_by(replicas, disk.device, seconds))
        return self._blamed.get(disk.device, _NOBODY)

    def _judge(self, disk: _Disk, least: int, written: dict[JobAttempt, Space]) -> _Verdict:
        def amount(space: Space) -> int:
            return space.inodes if disk.lacks_inodes else space.bytes

        before = {key: self._free_before.get(key, {}).get(disk.device, disk.size) for key in written}
        gone = {key: amount(free) - amount(disk.free) for key, free in before.items()}
        amounts = {key: amount(space) for key, space in written.items()}
        culprits, suspects = blame_for_full_disk(amounts, gone, amount(disk.size), amount(disk.spare(least)))
        named = {
            key: f"{written[key].inodes:,} files" if disk.lacks_inodes else readable_size(written[key].bytes)
            for key in culprits
        }
        return _Verdict(named, tuple(suspects))


def _nearest(folder: Path) -> Path:
    return next(each for each in (folder, *folder.parents) if each.exists())
