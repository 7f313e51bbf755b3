"""A simulated ensemble that writes down every run, and checks as it goes that no core or GPU has two holders."""

from collections import Counter
from typing import NamedTuple

from allot_ensemble.simulation import Simulation
from allot_ensemble.tasks import Allocation, Task
from allot_ensemble.tree.settings import Settings


class Run(NamedTuple):
    id: str
    node: int
    at: float
    slot: object


class Bench(Simulation):
    def __init__(self, nodes=1, cpus=1, gpus=0, costs=None, **settings):
        super().__init__(Allocation(nodes, cpus, gpus), Settings(**settings), self._start, costs)
        self.runs, self.slowness, self.size = [], {}, 0
        self._seconds, self._codes = {}, {}

    def submit(self, name, seconds=1, exit_codes=(), count=None, **needs):
        names = [name] if count is None else [f"{name}{number}" for number in range(count)]
        self._seconds |= dict.fromkeys(names, seconds)
        self._codes |= dict.fromkeys(names, exit_codes)
        self.size += len(names)
        self.add([Task(each, b"", **{"estimate": seconds} | needs) for each in names])

    def until(self, time):
        self.at(time, lambda: None)
        self.run(lambda: self.now >= time)

    def finish(self):
        """Returns the outcomes by id, once the tree has fallen silent."""
        self.run(lambda: self.now > 10**6)
        assert self.now <= 10**6, "it never fell silent"
        outcomes = {outcome.task.id: outcome for outcome in self.root.outcomes}
        assert len(outcomes) == len(self.root.outcomes) == self.size
        return outcomes

    @property
    def makespan(self):
        return max(outcome.result.ended_at for outcome in self.root.outcomes)

    @property
    def repeated(self):
        starts = Counter((run.id, run.slot.task.rank) for run in self.runs)
        return {name for (name, _), times in starts.items() if times > 1}

    def started(self, name):
        return [run for run in self.runs if run.id == name]

    def _start(self, slot, node):
        task, (worker,) = slot.task, (worker for worker in self.workers if worker.node == node)
        others = [each for each in worker.running.values() if each is not slot]
        assert (len(slot.cores), len(slot.gpus)) == (task.cpus, task.gpus)
        assert not any({*slot.cores} & {*each.cores} or {*slot.gpus} & {*each.gpus} for each in others)
        self.runs.append(Run(task.id, node, self.now, slot))
        codes = self._codes[task.id]
        code = codes[task.tries] if task.tries < len(codes) and task.rank in (None, task.nodes - 1) else 0
        return self._seconds[task.id] * self.slowness.get(node, 1) / (10 if code else 1), code
