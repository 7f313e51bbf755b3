"""Runs the real root, managers and workers on simulated time, with pretend tasks, links and processors."""

import heapq
import itertools
import math
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from allot_ensemble.tasks import Allocation, Ending, Outcome, Result, Task
from allot_ensemble.tree.layout import TreeNode, lay_out
from allot_ensemble.tree.manager import Manager
from allot_ensemble.tree.messages import MOST_MESSAGES_IN_A_TURN, Batch, GangAddress, Hello, Report, Upward
from allot_ensemble.tree.root import Root
from allot_ensemble.tree.settings import Settings
from allot_ensemble.tree.worker import Slot, Worker


class Cost(NamedTuple):
    """Gives the seconds that one kind of process needs for a message, sent or received, and for all that it does for
    one task.
    """

    message: float = 0
    task: float = 0


class CostModel(NamedTuple):
    """Gives the costs of each kind of process, and the latency of a link."""

    root: Cost = Cost()
    manager: Cost = Cost()
    worker: Cost = Cost()
    latency: float = 1e-4
    processors: int | None = None
    """How many processors all the processes share, as on one machine. With None each has its own."""


Behaviour = Callable[[Slot, int], tuple[float, int]]
"""Says for a task and a node how long the task runs, and what its exit code is."""


class Simulation:
    """Holds a whole simulated ensemble, and the queue of its events."""

    def __init__(
        self, allocation: Allocation, settings: Settings, behaviour: Behaviour, costs: CostModel | None = None
    ) -> None:
        self.allocation, self.settings, self.behaviour = allocation, settings, behaviour
        self.costs, self.now = costs or CostModel(), 0.0
        self._events: list[tuple[float, int, Callable[..., None], tuple[Any, ...]]] = []
        self.serials, self._processors = itertools.count(1), [0.0] * (self.costs.processors or 0)
        place = lay_out(allocation.nodes, settings.fan_out, settings.depth)
        self.root, self.managers, self.workers = RootProcess(self, place), list[ManagerProcess](), list[WorkerProcess]()
        self._grow(self.root)

    def at(self, time: float, action: Callable[..., None], *arguments: Any) -> None:
        heapq.heappush(self._events, (time, next(self.serials), action, arguments))

    def add(self, tasks: list[Task]) -> None:
        self.root.machine.add(tasks, self.now)
        self.root.schedule_turn()

    def run(self, is_done: Callable[[], object] = lambda: False) -> None:
        """Runs until `is_done` says so, or until nothing more happens."""
        while self._events and not is_done():
            self.now, _, action, arguments = heapq.heappop(self._events)
            action(*arguments)

    def spend(self, seconds: float) -> float:
        """Books work on a processor, and returns the time at which it is done."""
        if not self._processors:
            return self.now + seconds
        heapq.heapreplace(self._processors, done := max(self.now, self._processors[0]) + seconds)
        return done

    def _grow(self, parent: "Process") -> None:
        for index, place in enumerate(parent.place.children):
            child: ChildProcess
            if place.children:
                self.managers.append(child := ManagerProcess(self, place, parent, index))
            else:
                self.workers.append(child := WorkerProcess(self, place, parent, index))
            parent.children.append(child)
            self._grow(child)
            child.reconnect()


class Process:
    """Simulates one process. In each turn it reads what has come, and its messages leave once that is done."""

    def __init__(self, world: Simulation, place: TreeNode, cost: Cost) -> None:
        self.world, self.place, self._cost, self.children = world, place, cost, list[ChildProcess]()
        self.inbox: deque[Any] = deque()
        self.busy_seconds, self.messages = 0.0, 0
        self._free_at, self._turn_at = 0.0, math.inf

    def receive(self, message: Any, link: "ChildProcess", connection: int) -> None:
        if link.connection == connection:
            self.inbox.append(message)
            self.schedule_turn()

    def schedule_turn(self, time: float = 0) -> None:
        if (time := max(time, self.world.now, self._free_at)) < self._turn_at:
            self._turn_at = time
            self.world.at(time, self._turn)

    def _turn(self) -> None:
        world = self.world
        if world.now != self._turn_at:
            return
        heard = [self.inbox.popleft() for _ in range(min(len(self.inbox), MOST_MESSAGES_IN_A_TURN))]
        said, tasks, wake_at = self._act(heard, world.now)
        work = self._cost.message * (len(heard) + len(said)) + self._cost.task * tasks
        self.busy_seconds, self.messages = self.busy_seconds + work, self.messages + len(heard) + len(said)
        self._free_at, self._turn_at = world.spend(work), math.inf
        for receiver, link, message in said:
            world.at(self._free_at + world.costs.latency, receiver.receive, message, link, link.connection)
        self.schedule_turn(0 if self.inbox else wake_at)

    def _act(self, heard: list[Any], now: float) -> tuple[list["_Delivery"], float, float]:
        """Handles messages.

        Returns those to send, how many tasks' worth of work it did, and when it next needs a turn.
        """
        raise NotImplementedError

    def _downwards(self, machine: Root | Manager, now: float) -> list["_Delivery"]:
        return [(self.children[index], self.children[index], batch) for index, batch in machine.batches(now)]


