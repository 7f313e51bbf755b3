"""Jobs, their attempts and their promises."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from allot_core.base.geography import NO_WISHES, Wishes
from allot_core.base.resources import NOTHING, Resources, Shape, total
from allot_core.base.usage import Charge, Lane

Age = tuple[int, int]
"""When a job was submitted, and its serial."""
GROUP_MARK = "g"
"""A group's id begins with this, and no job's does."""
BATCH = "batch"
"""The kind of an ordinary job."""


class JobState(StrEnum):
    QUEUED = "queued"
    STARTING = "starting"
    RUNNING = "running"
    STOPPING = "stopping"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
    PREEMPTED = "preempted"


LIVE_STATES = (JobState.QUEUED, JobState.STARTING, JobState.RUNNING, JobState.STOPPING)


class Outcome(StrEnum):
    FINISHED = "finished"
    FAILED = "failed"
    PREEMPTED = "preempted"
    DRAINED = "drained"
    CANCELLED = "cancelled"
    LOST = "lost"
    TIMED_OUT = "timed_out"
    PARKED = "parked"


class Cause(StrEnum):
    """Why an attempt is told to stop."""

    PREEMPTED = "preempted"
    DRAINED = "drained"
    CANCELLED = "cancelled"
    TIMED_OUT = "timed_out"
    REPLICA_FAILED = "replica_failed"
    REPLICA_LOST = "replica_lost"
    LEADER_FINISHED = "leader_finished"
    SLOW_LAUNCH = "slow_launch"
    FILLED_DISK = "filled_disk"
    PARKED = "parked"


class EndingKind(StrEnum):
    EXITED = "exited"
    """By itself, before any signal from its supervisor."""
    STOPPED = "stopped"
    NOT_LAUNCHED = "not_launched"
    """Through the job's own fault, which would be the same anywhere."""
    NODE_FAULT = "node_fault"
    """Not launched, and no other job would be either."""
    LOST = "lost"
    HURT = "hurt"
    """It failed by a fault of its node."""


class Ending(NamedTuple):
    """How one replica ended."""

    kind: EndingKind
    at: int
    exit_code: int | None = None
    detail: str = ""
    stuck: bool = False
    """Some of its processes survived SIGKILL."""
    log_size: int = 0
    hands_over: bool = False
    """It left a checkpoint or outputs, which its node goes on to upload."""
    peak_memory: int | None = None

    @property
    def is_failure(self) -> bool:
        return self.kind is EndingKind.NOT_LAUNCHED or (self.kind is EndingKind.EXITED and self.exit_code != 0)


class AttemptFloor(NamedTuple):
    """Where attempts' numbers go on after a restore, since those made after the backup are not known."""

    number: int = 0
    last_job: int = 0
    """The serial of the last job in the backup. Later ones begin at 1."""

    def of(self, serial: int) -> int:
        return self.number if serial <= self.last_job else 0


class Preemptor(NamedTuple):
    """The job that an attempt was stopped for. A booking has no id or owner here."""

    job_id: str
    budget: str | None
    owner: str
    min_runtime: int


class Stop(NamedTuple):
    cause: Cause
    at: int
    reason: str
    displacer: Preemptor | None = None


class Gate(StrEnum):
    DEPENDENCY = "dependency"
    PARKED = "parked"
    RETRY = "retry"
    GROUP_LIMIT = "group_limit"
    NOT_BEFORE = "not_before"
    FLEXIBLE = "flexible"
    RESIDENCY = "residency"
    SERVICE = "service"


class When(StrEnum):
    SUCCESS = "success"
    FAILURE = "failure"
    END = "end"


class Dependency(NamedTuple):
    id: str
    when: When

    @property
    def subject(self) -> str:
        return f"{'group' if self.id.startswith(GROUP_MARK) else 'job'} {self.id}"


class Terms(NamedTuple):
    """What its owner may change while a job waits."""

    budget: str | None
    priority: int
    clusters: tuple[str, ...]
    min_runtime: int
    grace: int
    after: tuple[Dependency, ...]
    wishes: Wishes = NO_WISHES


