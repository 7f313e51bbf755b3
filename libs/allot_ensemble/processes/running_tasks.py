"""Records which tasks a worker is running, in shared memory that outlives it, so that they are not lost if it dies."""

import mmap
import signal

from allot_ensemble.processes.spawner import signal_group
from allot_ensemble.tree.worker import Slot


class RunningTaskTable:
    """Holds each running task's number and process group, under the number of its first core."""

    def __init__(self, cpus: int) -> None:
        self._numbers, self._groups = (memoryview(mmap.mmap(-1, 8 * cpus)).cast("Q") for _ in range(2))

    def write(self, slot: Slot, group: int = 0) -> None:
        self._numbers[slot.cores[0]], self._groups[slot.cores[0]] = slot.task.number + 1, group

    def erase(self, slot: Slot, *, has_result: bool) -> None:
        self._groups[slot.cores[0]] = 0
        if has_result:
            self._numbers[slot.cores[0]] = 0

    def kill_all(self) -> None:
        for group in _taken_from(self._groups):
            signal_group(group, signal.SIGKILL)

    def wipe(self) -> list[int]:
        """Clears the table, and returns the numbers of the tasks that were in it."""
        return [number - 1 for number in _taken_from(self._numbers)]


def _taken_from(column: memoryview) -> list[int]:
    written = [value for value in column if value]
    for core in range(len(column)):
        column[core] = 0
    return written
