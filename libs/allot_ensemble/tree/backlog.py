"""Tasks that wait at a manager, in one line for each size, so that those that fit are found without a search."""

import heapq
import itertools
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from allot_ensemble.tasks import Task
from allot_ensemble.tree.policies import Order

_GENERATION = 60
"""Whatever the order, no task goes before one that was added this much earlier."""


class Line:
    def __init__(self) -> None:
        self.entries: list[tuple[float, Any, int, Task]] = []
        self.overtaken = 0
        """By how many cores' worth of other tasks, while its first did not fit."""


class Backlog:
    def __init__(self, order: Order) -> None:
        self._key, self._arrivals, self._generation = order.key, itertools.count(), -float("inf")
        self._lines: dict[tuple[int, int, int], Line] = {}
        self.size = 0

    def __iter__(self) -> Iterator[Task]:
        return (entry[-1] for line in self._lines.values() for entry in line.entries)

    def add(self, tasks: Iterable[Task], added_at: float) -> None:
        if added_at >= self._generation + _GENERATION:
            self._generation = added_at
        generation = min(self._generation, added_at)
        for task in tasks:
            if (line := self._lines.get(size := (task.cpus, task.gpus, task.nodes))) is None:
                line = self._lines[size] = Line()
            heapq.heappush(line.entries, (generation, self._key(task), next(self._arrivals), task))
            self.size += 1

    def first_line(self, but: Collection[Line]) -> Line | None:
        first = None
        for line in self._lines.values():
            if line not in but and (first is None or line.entries[0] < first.entries[0]):
                first = line
        return first

    def take(self, line: Line) -> Task:
        line.overtaken = 0
        return self._taken(line, heapq.heappop(line.entries)[-1])

    def take_a_late_one(self, *, with_gpus: bool) -> Task | None:
        """A leaf of a heap, which can go without disturbing the rest."""
        lines = (line for (_, gpus, _), line in self._lines.items() if gpus or not with_gpus)
        line = max(lines, key=lambda line: len(line.entries), default=None)
        return self._taken(line, line.entries.pop()[-1]) if line else None

    def _taken(self, line: Line, task: Task) -> Task:
        self.size -= 1
        if not line.entries:
            del self._lines[task.cpus, task.gpus, task.nodes]
        return task
