"""What a parent and its child tell each other.

A link loses messages only when it breaks. The child then begins a new session with a `Hello`, which says all that it
holds, and both ends drop what belongs to an older session.
"""

from msgspec import Struct

from allot_ensemble.tasks import Result, Task

MOST_MESSAGES_IN_A_TURN = 256
"""That a parent reads before it answers any."""


class GangAddress(Struct, array_like=True, gc=False, frozen=True):
    """Upwards, a part has its cores and waits. Downwards, it may start, and finds its first node there."""

    number: int
    address: str
    port: int


class Recall(Struct, array_like=True, gc=False, frozen=True):
    """Give back queued tasks that add up to this."""

    cpus: int
    gpus: int
    height: int
    """Of the manager that wants them."""


class Hello(Struct, array_like=True, tag="hello"):
    child: int
    session: int
    tasks: list[Task]
    results: list[Result]
    """All that are not known to have reached the root."""


class Report(Struct, array_like=True, omit_defaults=True, tag="report"):
    child: int
    session: int
    serial: int
    busy: float
    """Cores, lately."""
    results: list[Result] = []
    returned: list[tuple[int, int]] = []
    """The number of a task, and the height of the manager that recalled it."""
    waiting: list[GangAddress] = []
    is_last: bool = False


class Batch(Struct, array_like=True, omit_defaults=True, tag="batch"):
    session: int
    confirmed: int
    """The results of the reports up to this serial have reached the root."""
    tasks: list[Task] = []
    recall: Recall | None = None
    meetings: list[GangAddress] = []
    withdrawn: list[int] = []


class Stop(Struct, array_like=True, frozen=True, tag="stop"):
    is_signalled: bool = False
    """The job's tasks have had its stop signal, and are to have its grace."""


Upward = Hello | Report
Downward = Batch | Stop
