"""Defines the messages of a Slurm job's steps, which pass between `srun`, the step servers and the steps' daemons.

Each node of the job has a step server, and the first one's leads. `srun` and `salloc` are its clients. Paths, arguments
and variables are bytes, since they need not be UTF-8.
"""

from typing import TypeAlias

from msgspec import Struct

PIECE = 2**16
KILL_WAIT_SECONDS = 30
"""How long the tasks of a cancelled step have between SIGTERM and SIGKILL."""
ABSENCE_SECONDS = 300
"""How long a step or an allocation outlives a client that came through a tunnel and has not come back."""
MOST_TASKS_ON_A_NODE = 512
MESSAGE_COST = 100
"""What each piece of output counts for beyond its length, so that a flood of short ones is held back too."""


class Shape(Struct, kw_only=True):
    """The part of its job that a step asks for. None leaves a number open."""

    ntasks: int | None = None
    min_nodes: int | None = None
    max_nodes: int | None = None
    """Without `min_nodes`, the step takes as many of this number as it may use and has tasks for."""
    ntasks_per_node: int | None = None
    ntasks_per_gpu: int | None = None
    cpus_per_task: int | None = None
    usual_cpus_per_task: int = 1
    """The job's own number, which holds where the step names none and fits with it."""
    cpus_per_gpu: int = 0
    gpus: int | None = None
    gpus_per_node: int | None = None
    gpus_per_task: int | None = None
    mem: int = 0
    mem_per_cpu: int = 0
    mem_per_gpu: int = 0
    exact: bool = False
    overlap: bool = False
    overcommit: bool = False
    nodelist: list[str] = []
    exclude: list[str] = []
    relative: int = 0
    distribution: str | None = None
    plane: int = 1


class Program(Struct):
    """A command, and the first and last rank of each range of tasks that run it. With no ranges it is for the rest."""

    words: list[bytes]
    ranks: list[tuple[int, int]] = []


class Share(Struct):
    """What a step has on one node. CPUs and GPUs are numbered within the job's part of that node."""

    node: int
    name: str
    ranks: list[int]
    cpus: list[int]
    gpus: list[int]
    memory: int


class _Message(Struct, tag=True, array_like=True):
    pass


class Resume(_Message):
    """Opens a connection through a tunnel, from both ends. `received` is None if the client is new."""

    client: str
    received: int | None


class Received(_Message):
    """Says how many messages have come, so that their sender can forget them."""

    count: int


class Abandon(_Message):
    """Says that a client which came through a tunnel has died."""

    client: str


class StartStep(_Message, kw_only=True):
    """Asks for a step."""

    name: str
    shape: Shape
    programs: list[Program]
    is_multi_prog: bool = False
    env: dict[bytes, bytes] = {}
    folder: bytes = b"/"
    umask: int = 0o022
    limits: dict[str, int] = {}
    """The soft limits on resources, by names such as STACK."""
    input: bytes | int | None = None
    """The pattern of a file for each task, or the rank that reads what srun sends: -1 for all, and None for none."""
    output: bytes | None = None
    """The pattern of the files on the nodes. With None the output goes to srun."""
    error: bytes | None = None
    appends: bool = False
    labels: bool = False
    is_unbuffered: bool = False
    terminal: tuple[int, int] | None = None
    """The rows and columns of the first task's terminal, if it is to have one."""
    gpu_masks: list[int] = []
    """The step's GPUs that each task on a node sees, as bits. The list repeats."""
    tasks_per_gpu: int = 0
    gpus_per_task: int = 0
    pins_cpus: bool = True
    mpi: str | None = None
    task_prolog: bytes | None = None
    task_epilog: bytes | None = None
    preserves_env: bool = False
    time_limit: int | None = None
    patience: int | None = None
    """The seconds that `--immediate` gives it to start."""


class Input(_Message):
    """Carries a piece of srun's standard input. An empty one is its end."""

    data: bytes


class InputTaken(_Message):
    """Says that a node's tasks have been given one more piece of input."""

    node: int


class Output(_Message):
    """Carries what a task has written to its descriptor 1 or 2."""

    node: int
    rank: int
    descriptor: int
    data: bytes


class OutputTaken(_Message):
    """Says that srun has written so much of a node's output, which may therefore send that much more."""

    node: int
    cost: int


class Resize(_Message):
    """Gives the new rows and columns of srun's terminal."""

    size: tuple[int, int]


class Signal(_Message):
    """Signals the tasks of a step, which is the client's own unless one is named."""

    number: int
    step: int | None = None


class Cancel(_Message):
    """Ends a step with this signal, and with SIGKILL if that is not enough. `why` is said after DUE TO."""

    number: int
    step: int | None = None
    why: str = ""
    notice: str = ""
    """What its srun is to say first, unless the whole job is stopping and the request is dropped."""


class Hold(_Message):
    """Makes the client the holder of an allocation, which ends when it has gone."""


class Release(_Message):
    """Ends an allocation with this exit code."""

    exit_code: int


class Allocated(_Message):
    """Answers `Hold` with the job's variables, once all its nodes are there."""

    variables: dict[bytes, bytes]


class Revoked(_Message):
    """Tells the holder of an allocation that the job is being stopped, or a server that its steps were given up."""

    why: str


class Done(_Message):
    """Confirms a client's request. Between two servers, it says that the sender leaves."""


class Refused(_Message):
    """Says why a request cannot be met."""

    reason: str


class Busy(_Message):
    """Says that the step must wait for others to end."""


class Notice(_Message):
    """Carries a line for srun to print."""

    text: str


class Started(_Message):
    """Tells srun its step's number, and where the tasks run."""

    step: int
    shares: list[Share]


class TasksEnded(_Message):
    """Says that tasks on a node have ended with this exit code, or with minus the signal that killed them."""

    node: int
    ranks: list[int]
    status: int


class StepEnded(_Message):
    """Gives srun its exit code, after all the output."""

    exit_code: int


class Launch(_Message):
    """Tells a node to start its tasks of a step. `secret` is known only to the step."""

    step: int
    request: StartStep
    shares: list[Share]
    secret: str


class Fence(_Message):
    """Carries a node's part of an MPI barrier among `nodes` to the lead, and all the parts back."""

    name: str
    nodes: list[int]
    data: bytes


class Abort(_Message):
    """Says that a task has called MPI_Abort or failed inside its world, or that a node cannot run its part."""

    exit_code: int
    cause: str


class NodeInfo(_Message):
    """Is a server's first message to the lead, which says what the job has of its node. Memory is in MiB."""

    node: int
    name: str
    cpus: int
    gpus: int
    memory: int


class Stopping(_Message):
    """Tells the lead that the job's stop signal has reached a node."""

    why: str


class OfClient(_Message):
    """Carries a message between the lead and a client of a node's server. None says that the client has gone."""

    client: str
    message: "Message | None"


class OfStep(_Message):
    """Carries a message between the lead and a step's daemon. None says that the daemon has exited."""

    step: int
    message: "Message | None"


Message: TypeAlias = (
    Resume | Received | Abandon | StartStep | Input | InputTaken | Output | OutputTaken | Resize | Signal | Cancel
    | Hold | Release | Allocated | Revoked | Done | Refused | Busy | Notice | Started | TasksEnded | StepEnded
    | Launch | Fence | Abort | NodeInfo | Stopping | OfClient | OfStep
)  # fmt: skip
