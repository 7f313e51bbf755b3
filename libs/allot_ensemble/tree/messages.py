"""Defines what a parent and its child tell each other.

A link loses messages only when it breaks. The child then begins a new session with a `Hello`, which says all that it
holds, and both ends drop what belongs to an older session.
"""

from msgspec import Struct

from allot_ensemble.tasks import Result, Task

MOST_MESSAGES_IN_A_TURN = 256
"""A parent reads at most this many messages before it answers any."""


class GangAddress(Struct, array_like=True, gc=False, frozen=True):
    """Starts the parts of a task that spans nodes together.

    Sent upwards, it says that a part has its cores and waits. Sent downwards, it lets the part start, and gives the
    address of the gang's first node.
    """

    number: int
    address: str
    port: int


class Recall(Struct, array_like=True, gc=False, frozen=True):
    """Asks a child to give back queued tasks that add up to this many cores and GPUs."""

    cpus: int
    gpus: int
    height: int
    """The height in the tree of the manager that wants them."""


class Hello(Struct, array_like=True, tag="hello"):
    """Begins a session, and lists all that the child holds."""

    child: int
    session: int
    tasks: list[Task]
    results: list[Result]
    """All the results that are not known to have reached the root."""


class Report(Struct, array_like=True, omit_defaults=True, tag="report"):
    """Carries a child's results, returned tasks and waiting gang parts to its parent."""

    child: int
    session: int
    serial: int
    busy: float
    """How many cores have lately been busy, on average."""
    results: list[Result] = []
    returned: list[tuple[int, int]] = []
    """For each task that is given back, its number and the height of the manager that recalled it."""
    waiting: list[GangAddress] = []
    is_last: bool = False


class Batch(Struct, array_like=True, omit_defaults=True, tag="batch"):
    """Carries a parent's new tasks and other instructions to one child."""

    session: int
    confirmed: int
    """The results of the reports up to this serial have reached the root."""
    tasks: list[Task] = []
    recall: Recall | None = None
    meetings: list[GangAddress] = []
    withdrawn: list[int] = []


class Stop(Struct, array_like=True, frozen=True, tag="stop"):
    """Tells a child that the ensemble is over."""

    is_signalled: bool = False
    """Whether the job's tasks have had its stop signal, and are to have its grace."""


Upward = Hello | Report
Downward = Batch | Stop
