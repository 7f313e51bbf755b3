"""Defines a scenario: a site, the jobs that come to it, and the faults and maintenance of its nodes."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property
from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from allot_core.api.model import (
    NO_WISHES,
    BudgetTree,
    Devices,
    Geography,
    NodeLists,
    Resources,
    Shape,
    Topology,
    Wishes,
)
from allot_core.api.units import HOUR, MINUTE
from allot_protocol.base.fields import Input, Integer, Moment, Name
from allot_protocol.base.problems import FieldError
from allot_protocol.base.units import Duration, from_datetime, millis
from allot_protocol.jobs.field_types import MigProfile
from allot_protocol.models.budget_files import flatten
from allot_protocol.settings.site import SiteFile

FIXES = ("reset_gpu", "reboot", "command", "person")
"""These can fix a fault, from the mildest on. Each also fixes what those before it do."""


class Simulation(Input):
    """The `simulation` section of site.yaml says how long to simulate, and how long stops and repairs take."""

    duration: Duration
    warmup: Duration = timedelta()
    stop_time: Duration = timedelta(seconds=10)
    restart_cost: Duration = timedelta(minutes=2)
    drains: Literal["stop", "wait"] = "stop"
    start: Moment | None = None
    """This is the date of time 0, for calendars, prices and carbon."""
    mig: dict[Name, dict[MigProfile, Annotated[Integer, Field(ge=0, le=1024)]]] = Field(default_factory=dict)
    """These are the MIG instances that each node has besides its whole GPUs, by cluster and profile."""

    reset_time: Duration = timedelta(minutes=2)
    reboot_time: Duration = timedelta(minutes=10)
    command_time: Duration = timedelta(hours=1)
    burn_in_time: Duration = timedelta(minutes=10)
    person_time: Duration = timedelta(hours=12)
    patience: Duration = timedelta(hours=24)
    lost_work: Duration = timedelta(minutes=15)


class ScenarioSite(SiteFile):
    """A scenario's site.yaml is that of a live site, with a `simulation` section."""

    simulation: Simulation  # type: ignore[assignment]

    def mistakes(self) -> Iterator[FieldError]:
        """Skips a live site's cross-checks.

        A scenario uses no job class and no store, and may be made from a live site's stored settings.
        """
        return iter(())


class JobRequest(NamedTuple):
    """Holds all that a scheduler may know about a job, which leaves out its real run time."""

    id: str
    submit: int
    user: str
    budget: str
    gpus: int
    replicas: int
    min_runtime: int
    resumable: bool
    priority: int
    clusters: tuple[str, ...] = ()
    """The job accepts these clusters, or any if none is named."""
    forecast: int | None = None
    """This is the run time that a model predicted from earlier jobs."""
    wishes: Wishes = NO_WISHES
    """These say where and when the job may run. Their times count from the scenario's start."""
    topology: Topology | None = None
    min_replicas: int | None = None
    mig: str | None = None
    millicpus: int | None = None
    memory: int | None = None
    filters: NodeLists = ()

    @property
    def size(self) -> int:
        return self.gpus * self.replicas

    @property
    def shape(self) -> Shape:
        """Returns the resources that the job needs to start. An elastic gang needs only its fewest replicas."""
        replicas = self.min_replicas or self.replicas
        return Shape(self.gpus, replicas, self.millicpus, self.memory, self.mig, self.topology, self.filters)


class SimulatedJob(NamedTuple):
    """Adds to a request what only the simulation knows: the job's class, its run time and when it is cancelled."""

    request: JobRequest
    kind: str
    runtime: int
    cancel_at: int | None = None


class Drain(NamedTuple):
    """A node is drained at `at`, and returns when it has been empty for the duration `repair`."""

    node: str
    at: int
    repair: int


class NodeFault(NamedTuple):
    """A node fails at `at`, and only the step `fixed_by` or a stronger one mends it."""

    node: str
    at: int
    fixed_by: str
    is_fatal: bool
    """A fatal fault kills every job on its node."""


class Maintenance(NamedTuple):
    """A maintenance window takes its nodes out of service for a time."""

    nodes: tuple[str, ...]
    at: int
    length: int


