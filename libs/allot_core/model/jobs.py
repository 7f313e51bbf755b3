"""Jobs, the attempts in which they run, and the promises of a start that waiting jobs are given."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass, field
from typing import NamedTuple

from allot_core.base.geography import NO_WISHES, Wishes
from allot_core.base.resources import NOTHING, Resources, Shape, total
from allot_core.base.usage import Charge, Lane
from allot_core.model.dependencies import Dependency
from allot_core.model.endings import Cause, Ending, EndingKind, Outcome, Stop
from allot_core.model.job_changes import Signal, Terms
from allot_core.model.job_states import Gate, JobState

Age = tuple[int, int]
"""Orders jobs from the oldest: when a job was submitted or requeued on request, and then its serial number."""
BATCH = "batch"
"""The kind of an ordinary job."""


class AttemptFloor(NamedTuple):
    """The number above which attempts are counted after a restore from a backup.

    The attempts that were made after the backup are not known, and their numbers must not be used again.
    """

    number: int = 0
    last_job: int = 0
    """The serial number of the last job in the backup. The attempts of later jobs are counted from 1."""

    def of(self, serial: int) -> int:
        return self.number if serial <= self.last_job else 0


@dataclass(eq=False, slots=True)
class Job:
    """A submitted job: first what was asked for, then its progress, and last what is derived from both."""

    id: str
    owner: str
    budget: str | None
    """The id of the leaf budget that pays. It is None for a free job."""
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
    time_limit: int | None = None
    """How long each attempt may run, whereas `timeout` limits their sum."""
    name: str = ""
    retries: int = 0
    group: str = ""
    member: int = 0
    after: tuple[Dependency, ...] = ()
    wanted_attempts: int | None = None
    """For a session, the number of attempts after which it is parked. Its owner raises it to wake the session."""
    is_watched: bool = False
    """Whether someone has asked to be notified of what happens to the job."""
    wishes: Wishes = NO_WISHES
    replica_range: tuple[int, int] | None = None
    """For an elastic gang, its fewest and most replicas.

    It queues with the fewest, and `shape` says how many it holds or is promised.
    """
    kind: str = BATCH
    """Names its controller, which decides when it may queue and whether it runs again."""
    has_leader: bool = False
    """When replica 0 exits, the others are stopped, and the attempt ends as replica 0 did."""

    state: JobState = JobState.QUEUED
    held: bool = False
    cancelled: bool = False
    queued_at: int = 0
    waiting_since: int = 0
    """When its wait began, as it is shown to people.

    A hold resets only `queued_at`, so that nobody can make a job count as starving by holding it.
    """
    requeued_at: int | None = None
    """When it was last requeued on request. It counts as submitted then, so that it gains nothing over a new job."""
    attempts: int = 0
    last_attempt: int = 0
    """The number of its latest attempt. That equals `attempts`, unless a restore has skipped some numbers."""
    retries_used: int = 0
    launch_failures: int = 0
    disk_suspect_in: int | None = None
    """The number of the first attempt that was suspected of filling a disk."""
    ran_for: int = 0
    truce_until: int = 0
    """Until this time, a job that was preempted does not preempt its equals, so that one stop sets off no chain."""
    gate: Gate | None = None
    awaited: tuple[Dependency, ...] = ()
    retry_at: int = 0
    next_terms: Terms | None = None
    """A change that came just after the job had started. It takes effect with the next attempt."""
    exit_code: int | None = None
    ended_at: int | None = None
    note: str = ""
    """A sentence for its owner about the last thing that happened to the job."""

    forecast: int | None = None
    """Its predicted total running time. It is used only to order a leaf that serves the shortest job first."""
    itinerary: Itinerary | None = field(default=None, repr=False)
    urgency: int = 0
    """What a near deadline adds to its priority."""
    length: int = 0
    """In a leaf that serves the shortest job first, the order of magnitude of its expected running time."""

    attempt: Attempt | None = field(default=None, repr=False)
    promise: Promise | None = field(default=None, repr=False)
    size: int = field(init=False)
    age: Age = field(init=False)
    holder: tuple[str, int] = field(init=False)
    free: bool = field(init=False)
    is_gang: bool = field(init=False)
    precedence: int = field(init=False)
    open_clusters: tuple[str, ...] = field(init=False)
    """The clusters in which it may start now, the best first."""

    def __post_init__(self) -> None:
        self.open_clusters = self.clusters
        self.derive()

    def derive(self) -> None:
        """Recomputes the derived fields after a change. The job must be out of the queue while it is changed."""
        self.precedence = self.priority + self.urgency
        self.size = self.shape.gpus * self.shape.replicas
        self.age = (self.requeued_at or self.submitted_at, self.serial)
        self.holder = (self.owner, self.precedence)
        self.free, self.is_gang = self.budget is None, self.shape.replicas > 1

    @property
    def terms(self) -> Terms:
        return Terms(self.budget, self.priority, self.clusters, self.min_runtime, self.grace, self.after, self.wishes)

    @terms.setter
    def terms(self, terms: Terms) -> None:
        """Changes the terms. The job must be out of the queue, and must hold neither GPUs nor a promise."""
        self.budget, self.priority, self.clusters, self.min_runtime, self.grace, self.after, self.wishes = terms
        self.__post_init__()

    def resize(self, replicas: int | None = None) -> None:
        """Sets the number of replicas of an elastic gang, by default to its fewest. Other jobs stay as they are."""
        if self.replica_range:
            self.shape = self.shape._replace(replicas=replicas or self.replica_range[0])
            self.derive()

    @property
    def is_untried_gang(self) -> bool:
        """Says whether it is a gang that has never run.

        Many fail in their first minute, and none should wait for days to learn that.
        """
        return self.is_gang and not self.attempts


class TimeSlot(NamedTuple):
    """The cluster and the hours in which a flexible job plans to run."""

    cluster: str
    since: int
    until: int
    gpus: int


@dataclass(eq=False, slots=True)
class Itinerary:
    """The plan of where and when a job may run. A job has one only if preferences or residency rules apply to it."""

    job: Job
    openings: dict[str, int] = field(default_factory=dict)
    """Maps each cluster that residency permits to the time from which the job may start there, the best first."""
    reason: str = ""
    counts_on: str | None = None
    """The preferred cluster, for whose sake the others are not open yet."""
    slot: TimeSlot | None = None
    """The hours that a flexible job has chosen."""
    ran_in: str | None = None
    warning: str = ""
    late_since: int | None = None


@dataclass(eq=False, slots=True)
class Replica:
    """One of the copies of a job that start and stop together, with its node and its devices."""

    node: str
    gpus: tuple[int, ...]
    need: Resources
    acknowledged: bool = False
    started_at: int | None = None
    ending: Ending | None = None
    last_sign: int | None = None
    """When it was last known to exist. It is set only while its node reports no record of it."""


@dataclass(eq=False, slots=True)
class Attempt:
    """One run of a job, from the moment at which it is given GPUs until all its replicas have ended."""

    job: Job
    number: int
    cluster: str
    replicas: list[Replica]
    started_at: int
    """When it was given its GPUs, and its charge began."""
    protected_until: int
    """When it may first be preempted. Until all replicas run, this is the latest that the time can turn out to be."""
    charge: Charge
    reason: str
    running_at: int | None = None
    stop: Stop | None = None
    requeued_by: str | None = None
    """Who has asked for its job to be queued again."""
    signals: tuple[Signal, ...] = ()
    ended_at: int | None = None
    outcome: Outcome | None = None
    exit_code: int | None = None
    end_reason: str = ""
    earlier_charges: tuple[Charge, ...] = ()
    """Its closed charges to the budgets that its job was moved away from while it ran."""
    takes: dict[str, Resources] = field(init=False)
    """The resources that it takes on each of its nodes, by the node's name."""
    milligpus: int = field(init=False)
    unbooked: int = field(init=False)
    """The part of `milligpus` that does not lie on booked GPUs."""
    gpu_map: int = field(default=0, repr=False)
    """Its GPUs by node, packed into one integer. The cluster fills this in."""

    def __post_init__(self) -> None:
        self.count_takes(())
        self.milligpus = self.unbooked

    def count_takes(self, on_booked_gpus: Container[Replica]) -> None:
        """Recomputes `takes`. A replica on booked GPUs takes nothing, because the booking has taken them already."""
        self.takes = {}
        for replica in self.replicas:
            need, others = NOTHING if replica in on_booked_gpus else replica.need, self.takes.get(replica.node)
            self.takes[replica.node] = others.plus(need) if others else need
        # An exclusive job keeps all the GPUs of its nodes from others, and those are what it is charged for.
        self.unbooked = self.charge.rate if self.job.shape.exclusive else total(self.takes.values()).milligpus

    @property
    def ending_kinds(self) -> set[EndingKind]:
        return {replica.ending.kind for replica in self.replicas if replica.ending}

    def was_stopped_for(self, cause: Cause) -> bool:
        return self.stop is not None and self.stop.cause is cause

    def is_protected(self, now: int) -> bool:
        return not self.job.free and (self.running_at is None or now < self.protected_until)

    def release_at(self, now: int) -> int:
        """Returns the earliest time by which its GPUs are sure to be free, if someone wants them."""
        if self.stop:
            return self.stop.at + self.job.grace
        return (now if now > self.protected_until else self.protected_until) + self.job.grace


@dataclass(eq=False, slots=True)
class Promise:
    """A guarantee that a waiting job starts by a certain time on certain nodes, like a backfill reservation."""

    job: Job
    cluster: str
    nodes: tuple[str, ...]
    """Names the node of each replica."""
    start_by: int
    made_at: int
    reason: str
    firm: bool = False
    """Whether every attempt in its way is already stopping.

    Its GPUs are then lent to nobody, and the job already counts in its budget's standing.
    """
    lane: Lane = Lane.ORDINARY
    gpu_map: int = field(default=0, repr=False)
    """Its GPUs by node, packed into one integer. The cluster fills this in."""
    milligpus: int = field(default=0, repr=False)
    """Its size in thousandths of a GPU. The cluster fills this in too."""
    held_back_by: tuple[str, int] | None = field(default=None, repr=False)
    """The node whose protected attempts rule out an earlier start, with its revision when that was found."""
    order: tuple[int, Age] = field(init=False)

    def __post_init__(self) -> None:
        self.order = (self.start_by, self.job.age)
