"""Holds the tasks that wait at a root or manager, in one queue for each size, so that those that fit need no search."""

import heapq
import itertools
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from allot_ensemble.tasks import Task
from allot_ensemble.tree.policies import Order

_GENERATION = 60
"""Whatever the order, no task goes before one that was added this much earlier."""

Entry = tuple[float, Any, int, Task]


class SizeQueue:
    """Holds the waiting tasks of one size in a heap, and counts how far others have overtaken its first."""

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.overtaken = 0
        """How many cores' worth of other tasks have passed while its first did not fit."""
        self._first_to_pass: Entry | None = None

    def let_pass(self, entry: Entry) -> None:
        self._first_to_pass = self._first_to_pass or entry
        self.overtaken += entry[-1].cpus * entry[-1].nodes

    def advance(self) -> Task:
        """Takes the first task out, and works out how long the next one must let others pass.

        If the same tasks passed the next one, it need not wait for as many again: a long queue would never catch up. It
        waits for this one's cores' worth, so that the whole queue is not sent at once to nodes that are full.
        """
        task = heapq.heappop(self.entries)[-1]
        if self._first_to_pass and self.entries and self.entries[0] < self._first_to_pass:
            self.overtaken = max(0, self.overtaken - task.cpus * task.nodes)
        else:
            self.overtaken, self._first_to_pass = 0, None
        return task


class Backlog:
    """Holds all of a parent's waiting tasks, in the order that the ensemble's policy gives."""

    def __init__(self, order: Order) -> None:
        self._key, self._arrivals, self._generation = order.key, itertools.count(), -float("inf")
        self._queues: dict[tuple[int, int, int], SizeQueue] = {}
        self.size = 0

    def __iter__(self) -> Iterator[Task]:
        return (entry[-1] for queue in self._queues.values() for entry in queue.entries)

    def add(self, tasks: Iterable[Task], added_at: float) -> None:
        if added_at >= self._generation + _GENERATION:
            self._generation = added_at
        generation = min(self._generation, added_at)
        for task in tasks:
            if (queue := self._queues.get(size := (task.cpus, task.gpus, task.nodes))) is None:
                queue = self._queues[size] = SizeQueue()
            heapq.heappush(queue.entries, (generation, self._key(task), next(self._arrivals), task))
            self.size += 1

    def first_queue(self, but: Collection[SizeQueue]) -> SizeQueue | None:
        first = None
        for queue in self._queues.values():
            if queue not in but and (first is None or queue.entries[0] < first.entries[0]):
                first = queue
        return first

    def take(self, queue: SizeQueue) -> Task:
        return self._taken(queue, queue.advance())

    def take_a_late_one(self, *, with_gpus: bool) -> Task | None:
        """Takes a task that is far from its turn: a leaf of a heap, which can go without disturbing the rest."""
        queues = (queue for (_, gpus, _), queue in self._queues.items() if gpus or not with_gpus)
        queue = max(queues, key=lambda queue: len(queue.entries), default=None)
        return self._taken(queue, queue.entries.pop()[-1]) if queue else None

    def _taken(self, queue: SizeQueue, task: Task) -> Task:
        self.size -= 1
        if not queue.entries:
            del self._queues[task.cpus, task.gpus, task.nodes]
        return task