@dataclass(eq=False, slots=True)
class Job:
    id: str
    owner: str
    budget: str | None
    """The leaf that pays. None for a free job."""
    shape: Shape
    clusters: tuple[str, ...]
    min_runtime: int
    grace: int
    submitted_at: int
    serial: int
    """Orders jobs that were submitted at the same instant."""
    resumable: bool = True
    priority: int = 0
    timeout: int | None = None
    retries: int = 0
    group: str = ""
    member: int = 0
    after: tuple[Dependency, ...] = ()
    wanted_attempts: int | None = None
    """Only a session has this. It is parked once it has had that many, until its owner wants another."""
    is_watched: bool = False
    """Someone is to be told what happens to it."""
    wishes: Wishes = NO_WISHES
    replica_range: tuple[int, int] | None = None
    """Of an elastic gang. It stands in line with its fewest, and `shape` says how many it holds or is promised."""
    kind: str = BATCH
    """Names its controller, which decides when it may queue and whether it runs again."""
    has_leader: bool = False
    """When replica 0 exits, the others are stopped, and the attempt ends as replica 0 did."""

    state: JobState = JobState.QUEUED
    held: bool = False
    cancelled: bool = False
    queued_at: int = 0
    waiting_since: int = 0
    """As people count it. A hold resets only `queued_at`, so that nobody earns a rescue by holding a job."""
    attempts: int = 0
    last_attempt: int = 0
    """Its number. That is `attempts`, unless a restore has skipped some."""
    retries_used: int = 0
    launch_failures: int = 0
    disk_suspect_in: int | None = None
    """The number of the first attempt that was suspected of filling a disk."""
    ran_for: int = 0
    truce_until: int = 0
    """A victim leaves its equals alone for a while, so that one stop does not set off a chain of them."""
    gate: Gate | None = None
    awaited: tuple[Dependency, ...] = ()
    retry_at: int = 0
    next_terms: Terms | None = None
    """A change that came just after it started, and holds from its next attempt."""
    exit_code: int | None = None
    ended_at: int | None = None
    note: str = ""
    """The last thing that happened to it, for its owner."""

    forecast: int | None = None
    """Of its whole running time. It orders a leaf that has asked for that, and nothing else."""
    itinerary: Itinerary | None = field(default=None, repr=False)
    urgency: int = 0
    """What a near deadline adds to its priority."""
    length: int = 0
    """In a leaf that serves the shortest first, the magnitude of its expected run."""

    attempt: Attempt | None = field(default=None, repr=False)
    promise: Promise | None = field(default=None, repr=False)
    size: int = field(init=False)
    age: Age = field(init=False)
    holder: tuple[str, int] = field(init=False)
    free: bool = field(init=False)
    is_gang: bool = field(init=False)
    precedence: int = field(init=False)
    open_clusters: tuple[str, ...] = field(init=False)
    """Those of its clusters that it may start in now, the best first."""

    def __post_init__(self) -> None:
        self.open_clusters = self.clusters
        self.derive()

    def derive(self) -> None:
        """After a change, which may be made only while it is in no line."""
        self.precedence = self.priority + self.urgency
        self.size = self.shape.gpus * self.shape.replicas
        self.age = (self.submitted_at, self.serial)
        self.holder = (self.owner, self.precedence)
        self.free, self.is_gang = self.budget is None, self.shape.replicas > 1

    @property
    def terms(self) -> Terms:
        return Terms(self.budget, self.priority, self.clusters, self.min_runtime, self.grace, self.after, self.wishes)

    @terms.setter
    def terms(self, terms: Terms) -> None:
        """Only while it is in no line, and holds no GPUs or promise."""
        self.budget, self.priority, self.clusters, self.min_runtime, self.grace, self.after, self.wishes = terms
        self.__post_init__()

    def resize(self, replicas: int | None = None) -> None:
        """Only an elastic gang changes, by default to its smallest."""
        if self.replica_range:
            self.shape = self.shape._replace(replicas=replicas or self.replica_range[0])
            self.derive()

    @property
    def is_untried_gang(self) -> bool:
        """Many gangs fail in their first minute, and none should wait days to learn that."""
        return self.is_gang and not self.attempts


