"""Defines a task, what it runs, and what came of it."""

from enum import IntEnum
from typing import NamedTuple

from msgspec import Struct, msgpack
from msgspec.structs import replace

from allot_core.api.units import count


class Task(Struct, array_like=True, gc=False, omit_defaults=True):
    """This is one task on its way through the tree.

    A policy may read `id`, `cpus`, `gpus`, `nodes` and `estimate`, which is in seconds or None.
    """

    id: str
    body: bytes
    """A packed `Command` or `Call`, which only a worker opens."""
    number: int = 0
    """The root gives a new number to each try. A task that spans nodes has one for each node, from this one up."""
    cpus: int = 1
    gpus: int = 0
    nodes: int = 1
    estimate: float | None = None
    retries: int = 0
    """How many retries are left."""
    tries: int = 0
    """How many tries there have been before this one."""
    crashes: int = 0
    rank: int | None = None
    """The node's rank, in the part that one node runs of a task that spans several. It is None otherwise."""

    @property
    def gang(self) -> int:
        """The number of the first part, which all parts of a task that spans nodes have in common."""
        return self.number - (self.rank or 0)

    @property
    def width(self) -> int:
        """How many nodes this stands for: one for a part, and else all of the task's."""
        return self.nodes if self.rank is None else 1

    def parts(self) -> list["Task"]:
        return [replace(self, number=self.number + rank, rank=rank) for rank in range(self.nodes)]


class Command(Struct, array_like=True, gc=False, omit_defaults=True, tag=0):
    """This is the body of a task that runs a program."""

    words: list[str]
    env: dict[str, str] = {}
    timeout: float | None = None


class Call(Struct, array_like=True, gc=False, omit_defaults=True, tag=1):
    """This is the body of a task that calls a pickled Python function."""

    function: bytes
    arguments: bytes
    """The pickled arguments: a tuple, or a list of a tuple and the named ones."""
    env: dict[str, str] = {}
    timeout: float | None = None


pack_body = msgpack.Encoder().encode
open_body = msgpack.Decoder(Command | Call).decode


class Ending(IntEnum):
    """Says what ended one try of a task."""

    EXITED = 0
    TIMED_OUT = 1
    CRASHED = 2
    """The process that ran it died, and was running nothing else."""
    CAUGHT_IN_A_CRASH = 3
    """Its worker died, for which any of several tasks may be to blame."""
    WITHDRAWN = 4
    """It was a part of a gang, and is not to blame for the gang's end."""


class Result(Struct, array_like=True, gc=False, omit_defaults=True):
    """Says how one try of a task, or of one part of it, ended."""

    number: int
    exit_code: int
    started_at: float = 0
    ended_at: float = 0
    node: int = 0
    value: bytes = b""
    """What a call returned or raised, pickled."""
    ending: Ending = Ending.EXITED
    output: str | None = None
    trouble: str | None = None

    @property
    def has_succeeded(self) -> bool:
        return self.ending is Ending.EXITED and not self.exit_code

    @property
    def has_crashed(self) -> bool:
        return self.ending in (Ending.CRASHED, Ending.CAUGHT_IN_A_CRASH)


class Outcome(NamedTuple):
    """This is the final word on a task: its last try, with the result of that."""

    task: Task
    result: Result
    """For a gang, this is the first failure, or else its first node's result."""
    parts: list[Result] | None = None


class Allocation(Struct, frozen=True):
    """Gives the size of an ensemble: its nodes, and what each of them has."""

    nodes: int
    cpus: int
    """The cores of each node. `gpus` is for each node too."""
    gpus: int

    def lacks(self, task: Task) -> str | None:
        """Returns why the task could never start here, or None if it could."""
        if task.nodes > self.nodes:
            return f"it needs {count(task.nodes, 'node')}, and the ensemble has {self.nodes:,}"
        if task.gpus > self.gpus:
            return f"it needs {count(task.gpus, 'GPU')} on one node, and a node has {self.gpus:,}"
        if task.cpus > self.cpus:
            return f"it needs {count(task.cpus, 'core')} on one node, and a node has {self.cpus:,}"
        return None
