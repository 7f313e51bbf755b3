"""Holds the state machine of a manager, which stands between the root and the workers of a large ensemble."""

import itertools

from allot_ensemble.tasks import Allocation, Result, Task
from allot_ensemble.tree import stealing
from allot_ensemble.tree.branch import Branch
from allot_ensemble.tree.layout import TreeNode
from allot_ensemble.tree.messages import Batch, GangAddress, Hello, Recall, Report
from allot_ensemble.tree.parent import Parent
from allot_ensemble.tree.policies import FirstInFirstOut
from allot_ensemble.tree.settings import Settings
from allot_ensemble.tree.uplink import Receipt, Uplink


class Manager(Parent):
    """Passes tasks down and results up. It stores nothing that its children could not tell its successor."""

    def __init__(self, index: int, place: TreeNode, allocation: Allocation, settings: Settings) -> None:
        super().__init__(place, allocation, settings, FirstInFirstOut())
        self._uplink, self._node = Uplink(index, self.children.cpus), allocation
        self._had_stopped = False
        self._held = 0
        """How many tasks it holds, here and below. That only tells how urgent a report is."""
        self._running = self.children.cpus
        """How many of those can run at once, to judge by the size of the latest."""

    @property
    def wake_at(self) -> float:
        return min(super().wake_at, self._uplink.wake_at)

    def hello(self, session: int) -> Hello | None:
        """Lists all that it holds.

        It is None until all its children have said hello, or its parent would have their tasks run again.
        """
        if self.children.absent:
            return None
        below = (task for each in self.children.all for task in (*each.given.values(), *each.reserved))
        hello = self._uplink.hello(session, itertools.chain(below, self.displaced, self.backlog))
        self._held = len(hello.tasks)
        return hello

    def apply_batch(self, batch: Batch) -> None:
        if not self._uplink.accepts(batch):
            return
        if batch.tasks:
            self._take(batch.tasks)
        if batch.recall:
            self._give_back(batch.recall)
        for meeting in batch.meetings:
            self._let_start(meeting)
        for number in batch.withdrawn:
            self._withdraw(number)

    def report(self, now: float) -> Report | None:
        """Returns the report that is due, if any.

        It is marked as the last, for now, once every worker below has sent its own last.
        """
        had_stopped, self._had_stopped = self._had_stopped, self.has_stopped
        is_last = self._had_stopped and (self.is_stopping or not had_stopped)
        report = self._uplink.report(now, busy=self.busy, queued=self._held - self._running, is_last=is_last)
        if report:
            report.is_last = self._had_stopped
        return report

    def _take(self, tasks: list[Task]) -> None:
        self.backlog.add([task for task in tasks if task.rank is None], 0)
        for _, parts in itertools.groupby([task for task in tasks if task.rank is not None], lambda part: part.gang):
            self.children.place_gang(list(parts))
        last = tasks[-1]
        at_once = min(self._node.cpus // last.cpus, self._node.gpus // last.gpus if last.gpus else self._node.cpus)
        self._held, self._running = self._held + len(tasks), at_once * self.children.cpus // self._node.cpus
        self._note_a_change()

    def _give_back(self, recall: Recall) -> None:
        cpus, gpus = recall.cpus, recall.gpus
        while (cpus > 0 or gpus > 0) and (task := self._spare(with_gpus=gpus > 0)):
            cpus, gpus = cpus - task.cpus, gpus - task.gpus
            self._returned(task, recall.height)
        if cpus > 0 or gpus > 0:
            stealing.pass_on(self.children, Recall(max(0, cpus), max(0, gpus), recall.height))

    def _spare(self, *, with_gpus: bool) -> Task | None:
        for backlog in (self.backlog, self.displaced):
            if task := backlog.take_a_late_one(with_gpus=with_gpus):
                return task
        richest = max(self.children.all, key=lambda branch: len(branch.reserved))
        if richest.reserved and (richest.reserved[-1].gpus or not with_gpus):
            self.children.with_room[richest] = None
            return richest.unreserve(last=True)
        return None

    def _returned(self, task: Task, height: int) -> None:
        if height <= self.height:
            return super()._returned(task, height)
        self._held -= 1
        return self._uplink.returned.append((task.number, height))

    def _finished(
        self, branch: Branch, serial: int, results: list[Result], settled: list[tuple[Task, Result]], now: float
    ) -> None:
        """Passes results up, including those of tasks that it does not know, since its predecessor may have died with
        them.
        """
        self._held -= len(settled)
        if results:
            self._uplink.add(results, now, Receipt(branch, branch.session, serial))

    def _waits(self, meeting: GangAddress) -> None:
        self._uplink.waiting.append(meeting)