class TimeSlot(NamedTuple):
    cluster: str
    since: int
    until: int
    gpus: int


@dataclass(eq=False, slots=True)
class Itinerary:
    """Where and when a job may run. Only a job with wishes or rules has one."""

    job: Job
    openings: dict[str, int] = field(default_factory=dict)
    """The clusters that residency permits, the best first, and from when it may start in each."""
    reason: str = ""
    counts_on: str | None = None
    """The cluster for whose sake others are not open yet."""
    slot: TimeSlot | None = None
    """The hours that a flexible job has chosen."""
    ran_in: str | None = None
    warning: str = ""
    late_since: int | None = None


@dataclass(eq=False, slots=True)
class Replica:
    node: str
    gpus: tuple[int, ...]
    need: Resources
    acknowledged: bool = False
    started_at: int | None = None
    ending: Ending | None = None
    last_sign: int | None = None
    """While its node has no record of it: when it was last known to be there."""


@dataclass(eq=False, slots=True)
class Attempt:
    job: Job
    number: int
    cluster: str
    replicas: list[Replica]
    started_at: int
    """When it was given its GPUs, and its charge began."""
    protected_until: int
    """Until all replicas run, the latest that protection can end."""
    charge: Charge
    reason: str
    running_at: int | None = None
    stop: Stop | None = None
    ended_at: int | None = None
    outcome: Outcome | None = None
    exit_code: int | None = None
    end_reason: str = ""
    earlier_charges: tuple[Charge, ...] = ()
    """To the leaves that its job was moved away from."""
    takes: dict[str, Resources] = field(init=False)
    """What it takes of each of its nodes."""
    milligpus: int = field(init=False)
    unbooked: int = field(init=False)
    """The part of those that lies in no booking."""
    gpu_map: int = field(default=0, repr=False)
    """Its GPUs by node, which its cluster fills in."""

    def __post_init__(self) -> None:
        self.count_takes(())
        self.milligpus = self.unbooked

    def count_takes(self, on_booked_gpus: Container[Replica]) -> None:
        """A replica on booked GPUs takes nothing more: the booking has taken them already."""
        self.takes = {}
        for replica in self.replicas:
            need, others = NOTHING if replica in on_booked_gpus else replica.need, self.takes.get(replica.node)
            self.takes[replica.node] = others.plus(need) if others else need
        self.unbooked = total(self.takes.values()).milligpus

    @property
    def ending_kinds(self) -> set[EndingKind]:
        return {replica.ending.kind for replica in self.replicas if replica.ending}

    def was_stopped_for(self, cause: Cause) -> bool:
        return self.stop is not None and self.stop.cause is cause

    def is_protected(self, now: int) -> bool:
        return not self.job.free and (self.running_at is None or now < self.protected_until)

    def release_at(self, now: int) -> int:
        """The earliest time by which its GPUs are sure to be free, if they are wanted."""
        if self.stop:
            return self.stop.at + self.job.grace
        return (now if now > self.protected_until else self.protected_until) + self.job.grace


@dataclass(eq=False, slots=True)
class Extension:
    """An owner's request to have an attempt protected for longer, and the answer."""

    id: str
    job_id: str
    attempt: int
    until: int
    """A time and no length, so that a request which is repeated adds nothing."""
    refusal: str | None = None
    remedy: str = ""


@dataclass(eq=False, slots=True)
class Promise:
    job: Job
    cluster: str
    nodes: tuple[str, ...]
    """A node for each replica."""
    start_by: int
    made_at: int
    reason: str
    firm: bool = False
    """Everyone in its way is already stopping. Its GPUs are lent to nobody, and it counts in the standing."""
    lane: Lane = Lane.ORDINARY
    gpu_map: int = field(default=0, repr=False)
    """Its GPUs by node, which its cluster fills in."""
    milligpus: int = field(default=0, repr=False)
    """Which its cluster fills in too."""
    held_back_by: tuple[str, int] | None = field(default=None, repr=False)
    """A node, and its revision, whose protections were found to rule out an earlier start."""
    order: tuple[int, Age] = field(init=False)

    def __post_init__(self) -> None:
        self.order = (self.start_by, self.job.age)
