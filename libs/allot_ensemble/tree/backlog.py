"""Tasks that wait at a manager, in one line for each size, so that those that fit are found without a search."""

import heapq
import itertools
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from allot_ensemble.tasks import Task
from allot_ensemble.tree.policies import Order

_GENERATION = 60
"""Whatever the order, no task goes before one that was added this much earlier."""

Entry = tuple[float, Any, int, Task]


class Line:
    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.overtaken = 0
        """By how many cores' worth of other tasks, while its first did not fit."""
        self._first_to_pass: Entry | None = None

    def let_pass(self, entry: Entry) -> None:
        self._first_to_pass = self._first_to_pass or entry
        self.overtaken += entry[-1].cpus * entry[-1].nodes

    def advance(self) -> Task:
        """If the same tasks passed the next one, it need not wait for as many again: a long line would never catch up.

        It waits for this one's cores' worth, so that the whole line is not sent at once to nodes that are full.
        """
        task = heapq.heappop(self.entries)[-1]
        if self._first_to_pass and self.entries and self.entries[0] < self._first_to_pass:
            self.overtaken = max(0, self.overtaken - task.cpus * task.nodes)
        else:
            self.overtaken, self._first_to_pass = 0, None
        return task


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
        return self._taken(line, line.advance())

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
