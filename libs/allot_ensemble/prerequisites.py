"""Holds back tasks until those that they come after have succeeded."""

from collections import defaultdict
from collections.abc import Iterator

from allot_ensemble.tasks import Task


class Prerequisites:
    """Tracks which tasks still wait for others, and which are released or doomed as those end."""

    def __init__(self, tasks: list[Task], after: dict[str, list[str]], earlier: dict[str, bool]) -> None:
        """`tasks` are those that have no result, and `earlier` says of the others whether they succeeded."""
        self._missing: dict[str, int] = {}
        self._followers: defaultdict[str, list[Task]] = defaultdict(list)
        for task in tasks:
            for name in after.get(task.id, ()):
                if not earlier.get(name):
                    self._missing[task.id] = self._missing.get(task.id, 0) + 1
                    self._followers[name].append(task)

    def holds(self, task: Task) -> bool:
        return task.id in self._missing

    def released_by(self, succeeded: str) -> Iterator[Task]:
        for task in self._followers.pop(succeeded, ()):
            if task.id in self._missing:
                self._missing[task.id] -= 1
                if not self._missing[task.id]:
                    del self._missing[task.id]
                    yield task

    def doomed_by(self, failed: str) -> Iterator[tuple[Task, str]]:
        """Yields each task that can no longer run, with the one that it comes after."""
        causes = [failed]
        while causes:
            for task in self._followers.pop(cause := causes.pop(), ()):
                if self._missing.pop(task.id, None):
                    causes.append(task.id)
                    yield task, cause
