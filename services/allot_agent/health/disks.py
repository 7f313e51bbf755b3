"""Whether the agent's folders have room, and answer at all."""

import asyncio
import os
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from pathlib import Path

from allot_core.faults import DISK, Fault, Harm
from allot_protocol.units import Bytes


class Disks:
    def __init__(self, folders: Sequence[Path]) -> None:
        self._folders = folders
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
                facts = os.statvfs(next(each for each in (folder, *folder.parents) if each.exists()))
            except OSError as error:
                yield Fault(DISK, f"{folder} cannot be read ({error.strerror})", harm=Harm.POSSIBLE)
                continue
            if facts.f_flag & os.ST_RDONLY:
                yield Fault(DISK, f"{folder} can only be read", harm=Harm.POSSIBLE)
            elif facts.f_blocks and not (facts.f_bavail and (facts.f_favail or not facts.f_files)):
                yield Fault(DISK, f"the disk of {folder} is full", harm=Harm.POSSIBLE)
            elif facts.f_blocks and facts.f_bavail * facts.f_frsize < least:
                yield Fault(DISK, f"the disk of {folder} has less than {Bytes(least)} free")
