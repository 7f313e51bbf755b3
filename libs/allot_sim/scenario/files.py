"""Reads and writes a scenario as a folder with site.yaml, jobs.csv and optional tables."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from allot_core.api.units import DAY, HOUR, MINUTE, SECOND
from allot_protocol.base import node_ranges
from allot_protocol.base.fields import FROM_FILE, did_you_mean, fold
from allot_protocol.base.problems import faults
from allot_protocol.base.units import millis
from allot_protocol.files.tables import Row, read_rows, seconds, write_rows
from allot_protocol.files.text_files import FileError
from allot_protocol.files.yaml_files import read_file, write_yaml
from allot_sim.scenario.constraint_files import read_bookings, read_constraints, write_bookings, write_constraints
from allot_sim.scenario.model import (
    FIXES,
    Drain,
    JobRequest,
    Maintenance,
    NodeFault,
    Scenario,
    ScenarioSite,
    SimulatedJob,
    kind_of,
)

_JOB_COLUMNS = "id submit user budget class gpus replicas runtime min_runtime resumable cancel_at priority".split()  # noqa: SIM905
_WRITTEN = ("duration", "warmup", "stop_time", "restart_cost")
_REQUIRED = ("id", "submit", "user", "budget", "gpus", "runtime")
_DRAIN_COLUMNS = ("node", "at", "repair")
_FAULT_COLUMNS = ("node", "at", "fixed_by", "fatal")
_WINDOW_COLUMNS = ("nodes", "at", "length")


def read_scenario(folder: Path, overrides: Sequence[str] = ()) -> Scenario:
    """Reads and checks a scenario's folder. Each of `overrides` changes a setting, as in `policy.window=3d`."""
    if not (folder / "site.yaml").is_file():
        raise FileError(f"{folder} holds no site.yaml. Name a scenario's folder; `allot sim generate` makes one.")
    site = read_file(folder / "site.yaml", ScenarioSite)
    for override in overrides:
        site = _overridden(site, override)
    empty = Scenario(site, ())
    if not empty.capacity:
        raise FileError(f"{folder / 'site.yaml'} has no GPUs. Give a cluster `nodes` and `gpus_per_node`.")
    for name in site.simulation.mig.keys() - set(site.cluster_names):
        raise FileError(f"{folder / 'site.yaml'}: simulation.mig names no cluster '{name}'. Correct it.")
    if site.simulation.warmup >= site.simulation.duration:
        raise FileError(f"{folder / 'site.yaml'}: the warmup is not shorter than the duration. Shorten it.")

    known = {node.casefold(): node for node in empty.nodes}

    def rows(name: str, columns: Sequence[str]) -> Iterator[tuple[Row, tuple[str, ...]]]:
        for row in read_rows(folder / name, columns) if (folder / name).exists() else ():
            yield row, _nodes(row, columns[0], known)

    return Scenario(
        site,
        read_constraints(folder / "wishes.csv", list(_read_jobs(folder / "jobs.csv", empty)), empty),
        [
            Drain(n, row.time("at"), row.time("repair"))
            for row, nodes in rows("drains.csv", _DRAIN_COLUMNS)
            for n in nodes
        ],
        [_node_fault(row, node) for row, nodes in rows("faults.csv", _FAULT_COLUMNS) for node in nodes],
        [Maintenance(nodes, r.time("at"), r.time("length")) for r, nodes in rows("maintenance.csv", _WINDOW_COLUMNS)],
        read_bookings(folder / "bookings.csv", empty),
    )


def write_scenario(folder: Path, scenario: Scenario) -> None:
    site = scenario.site
    written = site.as_written() | {
        "clusters": [
            cluster.model_dump(include={"name", "nodes", "gpus_per_node"})
            | cluster.model_dump(mode="json", exclude_defaults=True)
            for cluster in site.clusters
        ],
        "budgets": [budget.as_written() for budget in site.budgets],
        "simulation": {name: _in_one_unit(value) for name, value in site.simulation if name in _WRITTEN}
        | site.simulation.model_dump(mode="json", include={"start", "mig"}, exclude_defaults=True),
    }
    (folder / "site.yaml").write_text(write_yaml(written), encoding="utf-8")
    write_rows(folder / "jobs.csv", _JOB_COLUMNS, map(_job_cells, scenario.jobs))
    drains = ((drain.node, seconds(drain.at), seconds(drain.repair)) for drain in scenario.drains)
    write_rows(folder / "drains.csv", _DRAIN_COLUMNS, drains)
    if faults := [(f.node, seconds(f.at), f.fixed_by, str(f.is_fatal).lower()) for f in scenario.faults]:
        write_rows(folder / "faults.csv", _FAULT_COLUMNS, faults)
    if windows := [(node_ranges.fold(w.nodes), seconds(w.at), seconds(w.length)) for w in scenario.windows]:
        write_rows(folder / "maintenance.csv", _WINDOW_COLUMNS, windows)
    write_constraints(folder / "wishes.csv", scenario.jobs)
    write_bookings(folder / "bookings.csv", scenario.bookings)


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
        request = JobRequest(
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


def _node_fault(row: Row, node: str) -> NodeFault:
    if (fixed_by := fold(row.text("fixed_by"))) not in FIXES:
        raise row.error("fixed_by", f"{row.text('fixed_by')[:80]!r} fixes nothing. Write one of {', '.join(FIXES)}.")
    return NodeFault(node, row.time("at"), fixed_by, row.truth("fatal"))


def _job_cells(job: SimulatedJob) -> list[object]:
    request = job.request
    return [
        *(request.id, seconds(request.submit), request.user, request.budget, job.kind, request.gpus, request.replicas),
        *(seconds(job.runtime), seconds(request.min_runtime), str(request.resumable).lower()),
        *("" if job.cancel_at is None else seconds(job.cancel_at), request.priority),
    ]


def _in_one_unit(duration: timedelta) -> str:
    length = millis(duration)
    for unit, size in (("d", DAY), ("h", HOUR), ("m", MINUTE), ("s", SECOND)):
        if length % size == 0:
            return f"{length // size}{unit}"
    return f"{seconds(length)}s"
