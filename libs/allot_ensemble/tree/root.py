"""Holds the state machine of the root, at the top of the tree."""

import math
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from allot_ensemble.tasks import Allocation, Ending, Outcome, Result, Task
from allot_ensemble.tree.branch import Branch
from allot_ensemble.tree.layout import lay_out
from allot_ensemble.tree.messages import Batch, GangAddress
from allot_ensemble.tree.parent import Parent
from allot_ensemble.tree.policies import load_order
from allot_ensemble.tree.settings import Settings

MOST_CRASHES = 3
_BETWEEN_REMINDERS = 1.0


class _Gang:
    def __init__(self) -> None:
        self.waiting: dict[int, GangAddress] = {}
        self.results: list[Result] = []


class Root(Parent):
    """Numbers the tasks and starts gangs, and alone decides that a task is over or is tried again."""

    def __init__(
        self, allocation: Allocation, settings: Settings, is_wanted: Callable[[Task], bool] | None = None
    ) -> None:
        """`is_wanted` is asked as a task is about to leave. If it says no, the task is dropped."""
        place = lay_out(allocation.nodes, settings.fan_out, settings.depth)
        super().__init__(place, allocation, settings, load_order(settings.order), is_wanted)
        self.allocation, self._next_number = allocation, 0
        self._outcomes: list[Outcome] = []
        self._gangs: dict[int, _Gang] = {}
        self._failing: dict[int, range] = {}
        """Gangs whose other parts are to be withdrawn. That is repeated, since a manager may die with the message."""
        self._remind_at = math.inf

    @property
    def wake_at(self) -> float:
        return min(super().wake_at, self._remind_at)

    def add(self, tasks: list[Task], added_at: float) -> None:
        for task in tasks:
            task.number = self._next_number
            self._next_number += task.nodes
        self.backlog.add(tasks, added_at)
        self._note_a_change()

    def take_outcomes(self) -> list[Outcome]:
        """Returns the new outcomes. Store them before sending the next batches, which let the workers forget them."""
        outcomes, self._outcomes = self._outcomes, []
        return outcomes

    def batches(self, now: float) -> Iterator[tuple[int, Batch]]:
        if now >= self._remind_at:
            self._remind_at = now + _BETWEEN_REMINDERS if self._failing else math.inf
            for numbers in self._failing.values():
                for number in numbers:
                    self._withdraw(number)
        return super().batches(now)

    def _finished(
        self, branch: Branch, serial: int, results: list[Result], settled: list[tuple[Task, Result]], now: float
    ) -> None:
        branch.confirmed = serial
        for task, result in settled:
            if task.rank is not None:
                self._part_finished(task, result, now)
            elif result.ending or result.exit_code:
                self._judge(Outcome(task, result))
            else:
                self._outcomes.append(Outcome(task, result))

    def _part_finished(self, part: Task, result: Result, now: float) -> None:
        results = self._gangs.setdefault(part.gang, _Gang()).results
        results.append(result)
        if len(results) == part.nodes:
            del self._gangs[part.gang]
            self._failing.pop(part.gang, None)
            parts = sorted(results, key=lambda each: each.number)
            # The others may have failed of a crash before it was known here.
            causes = sorted(results, key=lambda each: (not each.has_crashed, each.has_succeeded))
            self._judge(Outcome(replace(part, rank=None), parts[0] if causes[0].has_succeeded else causes[0], parts))
        elif not result.has_succeeded and part.gang not in self._failing:
            self._failing[part.gang], self._remind_at = range(part.gang, part.gang + part.nodes), now

    def _judge(self, outcome: Outcome) -> None:
        task, result = outcome.task, outcome.result
        again = replace(task, tries=task.tries + 1)
        if result.has_crashed:
            again.crashes += 1
            if result.ending is Ending.CRASHED and again.crashes >= MOST_CRASHES:
                return self._outcomes.append(outcome)
            if result.ending is Ending.CAUGHT_IN_A_CRASH and again.crashes >= MOST_CRASHES - 1:
                again.cpus = self.allocation.cpus  # With a node to itself, it shows whether it is to blame.
        elif result.ending is not Ending.WITHDRAWN:
            if result.has_succeeded or not task.retries:
                return self._outcomes.append(outcome)
            again.retries -= 1
        return self.add([again], -math.inf)

    def _waits(self, meeting: GangAddress) -> None:
        if not (branch := self.children.holder_of(meeting.number)):
            return
        part = branch.given[meeting.number]
        waiting = self._gangs.setdefault(part.gang, _Gang()).waiting
        is_repeated = meeting.number in waiting
        waiting[meeting.number] = meeting
        if len(waiting) == part.nodes and part.gang not in self._failing:
            first = waiting[part.gang]
            for number in [meeting.number] if is_repeated else waiting:
                self._let_start(GangAddress(number, first.address, first.port))
