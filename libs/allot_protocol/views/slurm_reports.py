"""The jobs, nodes and accounts of a site as squeue, sacct, sinfo and sshare show them.

A list may hold many thousands of jobs, so each is a plain array, and what they have in common is sent once. Times are
Unix times in seconds, and memory is counted in MiB.
"""

from dataclasses import field
from typing import NamedTuple

from allot_protocol.views.base import View
from allot_protocol.views.job_fields import SlurmJob

LARGEST_PAGE = 5000
MOST_IDS = 500
"""The most ids of jobs that one request may name."""


class Request(View):
    """What a job asked for. Jobs that asked for the same share one."""

    user: str
    """Its owner's Unix account if that is theirs alone, or else their name."""
    is_mine: bool
    """Whether the caller owns it."""
    slurm: SlurmJob
    """Its record. That of a job which did not come by Slurm's commands has only its partition, account and QOS."""
    nodes: int
    """The fewest nodes that it runs on."""
    max_nodes: int
    """The most nodes that it runs on."""
    tasks: int
    """Its tasks over all nodes."""
    cpus: int
    """Its CPUs over all nodes."""
    gpus: int
    """Its GPUs and MIG instances over all nodes."""
    memory: int
    """Its memory over all nodes, or 0 if that depends on which nodes it gets."""
    is_native: bool = False
    """It did not come by Slurm's commands."""
    group: str | None = None
    """The id of its group, if it is a member of an array."""
    array_limit: int | None = None
    """The most members of its array that may run at once."""
    time_limit: int | None = None
    """The most seconds that an attempt may run."""
    priority: int = 0
    """Its priority inside its budget."""
    resumable: bool = True
    """Whether it may be requeued."""
    exclusive: bool = False
    """Whether it shares its nodes with no other job."""
    not_before: int | None = None
    """Its earliest start."""
    deadline: int | None = None
    """When it should have ended."""
    nodelist: list[str] = field(default_factory=list)
    """With `details`, the nodes that it is to run on."""
    exclude: list[str] = field(default_factory=list)
    """With `details`, the nodes that it must not run on."""
    command: list[str] = field(default_factory=list)
    """With `details`, and for its owner and admins, its program and arguments."""
    workdir: str | None = None
    """With `details`, and for its owner and admins, its folder."""
    image: str | None = None
    """With `details`, and for its owner and admins, its container image."""


class Part(NamedTuple):
    """What one replica holds: its node, its CPUs, its memory, and the numbers of its GPUs."""

    node: str
    cpus: int
    memory: int
    gpus: list[int]


class Run(NamedTuple):
    """One attempt, with the state that sacct shows for it.

    `protected_until` is null until all its replicas run. `peak_memory` is in bytes, and of its first replica.
    """

    number: int
    state: str
    partition: str
    gpu_type: str | None
    started_at: int
    protected_until: int | None
    stopped_at: int | None
    ended_at: int | None
    exit_code: int
    signal: int
    peak_memory: int | None
    has_steps: bool
    parts: list[Part]


class ListedJob(NamedTuple):
    """One job, with the state and the reason that squeue shows for it. `request` is a position in the page's list.

    The first `restarts` of its runs are over and done with. If it has one more, that is the one that its state is
    about. `start_by` and `planned_nodes` are its promise, and `dependency`, with `details`, is what it still waits for.
    """

    id: int
    request: int
    name: str
    array_index: int | None
    state: str
    reason: str
    submitted_at: int
    ended_at: int | None
    cancelled_by: str | None
    start_by: int | None
    planned_nodes: list[str] | None
    dependency: str | None
    restarts: int
    runs: list[Run]


class JobPage(View):
    """One page of jobs. A job that ends while the pages are read may be on two of them."""

    cluster_name: str
    """The name by which Slurm's commands know the site."""
    now: int
    """The time at the site."""
    unknown_users: list[str]
    """Those of the users asked for whom the site does not know."""
    requests: list[Request]
    """What the jobs asked for."""
    jobs: list[ListedJob]
    """The jobs. There may be few or none on a page that is not the last."""
    next: str | None
    """The `cursor` that gives the next page. It is null on the last."""


class Gres(NamedTuple):
    """A node's GPUs or MIG instances of one type: that type, their number, and the numbers of those in use."""

    type: str | None
    total: int
    used: list[int]


class SlurmNode(View):
    """One node, with what its jobs hold of it."""

    name: str
    """The node's name."""
    cluster: str
    """The cluster that it belongs to."""
    address: str | None
    """The address at which other nodes reach it, once it has joined."""
    state: str
    """One of IDLE, MIXED, ALLOCATED, DOWN and UNKNOWN."""
    flags: list[str]
    """Any of DRAIN, MAINTENANCE and NOT_RESPONDING."""
    cpus: int
    """Its CPUs."""
    used_cpus: int
    """The CPUs that jobs hold."""
    memory: int
    """Its memory."""
    used_memory: int
    """The memory that jobs hold."""
    gres: list[Gres]
    """Its GPUs, and then its MIG instances."""
    reason: str | None
    """Why it takes no work."""
    reason_by: str | None
    """The admin who drained it."""
    reason_at: int | None
    """Since when it has taken no work, if that is known."""


class Association(View):
    """One account, which is a budget, with its place in the tree and the people who may use it."""

    account: str
    """The account's name."""
    budget: str
    """The budget's path."""
    share: float
    """Its weight among its siblings."""
    cap: int | None
    """The most GPUs that it may hold at once."""
    users: list[str]
    """The users who may charge jobs to it. Only a leaf has any."""
    coordinators: list[str]
    """The users who manage it."""
    standing: float | None = None
    """With `usage`, its use over its entitlement in all clusters together. It is null with no entitlement."""
    used: float = 0
    """With `usage`, the GPU-seconds that it was charged in the window."""
    used_by: dict[str, float] = field(default_factory=dict)
    """With `usage`, the part of that which each user's jobs were charged."""


class SlurmUser(View):
    """One user who is not disabled."""

    user: str
    """Their Unix account if that is theirs alone, or else their name."""
    name: str
    """Their name."""
    is_admin: bool
    """Whether they are an admin."""
    default_account: str | None
    """The account that pays for a job of theirs that names none."""


class Associations(View):
    """The site's accounts, depth first, and its users."""

    me: str
    """The caller, as `user` shows them."""
    accounts: list[Association]
    """The accounts."""
    users: list[SlurmUser]
    """The users."""
