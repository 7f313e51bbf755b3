"""Which tasks a worker is running, in memory that outlives it."""

import mmap

from allot_ensemble.tree.worker import Seat


class Slate:
    """One number for each core."""

    def __init__(self, cpus: int) -> None:
        self._numbers = memoryview(mmap.mmap(-1, 8 * cpus)).cast("Q")

    def write(self, seat: Seat) -> None:
        self._numbers[seat.cores[0]] = seat.task.number + 1

    def erase(self, seat: Seat) -> None:
        self._numbers[seat.cores[0]] = 0

    def wipe(self) -> list[int]:
        """Returns the numbers that were on it."""
        written = [number - 1 for number in self._numbers if number]
        for core in range(len(self._numbers)):
            self._numbers[core] = 0
        return written
