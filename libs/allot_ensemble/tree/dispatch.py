"""Hands a backlog's tasks to the children that have room for them."""

import itertools
from collections.abc import Callable

from allot_ensemble.errors import EnsembleError
from allot_ensemble.tasks import Task
from allot_ensemble.tree.backlog import Backlog, SizeQueue
from allot_ensemble.tree.branch import Branch
from allot_ensemble.tree.children import Children
from allot_ensemble.tree.policies import Routing, by_load

_MOST_CHOICES = 64
"""A routing chooses among at most this many, so that a task costs no more among thousands of children."""


class Dispatcher:
    """Sends the tasks of one backlog to the children that its routing policy chooses."""

    def __init__(
        self, children: Children, backlog: Backlog, routing: Routing, is_wanted: Callable[[Task], bool] | None = None
    ) -> None:
        self._children, self.backlog, self._routing, self._is_wanted = children, backlog, routing, is_wanted

    def dispatch(self, may_queue: bool) -> None:
        """Sends all the tasks that there is room for. Tasks that fit pass those that do not, but not for ever."""
        blocked: list[SizeQueue] = []
        takers: list[Branch] = []
        last = None
        while self._children.with_room and (queue := self.backlog.first_queue(blocked)):
            task = (entry := queue.entries[0])[-1]
            if task.nodes > self._children.widest:
                fits, last = self._children.has_room_for_gang(task), None
            else:
                takers = takers if takers and queue is last else self._takers(task, may_queue)
                fits, last = bool(takers), queue
            if not (fits or self._is_starving(queue)):
                blocked.append(queue)
                continue
            self.backlog.take(queue)
            if self._is_wanted is None or self._is_wanted(task):
                self._send(task, takers, may_queue)
                for passed in blocked:
                    passed.let_pass(entry)

    def _takers(self, task: Task, may_queue: bool) -> list[Branch]:
        with_room, full = self._children.with_room, []

        def takes(branch: Branch) -> bool:
            if branch.claimed_cpus >= branch.cpus + branch.cpus_ahead:
                full.append(branch)
            return len(branch.nodes) >= task.nodes and branch.has_room(task, may_queue, task.nodes)

        takers = list(itertools.islice(filter(takes, with_room), _MOST_CHOICES))
        for branch in full:
            del with_room[branch]
        return takers

    def _is_starving(self, queue: SizeQueue) -> bool:
        task = queue.entries[0][-1]
        if queue.overtaken < self._children.patience:
            return False
        return task.nodes > self._children.widest or bool(self._without_a_reservation(task))

    def _without_a_reservation(self, task: Task) -> list[Branch]:
        return [each for each in self._children.all if len(each.nodes) >= task.nodes and not each.reserved]

    def _send(self, task: Task, takers: list[Branch], may_queue: bool) -> None:
        children = self._children
        if task.nodes > children.widest:
            return children.place_gang(task.parts())
        if not takers:
            branch = min(self._without_a_reservation(task), key=Branch.slowness_to_make_room)
        elif task.nodes > 1:
            branch = min(takers, key=by_load)
        elif not isinstance(branch := self._routing.choose(task, takers, children.all), Branch):
            raise EnsembleError(f"The routing chose {branch!r}. Have it return one of the branches.")
        if branch.has_room(task, True, task.nodes):
            children.give(branch, task)
        else:
            branch.reserve(task)
            children.release_reserved(branch)
        if not branch.has_room(task, may_queue, task.nodes) and branch in takers:
            takers.remove(branch)
        return None