_Delivery = tuple[Process, "ChildProcess", Batch | Upward]


def _tasks_in(heard: list[Any], said: list[_Delivery]) -> float:
    """Counts the tasks in messages. Half of a task's cost falls on its way down, and half on its result's way up."""
    down = sum(len(message.tasks) for _, _, message in said if isinstance(message, Batch))
    return (down + sum(len(message.results) for message in heard if not isinstance(message, Batch))) / 2


class RootProcess(Process):
    """Simulates the root's process, and collects the outcomes."""

    def __init__(self, world: Simulation, place: TreeNode) -> None:
        super().__init__(world, place, world.costs.root)
        self.machine = Root(world.allocation, world.settings)
        self.outcomes: list[Outcome] = []

    def _act(self, heard: list[Any], now: float) -> tuple[list[_Delivery], float, float]:
        for message in heard:
            self.machine.handle_message(message, now)
        self.outcomes += self.machine.take_outcomes()
        said = self._downwards(self.machine, now)
        return said, _tasks_in(heard, said), self.machine.wake_at


class ChildProcess(Process):
    """Simulates a process that has a link to a parent."""

    def __init__(self, world: Simulation, place: TreeNode, cost: Cost, parent: Process, index: int) -> None:
        super().__init__(world, place, cost)
        self._parent, self._index, self.connection, self._must_say_hello = parent, index, 0, False

    def reconnect(self) -> None:
        """Breaks its link and connects again. What was on its way is lost."""
        self.connection, self._must_say_hello = self.connection + 1, True
        self.schedule_turn()

    def _upwards(self, machine: Manager | Worker, now: float) -> list[_Delivery]:
        said: list[Hello | Report | None] = []
        if self._must_say_hello and (hello := machine.hello(next(self.world.serials))):
            said, self._must_say_hello = [hello], False
        return [(self._parent, self, message) for message in (*said, machine.report(now)) if message]


class ManagerProcess(ChildProcess):
    """Simulates a manager's process, which can be killed and replaced."""

    def __init__(self, world: Simulation, place: TreeNode, parent: Process, index: int) -> None:
        super().__init__(world, place, world.costs.manager, parent, index)
        self.machine = Manager(index, place, world.allocation, world.settings)

    def kill(self) -> None:
        self.machine = Manager(self._index, self.place, self.world.allocation, self.world.settings)
        self.inbox.clear()
        for link in (self, *self.children):
            link.reconnect()

    def _act(self, heard: list[Any], now: float) -> tuple[list[_Delivery], float, float]:
        for message in heard:
            self.machine.apply_batch(message) if isinstance(message, Batch) else self.machine.handle_message(
                message, now
            )
        said = self._downwards(self.machine, now) + self._upwards(self.machine, now)
        return said, _tasks_in(heard, said), self.machine.wake_at


class WorkerProcess(ChildProcess):
    """Simulates a worker's process and its tasks. It can be killed and replaced."""

    def __init__(self, world: Simulation, place: TreeNode, parent: Process, index: int) -> None:
        super().__init__(world, place, world.costs.worker, parent, index)
        self.node, self.running, self._ended = place.nodes[0], dict[int, Slot](), list[Result]()
        self.machine = self._new_machine()

    def kill(self) -> None:
        ending = Ending.CRASHED if len(self.running) == 1 else Ending.CAUGHT_IN_A_CRASH
        self.machine = self._new_machine()
        for number in self.running:
            self.machine.finished(Result(number, 137, node=self.node, ending=ending), self.world.now)
        self.running, self._ended = {}, []
        self.inbox.clear()
        self.reconnect()

    def _new_machine(self) -> Worker:
        def meet(slot: Slot) -> GangAddress:
            return GangAddress(slot.task.number, f"node-{self.node}", slot.cores[0])

        return Worker(self._index, self.node, self.world.allocation, meet)

    def _act(self, heard: list[Any], now: float) -> tuple[list[_Delivery], float, float]:
        for batch in heard:
            for slot in filter(None, map(self.running.get, self.machine.apply_batch(batch, now))):
                self._end(slot, Result(slot.task.number, 137, now, now, self.node, ending=Ending.WITHDRAWN))
        ended, self._ended = self._ended, []
        for result in ended:
            self.machine.finished(result, now)
        for slot in (starts := self.machine.take_starts(now)):
            self.running[slot.task.number], (seconds, exit_code) = slot, self.world.behaviour(slot, self.node)
            start = now + self._cost.task / 2
            self.world.at(
                start + seconds, self._end, slot, Result(slot.task.number, exit_code, start, start + seconds, self.node)
            )
        return self._upwards(self.machine, now), (len(ended) + len(starts)) / 2, self.machine.wake_at

    def _end(self, slot: Slot, result: Result) -> None:
        if self.running.get(result.number) is slot:
            del self.running[result.number]
            self._ended.append(result)
            self.schedule_turn()
