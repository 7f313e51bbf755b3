"""Tracks for a parent how much work one of its children holds, and how much more it may be sent."""

import math
from collections import deque

from allot_ensemble.tasks import Allocation, Task
from allot_ensemble.tree.layout import TreeNode
from allot_ensemble.tree.messages import Batch

_LOOKAHEAD = 0.25
"""A child may queue what it has lately finished in this time, for each level in it. Long tasks are thus not queued."""
_MEMORY = 1.0
_MOST_QUEUED_FOR_A_CORE = 256


class Branch:
    """Stands for a worker, or for a manager with all below it. A policy may read `nodes` and `load`."""

    def __init__(self, index: int, place: TreeNode, allocation: Allocation) -> None:
        self.index, self.nodes = index, place.nodes
        self.load = 0.0
        """What it runs or has queued, divided by what it can run at once."""
        self.cpus, self.gpus = allocation.cpus * len(self.nodes), allocation.gpus * len(self.nodes)
        self.session, self.confirmed, self.busy, self.has_stopped = 0, -1, 0.0, False
        self.given: dict[int, Task] = {}
        self.reserved: deque[Task] = deque()
        """The tasks that are meant for it, and are kept back until it has room."""
        self.claimed_cpus = self.claimed_gpus = self._reserved_cpus = self._reserved_gpus = 0
        self.cpus_ahead = self.gpus_ahead = 0
        self.batch: Batch | None = None
        self._lookahead = _LOOKAHEAD * (place.height + 1) / _MEMORY
        self._recent_cpus = self._recent_gpus = self._finished_at = 0.0

    def has_room(self, task: Task, may_queue: bool, width: int = 1) -> bool:
        """Tells whether it can take a task.

        A gang is not queued ahead, since its parts would hold their nodes idle while one waits.
        """
        may_queue = may_queue and width == 1
        if self.claimed_cpus + task.cpus * width > self.cpus + self.cpus_ahead * may_queue:
            return False
        return not task.gpus or self.claimed_gpus + task.gpus * width <= self.gpus + self.gpus_ahead * may_queue

    @property
    def given_cpus(self) -> int:
        return self.claimed_cpus - self._reserved_cpus

    @property
    def given_gpus(self) -> int:
        return self.claimed_gpus - self._reserved_gpus

    def slowness_to_make_room(self) -> tuple[float, float]:
        """Returns a sort key.

        Of two branches that are as full, the one where a task ended last is likely to be quicker.
        """
        return self.load, -self._finished_at

    def claim(self, cpus: int, gpus: int) -> None:
        self.claimed_cpus += cpus
        self.claimed_gpus += gpus
        self.load = self.claimed_cpus / self.cpus
        if self.claimed_gpus:
            self.load = max(self.load, self.claimed_gpus / self.gpus)

    def reserve(self, task: Task) -> None:
        self.reserved.append(task)
        self._count_reserved(task, task.width)

    def unreserve(self, *, last: bool = False) -> Task:
        task = self.reserved.pop() if last else self.reserved.popleft()
        self._count_reserved(task, -task.width)
        return task

    def can_take_reserved(self) -> bool:
        task = self.reserved[0]
        if self.given_cpus + task.cpus * task.width > self.cpus + self.cpus_ahead:
            return False
        return not task.gpus or self.given_gpus + task.gpus * task.width <= self.gpus + self.gpus_ahead

    def finished(self, cpus: int, gpus: int, now: float) -> None:
        self.claim(-cpus, -gpus)
        kept, self._finished_at = math.exp(min(0, self._finished_at - now) / _MEMORY), now
        self._recent_cpus, self._recent_gpus = self._recent_cpus * kept + cpus, self._recent_gpus * kept + gpus
        self.cpus_ahead = min(int(self._recent_cpus * self._lookahead), self.cpus * _MOST_QUEUED_FOR_A_CORE)
        self.gpus_ahead = min(int(self._recent_gpus * self._lookahead), self.gpus * _MOST_QUEUED_FOR_A_CORE)

    def _count_reserved(self, task: Task, times: int) -> None:
        self._reserved_cpus += task.cpus * times
        self._reserved_gpus += task.gpus * times
        self.claim(task.cpus * times, task.gpus * times)
