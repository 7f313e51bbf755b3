"""Tracks for a parent which child holds which task, and what is to be sent to each."""

from collections.abc import Iterator

from allot_ensemble.tasks import Allocation, Result, Task
from allot_ensemble.tree.branch import Branch
from allot_ensemble.tree.layout import TreeNode
from allot_ensemble.tree.messages import Batch, Hello


class Children:
    """Holds a parent's branches, hands tasks to them, and gathers the next batch for each."""

    def __init__(self, place: TreeNode, allocation: Allocation) -> None:
        self.all = [Branch(index, child, allocation) for index, child in enumerate(place.children)]
        self.widest = max(len(branch.nodes) for branch in self.all)
        self.cpus, self.gpus = allocation.cpus * len(place.nodes), allocation.gpus * len(place.nodes)
        self.patience = self.cpus if place.home is None else 1
        """How many cores' worth of tasks may pass one that does not fit, before room is kept free for it.

        Below the root, hardly any: a parent counts what waits here as running, so those cores would be idle anyway.
        """
        self.absent = len(self.all)
        """How many children have not said hello yet."""
        self.with_room: dict[Branch, None] = {}
        """All the branches that have room, and a few that no longer do."""
        self._with_news: list[Branch] = []

    def attach(self, branch: Branch, hello: Hello) -> list[Task]:
        """Takes a child's word for what it holds. Returns the tasks that it was given and does not have."""
        self.absent -= not branch.session
        branch.session, branch.confirmed, branch.has_stopped = hello.session, -1, False
        if branch.batch:
            branch.batch = Batch(hello.session, -1)
        held, finished = {task.number: task for task in hello.tasks}, {result.number for result in hello.results}
        for number in held.keys() - branch.given.keys():
            branch.given[number] = task = held[number]
            branch.claim(task.cpus, task.gpus)
        missing = [number for number in branch.given if number not in held and number not in finished]
        self.with_room[branch] = None
        return [lost for number in missing if (lost := self.take_back(branch, number))]

    def settle(self, branch: Branch, results: list[Result], now: float) -> list[tuple[Task, Result]]:
        """Frees the room of finished tasks, and returns them with their results.

        A result that came before is left out.
        """
        settled = [(task, result) for result in results if (task := branch.given.pop(result.number, None))]
        branch.finished(sum([task.cpus for task, _ in settled]), sum([task.gpus for task, _ in settled]), now)
        self.with_room[branch] = None
        return settled

    def take_back(self, branch: Branch, number: int) -> Task | None:
        if task := branch.given.pop(number, None):
            branch.claim(-task.cpus, -task.gpus)
            self.with_room[branch] = None
        return task

    def give(self, branch: Branch, task: Task) -> None:
        if task.width > 1:
            for part in task.parts():
                self.give(branch, part)
            return
        branch.given[task.number] = task
        branch.claim(task.cpus, task.gpus)
        (branch.batch or self.batch_for(branch)).tasks.append(task)

    def release_reserved(self, branch: Branch) -> None:
        while branch.reserved and branch.can_take_reserved():
            self.give(branch, branch.unreserve())

    def place_gang(self, parts: list[Task]) -> None:
        """Gives a gang's parts to one child if any has enough nodes, and else to several.

        Parts are never held back. So all workers get gangs in one order, and no two gangs wait for each other.
        """
        ranked = sorted(self.all, key=Branch.slowness_to_make_room)
        if wide_enough := [branch for branch in ranked if len(branch.nodes) >= len(parts)]:
            slots = [wide_enough[0]] * len(parts)
        else:
            slots = [branch for _, branch in sorted(self._slots(ranked, parts[0]), key=lambda slot: not slot[0])]
        for branch, part in zip(slots, parts, strict=False):
            self.give(branch, part)

    def has_room_for_gang(self, task: Task) -> bool:
        free = (is_free for is_free, _ in self._slots(list(self.with_room), task))
        return sum(free) >= task.nodes

    def holder_of(self, number: int) -> Branch | None:
        return next((branch for branch in self.all if number in branch.given), None)

    def batch_for(self, branch: Branch) -> Batch:
        if branch.batch is None:
            branch.batch = Batch(branch.session, -1)
            self._with_news.append(branch)
        return branch.batch

    def take_batches(self) -> Iterator[tuple[int, Batch]]:
        while self._with_news:
            branch = self._with_news.pop()
            batch, branch.batch = branch.batch, None
            assert batch is not None
            batch.confirmed = branch.confirmed
            yield branch.index, batch

    @staticmethod
    def _slots(branches: list[Branch], task: Task) -> Iterator[tuple[bool, Branch]]:
        """Yields a branch once for each of its nodes, with whether there is room for a part on that node."""
        for branch in branches:
            for width in range(1, len(branch.nodes) + 1):
                yield branch.has_room(task, False, width), branch
