"""Holds what the root and the managers have in common: a backlog, and children to keep busy with it."""

import math
from collections.abc import Callable, Iterator

from allot_ensemble.tasks import Allocation, Ending, Result, Task
from allot_ensemble.tree import stealing
from allot_ensemble.tree.backlog import Backlog
from allot_ensemble.tree.branch import Branch
from allot_ensemble.tree.children import Children
from allot_ensemble.tree.dispatch import Dispatcher
from allot_ensemble.tree.layout import TreeNode
from allot_ensemble.tree.messages import Batch, GangAddress, Hello, Report, Upward
from allot_ensemble.tree.policies import FirstInFirstOut, LeastLoaded, Order, load_routing
from allot_ensemble.tree.settings import Settings

_BETWEEN_STEALS = 0.02


class Parent:
    """Dispatches tasks to its children, reads their reports, and moves queued work from busy ones to idle ones."""

    def __init__(
        self,
        place: TreeNode,
        allocation: Allocation,
        settings: Settings,
        order: Order,
        is_wanted: Callable[[Task], bool] | None = None,
    ) -> None:
        self.children, self.height, self._steals = Children(place, allocation), place.height, settings.steal
        self._fresh = Dispatcher(self.children, Backlog(order), load_routing(settings.routing), is_wanted)
        self._displaced = Dispatcher(self.children, Backlog(FirstInFirstOut()), LeastLoaded())
        self.backlog, self.displaced = self._fresh.backlog, self._displaced.backlog
        """Displaced tasks were stolen, or lost with a child. They go first, and to whoever is idle."""
        self.busy, self.is_stopping = 0.0, False
        self._stolen_at, self._may_be_uneven = -math.inf, False

    @property
    def has_stopped(self) -> bool:
        return all(branch.has_stopped for branch in self.children.all)

    @property
    def wake_at(self) -> float:
        return self._stolen_at + _BETWEEN_STEALS if self._may_be_uneven else math.inf

    def handle_message(self, message: Upward, now: float) -> bool:
        """Takes in a child's message.

        Returns False, and ignores it, unless it belongs to the child's latest session.
        """
        branch = self.children.all[message.child]
        if isinstance(message, Hello):
            if message.session <= branch.session:
                return False
            self._reattach(branch, message, now)
        elif message.session != branch.session:
            return False
        else:
            self._read_report(branch, message, now)
        if branch.reserved and not self.is_stopping:
            self.children.release_reserved(branch)
        return True

    def batches(self, now: float) -> Iterator[tuple[int, Batch]]:
        """Dispatches tasks, and returns what to send to each child.

        Nothing is sent until every child has said what it holds.
        """
        if self.is_stopping or self.children.absent:
            self._may_be_uneven = False
            return iter(())
        for may_queue in (False, True):
            for dispatcher in (self._displaced, self._fresh):
                if dispatcher.backlog.size:
                    dispatcher.dispatch(may_queue)
        self._may_be_uneven &= bool(self.children.with_room)
        if self._may_be_uneven and now >= self._stolen_at + _BETWEEN_STEALS:
            self._stolen_at, self._may_be_uneven = now, False
            stealing.share_out_reserved(self.children)
            stealing.even_out(self.children, self.height)
        return self.children.take_batches()

    def _reattach(self, branch: Branch, hello: Hello, now: float) -> None:
        missing = self.children.attach(branch, hello)
        self.displaced.add((task for task in missing if task.rank is None), 0)
        # A part cannot move by itself, so the root starts its whole gang again.
        lost = [Result(task.number, 0, ending=Ending.WITHDRAWN) for task in missing if task.rank is not None]
        settled = self.children.settle(branch, hello.results, now)
        settled += zip((task for task in missing if task.rank is not None), lost, strict=True)
        self._finished(branch, 0, hello.results + lost, settled, now)
        self._note_a_change()

    def _read_report(self, branch: Branch, report: Report, now: float) -> None:
        self.busy, branch.busy, branch.has_stopped = self.busy + report.busy - branch.busy, report.busy, report.is_last
        if report.results:
            self._finished(
                branch, report.serial, report.results, self.children.settle(branch, report.results, now), now
            )
            self._note_a_change()
        for number, height in report.returned:
            if task := self.children.take_back(branch, number):
                self._returned(task, height)
        for meeting in report.waiting:
            self._waits(meeting)

    def _note_a_change(self) -> None:
        """Notes that stealing may be worthwhile.

        Returned tasks do not count, or one that fits nowhere else would be recalled for ever.
        """
        self._may_be_uneven = self._steals and len(self.children.all) > 1

    def _returned(self, task: Task, height: int) -> None:
        self.displaced.add([task], 0)

    def _finished(
        self, branch: Branch, serial: int, results: list[Result], settled: list[tuple[Task, Result]], now: float
    ) -> None:
        raise NotImplementedError

    def _waits(self, meeting: GangAddress) -> None:
        raise NotImplementedError

    def _let_start(self, meeting: GangAddress) -> None:
        if branch := self.children.holder_of(meeting.number):
            self.children.batch_for(branch).meetings.append(meeting)

    def _withdraw(self, number: int) -> None:
        if branch := self.children.holder_of(number):
            self.children.batch_for(branch).withdrawn.append(number)
