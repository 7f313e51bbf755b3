"""Whether the agent's folders have room, can be written, and answer at all."""

import asyncio
import os
import tempfile
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from pathlib import Path

from allot_core.faults import DISK, Fault, Harm
from allot_protocol.units import Bytes


class Disks:
    def __init__(self, needed: Sequence[Path], cache: Path) -> None:
        self._needed, self._folders = needed, [*needed, cache]
        self._looking: Future[list[Fault]] | None = None

    async def faults(self, least: int, seconds: float) -> list[Fault]:
        """From a thread that nobody waits for at the exit, and only one, since a mount may hang for good."""
        if self._looking is None or self._looking.done():
            self._looking = looking = Future[list[Fault]]()
            threading.Thread(target=lambda: looking.set_result(list(self._look(least))), daemon=True).start()
        done, _ = await asyncio.wait([asyncio.wrap_future(self._looking)], timeout=seconds)
        folders = " or ".join(map(str, self._folders))
        return self._looking.result() if done else [Fault(DISK, f"{folders} does not answer", harm=Harm.POSSIBLE)]

    def _look(self, least: int) -> Iterator[Fault]:
        for folder in self._folders:
            try:
                if folder not in self._needed and not os.access(folder, os.W_OK):
                    continue  # Only some jobs need the cache.
                facts = os.statvfs(nearest := next(each for each in (folder, *folder.parents) if each.exists()))
                Path(tempfile.mkdtemp(prefix=".check-", dir=nearest)).rmdir()
            except OSError as error:
                yield Fault(DISK, f"{folder} cannot be written ({error.strerror})", harm=Harm.POSSIBLE)
                continue
            if facts.f_blocks and not facts.f_bavail:
                yield Fault(DISK, f"the disk of {folder} is full", harm=Harm.POSSIBLE)
            elif facts.f_blocks and facts.f_bavail * facts.f_frsize < least:
                yield Fault(DISK, f"the disk of {folder} has less than {Bytes(least)} free")
