"""Holds the state machine of a worker, which runs the tasks of one node."""

import itertools
import math
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from allot_ensemble.tasks import Allocation, Ending, Result, Task
from allot_ensemble.tree.messages import Batch, GangAddress, Hello, Recall, Report
from allot_ensemble.tree.uplink import Uplink

_BETWEEN_REMINDERS = 1.0


class Slot(NamedTuple):
    """Holds a task with the cores and GPUs that it was given, by their indices on the node."""

    task: Task
    cores: list[int]
    gpus: list[int]
    meeting: GangAddress | None = None


class Worker:
    """Queues the tasks that are sent to a node, and gives them cores and GPUs as those come free."""

    def __init__(
        self,
        index: int,
        node: int,
        allocation: Allocation,
        meet: Callable[[Slot], GangAddress],
        most_tasks: float = math.inf,
    ) -> None:
        """`meet` says where the other nodes of a gang could find a task. `most_tasks` may run at once."""
        self._most_tasks = most_tasks
        self._uplink, self._node, self._cpus, self._meet = Uplink(index, allocation.cpus), node, allocation.cpus, meet
        self._cores, self._gpus = list(range(allocation.cpus))[::-1], list(range(allocation.gpus))[::-1]
        self._arrivals = itertools.count()
        self._plain: deque[tuple[int, Task]] = deque()
        self._demanding: deque[tuple[int, Task]] = deque()
        """The queued tasks that need GPUs, and the parts of gangs."""
        self._running: dict[int, Slot] = {}
        self._waiting: dict[int, GangAddress] = {}
        self._remind_at, self._starts = math.inf, list[Slot]()
        self.is_stopping = False

    @property
    def wake_at(self) -> float:
        return min(self._uplink.wake_at, self._remind_at)

    def hello(self, session: int) -> Hello:
        queued = (task for _, task in (*self._plain, *self._demanding))
        return self._uplink.hello(session, [*(slot.task for slot in self._running.values()), *queued])

    def apply_batch(self, batch: Batch, now: float) -> list[int]:
        """Takes in a batch from its parent. Returns the numbers of the running tasks that are to be killed."""
        if not self._uplink.accepts(batch):
            return []
        for task in batch.tasks:
            (self._demanding if task.gpus or task.rank is not None else self._plain).append(
                (next(self._arrivals), task)
            )
        for meeting in batch.meetings:
            if self._waiting.pop(meeting.number, None):
                self._starts.append(self._running[meeting.number]._replace(meeting=meeting))
        if batch.recall:
            self._assign_slots(now)
            self._give_back(batch.recall)
        return [number for number in batch.withdrawn if self._withdraw(number, now)]

    def take_starts(self, now: float) -> list[Slot]:
        self._assign_slots(now)
        starts, self._starts = self._starts, []
        return [] if self.is_stopping else starts

    def finished(self, result: Result, now: float) -> None:
        if slot := self._running.pop(result.number, None):
            self._cores += slot.cores
            self._gpus += slot.gpus
        self._uplink.add([result], now)

    def report(self, now: float) -> Report | None:
        if now >= self._remind_at:
            # A manager may have died with the first message, or with its answer.
            self._uplink.waiting = list(self._waiting.values())
            self._remind_at = now + _BETWEEN_REMINDERS if self._waiting else math.inf
        busy, queued = self._cpus - len(self._cores), len(self._plain) + len(self._demanding)
        return self._uplink.report(now, busy=busy, queued=queued, is_last=self.is_stopping)

    def _assign_slots(self, now: float) -> None:
        while self._cores and len(self._running) < self._most_tasks and (queue := self._next_queue()):
            task = queue.popleft()[1]
            self._running[task.number] = slot = Slot(task, _take(self._cores, task.cpus), _take(self._gpus, task.gpus))
            if task.rank is None:
                self._starts.append(slot)
            else:
                self._waiting[task.number], self._remind_at = self._meet(slot), now

    def _next_queue(self) -> deque[tuple[int, Task]] | None:
        """Returns the queue whose first task starts next.

        Tasks go in the order of arrival, except that others may use the cores that a task waiting for GPUs does not
        need.
        """
        plain, demanding, cores = self._plain, self._demanding, len(self._cores)
        if demanding and not (plain and plain[0] < demanding[0]):
            first = demanding[0][1]
            if first.cpus <= cores and first.gpus <= len(self._gpus):
                return demanding
            cores -= first.cpus
        return plain if plain and plain[0][1].cpus <= cores else None

    def _give_back(self, recall: Recall) -> None:
        cpus, gpus = recall.cpus, recall.gpus
        while cpus > 0 or gpus > 0:
            can_move = self._demanding and self._demanding[-1][1].rank is None
            if can_move and (gpus > 0 or not self._plain):
                task = self._demanding.pop()[1]
            elif self._plain and cpus > 0:
                task = self._plain.pop()[1]
            else:
                return
            cpus, gpus = cpus - task.cpus, gpus - task.gpus
            self._uplink.returned.append((task.number, recall.height))

    def _withdraw(self, number: int, now: float) -> bool:
        """Withdraws a part of a gang. Returns True if it is running, and so must be killed."""
        queued = [entry for entry in self._demanding if entry[1].number == number]
        starting = [slot for slot in self._starts if slot.task.number == number]
        meeting = self._waiting.pop(number, None)
        if not (queued or starting or meeting):
            return number in self._running
        self._demanding = deque(entry for entry in self._demanding if entry not in queued)
        self._starts = [slot for slot in self._starts if slot not in starting]
        self.finished(Result(number, 0, node=self._node, ending=Ending.WITHDRAWN), now)
        return False


def _take(free: list[int], count: int) -> list[int]:
    if count > 1:
        free.sort(reverse=True)
    return [free.pop() for _ in range(count)]
