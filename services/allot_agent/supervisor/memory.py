"""Measures the most host memory that a replica has held.

A cgroup's own peak will not do: not every job has one, and it counts the page cache, which fills any limit.
"""

import os

from allot_agent.supervisor.linux import container, processes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from allot_agent.supervisor.files import Record


class PeakMemory:
    """Keeps the highest of the samples of a replica's memory, and of the peaks of its single processes."""

    def __init__(self, launch: "Record") -> None:
        self._launch, self._peak = launch, 0

    def sample(self, errands: set[int]) -> None:
        """Sums the memory of the replica's processes.

        Pages that forks share count for each, so this errs on the high side.
        """
        if container.is_by_an_engine(self._launch):
            pids = set(container.members(self._launch))
        else:
            table = processes.table()
            pids = processes.descendants({os.getpid()}, table) - errands - processes.descendants(errands, table)
        self._peak = max(self._peak, sum(map(_held_by, pids)))

    def reaped(self, kibibytes: int) -> None:
        """Counts the peak of a process that has exited, however brief it was.

        An engine's processes are not our descendants.
        """
        if not container.is_by_an_engine(self._launch):
            self._peak = max(self._peak, kibibytes * 1024)

    @property
    def size(self) -> int | None:
        return self._peak or None


def _held_by(pid: int) -> int:
    """Returns a process's resident bytes without mapped files, which the kernel can drop."""
    try:
        with open(f"/proc/{pid}/status", "rb") as file:
            return 1024 * sum(int(line.split()[1]) for line in file if line.startswith((b"RssAnon:", b"RssShmem:")))
    except OSError:
        return 0
