"""A scenario: a site, the jobs that come to it, and the repairs that it needs."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property
from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from allot_core.base.geography import NO_WISHES, Geography, Wishes
from allot_core.base.node_lists import Filters
from allot_core.base.policy import HOUR, MINUTE
from allot_core.base.resources import Resources, Shape, Topology
from allot_core.model.budgets import BudgetTree
from allot_core.model.nodes import Devices
from allot_protocol.base.fields import Input, Integer, Moment, Name
from allot_protocol.base.problems import Fault
from allot_protocol.base.units import Duration, from_datetime, millis
from allot_protocol.jobs.specs import MigProfile
from allot_protocol.models.budgets import flatten
from allot_protocol.settings.site import SiteFile

FIXES = ("reset_gpu", "reboot", "command", "person")
"""Each also fixes what those before it do."""


class Simulation(Input):
    duration: Duration
    warmup: Duration = timedelta()
    stop_time: Duration = timedelta(seconds=10)
    restart_cost: Duration = timedelta(minutes=2)
    drains: Literal["stop", "wait"] = "stop"
    start: Moment | None = None
    """The date of time 0, for calendars, prices and carbon."""
    mig: dict[Name, dict[MigProfile, Annotated[Integer, Field(ge=0, le=1024)]]] = Field(default_factory=dict)
    """By cluster and profile, the instances that each node has besides its whole GPUs."""

    reset_time: Duration = timedelta(minutes=2)
    reboot_time: Duration = timedelta(minutes=10)
    command_time: Duration = timedelta(hours=1)
    burn_in_time: Duration = timedelta(minutes=10)
    person_time: Duration = timedelta(hours=12)
    patience: Duration = timedelta(hours=24)
    lost_work: Duration = timedelta(minutes=15)


class ScenarioSite(SiteFile):
    simulation: Simulation  # type: ignore[assignment]

    def mistakes(self) -> Iterator[Fault]:
        """It uses no class and no store, and may be made from a live site's stored settings."""
        return iter(())


class Request(NamedTuple):
    """All that a scheduler may know about a job."""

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
    """Any, if none is named."""
    forecast: int | None = None
    """Its run time, as a model guessed it from the past."""
    wishes: Wishes = NO_WISHES
    """Its times count from the scenario's start."""
    topology: Topology | None = None
    min_replicas: int | None = None
    mig: str | None = None
    millicpus: int | None = None
    memory: int | None = None
    filters: Filters = ()

    @property
    def size(self) -> int:
        return self.gpus * self.replicas

    @property
    def shape(self) -> Shape:
        """An elastic gang has its smallest."""
        replicas = self.min_replicas or self.replicas
        return Shape(self.gpus, replicas, self.millicpus, self.memory, self.mig, self.topology, self.filters)


class SimulatedJob(NamedTuple):
    request: Request
    kind: str
    runtime: int
    cancel_at: int | None = None


class Drain(NamedTuple):
    node: str
    at: int
    repair: int


class Breakdown(NamedTuple):
    node: str
    at: int
    fixed_by: str
    is_fatal: bool
    """It kills all that runs on its node."""


class Maintenance(NamedTuple):
    nodes: tuple[str, ...]
    at: int
    length: int


class Booked(NamedTuple):
    """A booking or, with replicas, a service. `gpus` is then for each."""

    budget: str
    cluster: str
    gpus: int
    at: int
    length: int
    replicas: int = 0
    replica: Request | None = None
    """What each replica of a live site's service asks for."""

    def jobs(self, name: str) -> list[SimulatedJob]:
        """As many again stand by."""
        asked = self.replica or Request(name, 0, name, "", self.gpus, 1, HOUR, True, 0, (self.cluster,))
        asked = asked._replace(submit=self.at, budget=self.budget)
        return [
            SimulatedJob(
                asked._replace(id=f"{asked.id}-{number + 1}"), "service", 2 * self.length, self.at + self.length
            )
            for number in range(2 * self.replicas)
        ]


class Machine(NamedTuple):
    """A node of a live site."""

    cluster: str
    hardware: Resources
    devices: Devices


@dataclass(frozen=True)
class Scenario:
    site: ScenarioSite
    jobs: Sequence[SimulatedJob]
    drains: Sequence[Drain] = ()
    faults: Sequence[Breakdown] = field(default_factory=list)
    windows: Sequence[Maintenance] = field(default_factory=list)
    bookings: Sequence[Booked] = field(default_factory=list)
    machines: Mapping[str, Machine] | None = None
    """By name. They take the place of the like nodes that `site` describes."""

    @cached_property
    def geography(self) -> Geography:
        return self.site.geography()

    @cached_property
    def epoch(self) -> int:
        """What is added to a time of the scenario to get a date."""
        return from_datetime(start) if (start := self.site.simulation.start) else 0

    @cached_property
    def nodes(self) -> dict[str, tuple[str, int]]:
        """Each node's cluster and GPUs."""
        if self.machines is not None:
            return {name: (each.cluster, each.hardware.gpus) for name, each in self.machines.items()}
        return {
            f"{cluster.name}-{number}": (cluster.name, cluster.gpus_per_node)
            for cluster in self.site.clusters
            for number in range(1, cluster.nodes + 1)
        }

    @cached_property
    def tree(self) -> BudgetTree:
        """A budget's id is its path."""
        return BudgetTree(
            spec.as_budget(path, path.rpartition("/")[0] or None) for path, spec in flatten(self.site.budgets)
        )

    @cached_property
    def shares(self) -> dict[str, float]:
        """Each leaf's share of all clusters, in GPUs, in the order of the file."""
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
        """What the figures cover."""
        return millis(self.site.simulation.warmup), millis(self.site.simulation.duration)

    @cached_property
    def _kinds_of_machine(self) -> Counter[Resources]:
        return Counter(each.hardware for each in (self.machines or {}).values())

    def could_fit(self, job: Request) -> bool:
        if self.machines is not None:
            return job.shape.fits(self._kinds_of_machine.items())
        clusters, fewest = self.site.clusters, job.min_replicas or job.replicas
        return not job.gpus or any(each.gpus_per_node // job.gpus * each.nodes >= fewest for each in clusters)


def kind_of(job: Request) -> str:
    """A class for a job that came without one."""
    if not job.min_runtime:
        return "free"
    return "debug" if job.size <= 2 and job.min_runtime <= 15 * MINUTE else "gang" if job.replicas > 1 else "small"