class SimulatedBooking(NamedTuple):
    """Describes a booking or, if it has replicas, a service. For a service, `gpus` is for each replica."""

    budget: str
    cluster: str
    gpus: int
    at: int
    length: int
    replicas: int = 0
    replica: JobRequest | None = None
    """For a live site's service, this is what each replica asks for."""

    def jobs(self, name: str) -> list[SimulatedJob]:
        """Returns a job for each of a service's replicas, and as many again that stand by."""
        asked = self.replica or JobRequest(name, 0, name, "", self.gpus, 1, HOUR, True, 0, (self.cluster,))
        asked = asked._replace(submit=self.at, budget=self.budget)
        return [
            SimulatedJob(
                asked._replace(id=f"{asked.id}-{number + 1}"), "service", 2 * self.length, self.at + self.length
            )
            for number in range(2 * self.replicas)
        ]


class NodeHardware(NamedTuple):
    """Describes the hardware of one node of a live site."""

    cluster: str
    hardware: Resources
    devices: Devices


@dataclass(frozen=True)
class Scenario:
    """Holds the whole input of a simulation. Its times are milliseconds from its start."""

    site: ScenarioSite
    jobs: Sequence[SimulatedJob]
    drains: Sequence[Drain] = ()
    faults: Sequence[NodeFault] = field(default_factory=list)
    windows: Sequence[Maintenance] = field(default_factory=list)
    bookings: Sequence[SimulatedBooking] = field(default_factory=list)
    machines: Mapping[str, NodeHardware] | None = None
    """If set, these nodes take the place of the uniform ones that `site` describes. The keys are their names."""

    @cached_property
    def geography(self) -> Geography:
        return self.site.geography()

    @cached_property
    def epoch(self) -> int:
        """Returns the offset that turns a time of the scenario into a date."""
        return from_datetime(start) if (start := self.site.simulation.start) else 0

    @cached_property
    def nodes(self) -> dict[str, tuple[str, int]]:
        """Returns each node's cluster and number of GPUs, by its name."""
        if self.machines is not None:
            return {name: (each.cluster, each.hardware.gpus) for name, each in self.machines.items()}
        return {
            f"{cluster.name}-{number}": (cluster.name, cluster.gpus_per_node)
            for cluster in self.site.clusters
            for number in range(1, cluster.nodes + 1)
        }

    @cached_property
    def tree(self) -> BudgetTree:
        """Returns the budget tree, in which a budget's id is its path."""
        return BudgetTree(
            spec.as_budget(path, path.rpartition("/")[0] or None) for path, spec in flatten(self.site.budgets)
        )

    @cached_property
    def shares(self) -> dict[str, float]:
        """Returns each leaf's share of all clusters in GPUs, in the order of the file."""
        parts = [
            (self.tree.fractions(each.name, self.geography), each.nodes * each.gpus_per_node)
            for each in self.site.clusters
        ]
        leaves = (path for path in self.tree.budgets if self.tree.is_leaf(path))
        return {leaf: float(sum(fractions[leaf] * gpus for fractions, gpus in parts)) for leaf in leaves}

    @property
    def capacity(self) -> int:
        return sum(gpus for _, gpus in self.nodes.values())

    @property
    def period(self) -> tuple[int, int]:
        """Returns the start and end of the measured period, which leaves out the warm-up."""
        return millis(self.site.simulation.warmup), millis(self.site.simulation.duration)

    @cached_property
    def _kinds_of_machine(self) -> Counter[Resources]:
        return Counter(each.hardware for each in (self.machines or {}).values())

    def could_fit(self, job: JobRequest) -> bool:
        if self.machines is not None:
            return job.shape.fits(self._kinds_of_machine.items())
        clusters, fewest = self.site.clusters, job.min_replicas or job.replicas
        return not job.gpus or any(each.gpus_per_node // job.gpus * each.nodes >= fewest for each in clusters)


def kind_of(job: JobRequest) -> str:
    """Chooses a class, by which reports group jobs, for a job that came without one."""
    if not job.min_runtime:
        return "free"
    return "debug" if job.size <= 2 and job.min_runtime <= 15 * MINUTE else "gang" if job.replicas > 1 else "small"
