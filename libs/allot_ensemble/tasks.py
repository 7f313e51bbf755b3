"""A task, what it runs, and what came of it."""

from enum import IntEnum
from typing import NamedTuple

from msgspec import Struct, msgpack
from msgspec.structs import replace

from allot_core.base.formatting import count


class Task(Struct, array_like=True, gc=False, omit_defaults=True):
    """A policy may read `id`, `cpus`, `gpus`, `nodes` and `estimate`, which is in seconds or None."""

    id: str
    body: bytes
    """A `Command` or a `Call`, which only a worker opens."""
    number: int = 0
    """Given by the root, anew for each try. A task that spans nodes has one for each, from this one up."""
    cpus: int = 1
    gpus: int = 0
    nodes: int = 1
    estimate: float | None = None
    retries: int = 0
    """How many are left."""
    tries: int = 0
    """How many there have been before this one."""
    crashes: int = 0
    rank: int | None = None
    """Set in the part that one node runs of a task that spans several."""

    @property
    def gang(self) -> int:
        return self.number - (self.rank or 0)

    @property
    def width(self) -> int:
        """The nodes that this stands for."""
        return self.nodes if self.rank is None else 1

    def parts(self) -> list["Task"]:
        return [replace(self, number=self.number + rank, rank=rank) for rank in range(self.nodes)]


class Command(Struct, array_like=True, gc=False, omit_defaults=True, tag=0):
    words: list[str]
    env: dict[str, str] = {}
    timeout: float | None = None


class Call(Struct, array_like=True, gc=False, omit_defaults=True, tag=1):
    function: bytes
    arguments: bytes
    """A tuple, or a list of a tuple and the named ones."""
    env: dict[str, str] = {}
    timeout: float | None = None


pack_body = msgpack.Encoder().encode
open_body = msgpack.Decoder(Command | Call).decode


class Ending(IntEnum):
    EXITED = 0
    TIMED_OUT = 1
    CRASHED = 2
    """The process that ran it died, and was running nothing else."""
    CAUGHT_IN_A_CRASH = 3
    """Its worker died, for which any of several tasks may be to blame."""
    WITHDRAWN = 4
    """A part of a gang that is not to blame for the gang's end."""


class Result(Struct, array_like=True, gc=False, omit_defaults=True):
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
    """The last try of a task."""

    task: Task
    result: Result
    """Of a gang, the first failure, or else its first node's."""
    parts: list[Result] | None = None


class Allocation(Struct, frozen=True):
    nodes: int
    cpus: int
    """Of each node, like `gpus`."""
    gpus: int

    def lacks(self, task: Task) -> str | None:
        """Why the task could never start."""
        if task.nodes > self.nodes:
            return f"it needs {count(task.nodes, 'node')}, and the ensemble has {self.nodes:,}"
        if task.gpus > self.gpus:
            return f"it needs {count(task.gpus, 'GPU')} on one node, and a node has {self.gpus:,}"
        if task.cpus > self.cpus:
            return f"it needs {count(task.cpus, 'core')} on one node, and a node has {self.cpus:,}"
        return None
