"""A scenario: a site, the jobs that come to it, and the repairs that it needs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import ValidationError

from allot_core.budgets import BudgetTree
from allot_core.policy import DAY, HOUR, MINUTE, SECOND
from allot_protocol import node_ranges
from allot_protocol.budgets import flatten
from allot_protocol.fields import FROM_FILE, Input, did_you_mean, fold
from allot_protocol.problems import faults
from allot_protocol.site import SiteFile
from allot_protocol.tables import Row, read_rows, seconds, write_rows
from allot_protocol.text_files import FileError
from allot_protocol.units import Duration, millis
from allot_protocol.yaml_files import read_file, write_yaml

_JOB_COLUMNS = "id submit user budget class gpus replicas runtime min_runtime resumable cancel_at priority".split()  # noqa: SIM905
_WRITTEN = ("duration", "warmup", "stop_time", "restart_cost")
_REQUIRED = ("id", "submit", "user", "budget", "gpus", "runtime")
_DRAIN_COLUMNS = ("node", "at", "repair")
_FAULT_COLUMNS = ("node", "at", "fixed_by", "fatal")
_WINDOW_COLUMNS = ("nodes", "at", "length")
FIXES = ("reset_gpu", "reboot", "command", "person")
"""Each also fixes what those before it do."""


class Simulation(Input):
    duration: Duration
    warmup: Duration = timedelta()
    stop_time: Duration = timedelta(seconds=10)
    restart_cost: Duration = timedelta(minutes=2)
    drains: Literal["stop", "wait"] = "stop"

    reset_time: Duration = timedelta(minutes=2)
    reboot_time: Duration = timedelta(minutes=10)
    command_time: Duration = timedelta(hours=1)
    burn_in_time: Duration = timedelta(minutes=10)
    person_time: Duration = timedelta(hours=12)
    patience: Duration = timedelta(hours=24)
    lost_work: Duration = timedelta(minutes=15)


class ScenarioSite(SiteFile):
    simulation: Simulation  # type: ignore[assignment]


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

    @property
    def size(self) -> int:
        return self.gpus * self.replicas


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


@dataclass(frozen=True)
class Scenario:
    site: ScenarioSite
    jobs: Sequence[SimulatedJob]
    drains: Sequence[Drain] = ()
    faults: Sequence[Breakdown] = field(default_factory=list)
    windows: Sequence[Maintenance] = field(default_factory=list)

    @cached_property
    def nodes(self) -> dict[str, tuple[str, int]]:
        """Each node's cluster and GPUs."""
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
        parts = [(self.tree.fractions(each.name), each.nodes * each.gpus_per_node) for each in self.site.clusters]
        leaves = (path for path in self.tree.budgets if self.tree.is_leaf(path))
        return {leaf: float(sum(fractions[leaf] * gpus for fractions, gpus in parts)) for leaf in leaves}

    @property
    def capacity(self) -> int:
        return sum(gpus for _, gpus in self.nodes.values())

    @property
    def period(self) -> tuple[int, int]:
        """What the figures cover."""
        return millis(self.site.simulation.warmup), millis(self.site.simulation.duration)

    def could_fit(self, job: Request) -> bool:
        clusters = self.site.clusters
        return not job.gpus or any(each.gpus_per_node // job.gpus * each.nodes >= job.replicas for each in clusters)


def read_scenario(folder: Path, overrides: Sequence[str] = ()) -> Scenario:
    """`overrides` are like `policy.window=3d`."""
    if not (folder / "site.yaml").is_file():
        raise FileError(f"{folder} holds no site.yaml. Name a scenario's folder; `allot sim generate` makes one.")
    site = read_file(folder / "site.yaml", ScenarioSite)
    for override in overrides:
        site = _overridden(site, override)
    empty = Scenario(site, ())
    if not empty.capacity:
        raise FileError(f"{folder / 'site.yaml'} has no GPUs. Give a cluster `nodes` and `gpus_per_node`.")
    if site.simulation.warmup >= site.simulation.duration:
        raise FileError(f"{folder / 'site.yaml'}: the warmup is not shorter than the duration. Shorten it.")

    known = {node.casefold(): node for node in empty.nodes}

    def rows(name: str, columns: Sequence[str]) -> Iterator[tuple[Row, tuple[str, ...]]]:
        for row in read_rows(folder / name, columns) if (folder / name).exists() else ():
            yield row, _nodes(row, columns[0], known)

    return Scenario(
        site,
        list(_read_jobs(folder / "jobs.csv", empty)),
        [
            Drain(n, row.time("at"), row.time("repair"))
            for row, nodes in rows("drains.csv", _DRAIN_COLUMNS)
            for n in nodes
        ],
        [_breakdown(row, node) for row, nodes in rows("faults.csv", _FAULT_COLUMNS) for node in nodes],
        [Maintenance(nodes, r.time("at"), r.time("length")) for r, nodes in rows("maintenance.csv", _WINDOW_COLUMNS)],
    )


def write_scenario(folder: Path, scenario: Scenario) -> None:
    site = scenario.site
    written = site.as_written() | {
        "clusters": [cluster.model_dump(exclude_none=True, exclude={"on_disconnect"}) for cluster in site.clusters],
        "budgets": [budget.as_written() for budget in site.budgets],
        "simulation": {name: _in_one_unit(value) for name, value in site.simulation if name in _WRITTEN},
    }
    (folder / "site.yaml").write_text(write_yaml(written), encoding="utf-8")
    write_rows(folder / "jobs.csv", _JOB_COLUMNS, map(_job_cells, scenario.jobs))
    drains = ((drain.node, seconds(drain.at), seconds(drain.repair)) for drain in scenario.drains)
    write_rows(folder / "drains.csv", _DRAIN_COLUMNS, drains)
    if faults := [(f.node, seconds(f.at), f.fixed_by, str(f.is_fatal).lower()) for f in scenario.faults]:
        write_rows(folder / "faults.csv", _FAULT_COLUMNS, faults)
    if windows := [(node_ranges.fold(w.nodes), seconds(w.at), seconds(w.length)) for w in scenario.windows]:
        write_rows(folder / "maintenance.csv", _WINDOW_COLUMNS, windows)


def kind_of(job: Request) -> str:
    """A class for a job that came without one."""
    if not job.min_runtime:
        return "free"
    return "debug" if job.size <= 2 and job.min_runtime <= 15 * MINUTE else "gang" if job.replicas > 1 else "small"


def _overridden(site: ScenarioSite, override: str) -> ScenarioSite:
    name, equals, value = override.partition("=")
    section, _, setting = map(fold, name.partition("."))
    if not equals or section not in ("policy", "simulation") or not setting:
        raise FileError(f"The setting {override}: write it like policy.window=3d or simulation.duration=14d.")
    data: dict[str, Any] = site.model_dump(mode="json")
    data[section][setting] = value
    try:
        return ScenarioSite.model_validate(data, context=FROM_FILE)
    except ValidationError as error:
        fault = faults(error.errors())[0]
        raise FileError(f"The setting {override}: {fault.cause}. {fault.remedy}") from None


def _read_jobs(path: Path, scenario: Scenario) -> Iterator[SimulatedJob]:
    policy = scenario.site.core_policy()
    # Only a cap that the scenario states binds its jobs.
    cap = policy.max_min_runtime if "max_min_runtime" in scenario.site.as_written().get("policy", {}) else None
    leaves = {leaf.casefold(): leaf for leaf in scenario.shares}
    lines: dict[str, int] = {}
    for row in read_rows(path, _REQUIRED, [column for column in _JOB_COLUMNS if column not in _REQUIRED]):
        if (first := lines.setdefault(row.text("id"), row.line)) != row.line:
            raise row.error("id", f"{row.text('id')!r} is also the id on line {first}. Give each job its own.")
        min_runtime = row.time("min_runtime") if row.has("min_runtime") else policy.default_min_runtime
        request = Request(
            id=row.text("id"),
            submit=row.time("submit"),
            user=row.text("user"),
            budget=_leaf(row, leaves, scenario) if min_runtime or row.has("budget") else "",
            gpus=row.integer("gpus", 0, 1_000_000),
            replicas=row.integer("replicas", 1, 100_000) if row.has("replicas") else 1,
            min_runtime=min_runtime if cap is None else min(min_runtime, cap),
            resumable=row.truth("resumable") if row.has("resumable") else True,
            priority=row.integer("priority", -(2**63), 2**63) if row.has("priority") else 0,
        )
        cancel_at = row.time("cancel_at") if row.has("cancel_at") else None
        if cancel_at is not None and cancel_at < request.submit:
            raise row.error("cancel_at", "it is before the submission. Give seconds from the scenario's start.")
        yield SimulatedJob(
            request, row.text("class").lower() if row.has("class") else kind_of(request), row.time("runtime"), cancel_at
        )
    if not lines:
        raise FileError(f"{path} holds no jobs. Add a row for each.")


def _leaf(row: Row, leaves: dict[str, str], scenario: Scenario) -> str:
    path = row.text("budget")
    if leaf := leaves.get(path.strip("/").casefold()):
        return leaf
    if path in scenario.tree.budgets:
        raise row.error("budget", f"{path} has children, and only a leaf is charged. Name one of them.")
    remedy = f"{did_you_mean(path, scenario.shares)}site.yaml lists them."
    raise row.error("budget", f"there is no budget {path[:200]!r}. {remedy}")


def _nodes(row: Row, column: str, known: dict[str, str]) -> tuple[str, ...]:
    try:
        names = node_ranges.expand([row.text(column)])
    except ValueError as error:
        raise row.error(column, f"{error}.") from None
    if unknown := [name for name in names if name.casefold() not in known]:
        raise row.error(column, f"there is no node {unknown[0]!r}. They are named like {min(known)}.")
    return tuple(known[name.casefold()] for name in names)


def _breakdown(row: Row, node: str) -> Breakdown:
    if (fixed_by := fold(row.text("fixed_by"))) not in FIXES:
        raise row.error("fixed_by", f"{row.text('fixed_by')[:80]!r} fixes nothing. Write one of {', '.join(FIXES)}.")
    return Breakdown(node, row.time("at"), fixed_by, row.truth("fatal"))


def _job_cells(job: SimulatedJob) -> list[object]:
    asked = job.request
    return [
        *(asked.id, seconds(asked.submit), asked.user, asked.budget, job.kind, asked.gpus, asked.replicas),
        *(seconds(job.runtime), seconds(asked.min_runtime), str(asked.resumable).lower()),
        *("" if job.cancel_at is None else seconds(job.cancel_at), asked.priority),
    ]


def _in_one_unit(duration: timedelta) -> str:
    length = millis(duration)
    for unit, size in (("d", DAY), ("h", HOUR), ("m", MINUTE), ("s", SECOND)):
        if length % size == 0:
            return f"{length // size}{unit}"
    return f"{seconds(length)}s"
