"""Holds the policies that choose which task goes next and to which branch, and loads those that users write."""

import contextlib
import itertools
import math
import operator
import pkgutil
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol, cast

from allot_ensemble.errors import EnsembleError
from allot_ensemble.tasks import Task
from allot_ensemble.tree.branch import Branch

by_load = operator.attrgetter("load")


class Order(Protocol):
    """This is the interface of a policy that chooses which waiting task goes next."""

    def key(self, task: Task) -> Any:
        """Returns a task's sort key. The lowest goes first, and among equals the one that came first does."""


class Routing(Protocol):
    """This is the interface of a policy that chooses the branch that a task is sent to."""

    def choose(self, task: Task, with_room: Sequence[Branch], branches: Sequence[Branch]) -> Branch:
        """Returns one of `branches`. If that has no room, the task waits for it. `with_room` is never empty."""


class FirstInFirstOut:
    """Runs tasks in the order in which they were added."""

    def key(self, task: Task) -> int:
        return 0


class LargestFirst:
    """Runs the tasks with the most GPUs first, and then those with the most cores."""

    def key(self, task: Task) -> tuple[int, int]:
        return -task.gpus * task.nodes, -task.cpus * task.nodes


class LongestFirst:
    """Runs the tasks with the longest estimate first. One with no estimate might be the longest, and leads."""

    def key(self, task: Task) -> float:
        return -math.inf if task.estimate is None else -task.estimate


class ShortestFirst:
    """Runs the tasks with the shortest estimate first, and those with none last."""

    def key(self, task: Task) -> float:
        return math.inf if task.estimate is None else task.estimate


class RoundRobin:
    """Sends tasks to the branches in turn, and passes over those that are full."""

    def __init__(self) -> None:
        self._last = -1

    def choose(self, task: Task, with_room: Sequence[Branch], branches: Sequence[Branch]) -> Branch:
        chosen = min(with_room, key=lambda branch: (branch.index <= self._last, branch.index))
        self._last = chosen.index
        return chosen


class LeastLoaded:
    """Sends each task to the branch that has the least work for its size."""

    def choose(self, task: Task, with_room: Sequence[Branch], branches: Sequence[Branch]) -> Branch:
        return min(with_room, key=by_load)


class FixedPartition:
    """Gives every node an equal part of the tasks, however fast it is."""

    def __init__(self) -> None:
        self._turns: Iterator[Branch] | None = None

    def choose(self, task: Task, with_room: Sequence[Branch], branches: Sequence[Branch]) -> Branch:
        if self._turns is None:
            rounds = range(max(len(branch.nodes) for branch in branches))
            self._turns = itertools.cycle([each for turn in rounds for each in branches if turn < len(each.nodes)])
        return next(self._turns)


ORDERS = {"fifo": FirstInFirstOut, "largest": LargestFirst, "longest": LongestFirst, "shortest": ShortestFirst}
ROUTINGS = {"round-robin": RoundRobin, "least-loaded": LeastLoaded, "partition": FixedPartition}


def load_order(name: str) -> Order:
    return cast(Order, _load(name, "order", ORDERS, "key"))


def load_routing(name: str) -> Routing:
    return cast(Routing, _load(name, "routing", ROUTINGS, "choose"))


def _load(name: str, kind: str, built_in: dict[str, Any], method: str) -> object:
    if name in built_in:
        return built_in[name]()
    from importlib.metadata import entry_points

    installed = {each.name: each.value for each in entry_points(group=f"allot.ensemble_{kind}")}
    if name not in installed and not {":", "."} & set(name):
        known = ", ".join([*built_in, *installed])
        raise EnsembleError(f"There is no {kind} {name!r}. Choose among {known}, or name a class as module:Class.")
    try:
        with _importing_from_here():
            policy = pkgutil.resolve_name(installed.get(name, name))()
    except Exception as error:
        cause = f"The {kind} {name} cannot be loaded ({type(error).__name__}: {error})."
        raise EnsembleError(f"{cause} Name a class that takes no arguments, as module:Class.") from error
    if not callable(getattr(policy, method, None)):
        raise EnsembleError(f"{name} is no {kind}. Give it a method `{method}`.")
    return _Guarded(f"The {kind} {name}", getattr(policy, method))


class _Guarded:
    """Wraps a user's policy, so that an exception in it is reported as the policy's fault."""

    def __init__(self, title: str, method: Callable[..., Any]) -> None:
        self._title, self._method = title, method

    def key(self, task: Task, *rest: Any) -> Any:
        try:
            return self._method(task, *rest)
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            cause = f"{self._title} raised {error!r} for the task {task.id}"
            raise EnsembleError(f"{cause}, in {place.filename}, line {place.lineno}. Mend it.") from error

    choose = key


@contextlib.contextmanager
def _importing_from_here() -> Iterator[None]:
    sys.path.append("")
    try:
        yield
    finally:
        del sys.path[len(sys.path) - 1 - sys.path[::-1].index("")]
