"""Reads and writes wishes.csv, which constrains where and when jobs run, and bookings.csv."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

from allot_core.api.admission import (
    BookingLimits,
    BookingRequest,
    InadmissibleError,
    accepted_clusters,
    first_violation,
    rules_for,
)
from allot_core.api.model import Aim, Topology, Wishes
from allot_protocol.base.fields import did_you_mean
from allot_protocol.files.tables import Row, read_rows, seconds, write_rows
from allot_protocol.settings.site import how_to_name
from allot_sim.scenario.model import JobRequest, Scenario, SimulatedBooking, SimulatedJob

_TIMES = ("not_before", "deadline", "estimate")
_CONSTRAINT_COLUMNS = (
    *("clusters", "gpu_types", "regions", "datasets", "near", *_TIMES, "flexible"),
    *("require_same", "prefer_same", "min_replicas", "mig"),
)
_BOOKING_COLUMNS = ("budget", "cluster", "gpus", "at", "length")


def read_constraints(path: Path, jobs: list[SimulatedJob], scenario: Scenario) -> list[SimulatedJob]:
    """Returns the jobs with the constraints that the file gives them, if it exists."""
    by_id, lines = {job.request.id: job for job in jobs}, dict[str, int]()
    for row in read_rows(path, ["id"], _CONSTRAINT_COLUMNS) if path.exists() else ():
        if (job := by_id.get(row.text("id"))) is None:
            raise row.error("id", f"jobs.csv has no job {row.text('id')[:80]!r}. Correct it.")
        if (first := lines.setdefault(job.request.id, row.line)) != row.line:
            raise row.error("id", f"{job.request.id!r} is also on line {first}. Give each job one line.")
        by_id[job.request.id] = job._replace(request=_with_constraints(job.request, row, scenario))
    return list(by_id.values())


def write_constraints(path: Path, jobs: Sequence[SimulatedJob]) -> None:
    request = (job.request for job in jobs)
    if rows := [[each.id, *cells] for each in request if any(cells := _cells(each))]:
        write_rows(path, ["id", *_CONSTRAINT_COLUMNS], rows)


def read_bookings(path: Path, scenario: Scenario) -> list[SimulatedBooking]:
    """Reads bookings.csv if it exists, and refuses any booking that a live site would refuse."""
    gpus = {each.name: each.nodes * each.gpus_per_node for each in scenario.site.clusters}
    bounds, bookings, claims = BookingLimits([(0, scenario.tree)], scenario.geography, gpus), [], list[BookingRequest]()
    for row in read_rows(path, _BOOKING_COLUMNS, ["replicas"]) if path.exists() else ():
        booked = SimulatedBooking(
            _name(row, "budget", "leaf", scenario.shares),
            _name(row, "cluster", "cluster", scenario.site.cluster_names),
            *(row.integer("gpus", 1, 1_000_000), row.time("at"), row.time("length")),
            row.integer("replicas", 0, 1000) if row.has("replicas") else 0,
        )
        since, in_all = scenario.epoch + booked.at, booked.gpus * max(booked.replicas, 1)
        claim = BookingRequest(f"line {row.line}", booked.budget, booked.cluster, in_all, since, since + booked.length)
        if obstacle := first_violation(claim, claims, bounds):
            column = "cluster" if obstacle.kind == "regions" else "gpus"
            raise row.error(column, f"{obstacle.cause} Correct it, or site.yaml.")
        bookings.append(booked)
        claims.append(claim)
    return bookings


def write_bookings(path: Path, bookings: Sequence[SimulatedBooking]) -> None:
    if rows := [(*each[:3], seconds(each.at), seconds(each.length), each.replicas or "") for each in bookings]:
        write_rows(path, [*_BOOKING_COLUMNS, "replicas"], rows)


def _with_constraints(request: JobRequest, row: Row, scenario: Scenario) -> JobRequest:
    site, geography = scenario.site, scenario.geography
    not_before, deadline, estimate = (row.time(column) if row.has(column) else None for column in _TIMES)
    wishes = Wishes(
        _names(row, "regions", "region", site.region_names),
        _names(row, "datasets", "dataset", geography.datasets),
        _name(row, "near", "region", site.region_names) if row.has("near") else None,
        *(not_before, deadline, _aim(row), estimate),
    )
    named = _names(row, "clusters", "cluster", site.cluster_names)
    types = _names(row, "gpu_types", "GPU type", [each.gpu_type for each in site.clusters if each.gpu_type])
    try:
        rules = rules_for(geography, scenario.tree, request.budget, wishes)
        clusters = accepted_clusters(geography, rules, wishes, named, types, {})
    except InadmissibleError as refusal:
        raise row.error(refusal.field, f"{refusal.cause} Correct it, or site.yaml.") from None

    labels = {label for cluster in site.clusters for label in cluster.topology}
    column = next(filter(row.has, ("require_same", "prefer_same")), None)
    profiles = {profile for instances in site.simulation.mig.values() for profile in instances}
    return request._replace(
        gpus=0 if row.has("mig") else request.gpus,
        clusters=tuple(clusters) if named or types or wishes.regions else (),
        wishes=wishes,
        topology=Topology(_name(row, column, "node label", labels), column == "require_same") if column else None,
        min_replicas=row.integer("min_replicas", 1, request.replicas) if row.has("min_replicas") else None,
        mig=_name(row, "mig", "MIG profile", profiles) if row.has("mig") else None,
    )


def _aim(row: Row) -> Aim | None:
    if not row.has("flexible"):
        return None
    if (word := row.text("flexible").lower()) in list(Aim):
        return Aim(word)
    if hint := did_you_mean(word, list(Aim)):
        raise row.error("flexible", f"it is {word[:40]!r}. {hint.strip()}")
    return Aim.ANY if row.truth("flexible") else None


def _name(row: Row, column: str, kind: str, known: Collection[str], written: str | None = None) -> str:
    written = written or row.text(column)
    if (
        written in known
        or (written := {name.casefold(): name for name in known}.get(written.casefold(), written)) in known
    ):
        return written
    raise row.error(column, f"there is no {kind} {written[:80]!r}. {how_to_name(kind, written, known)}")


def _names(row: Row, column: str, kind: str, known: Collection[str]) -> tuple[str, ...]:
    """Reads a list of known names from a cell. Commas or bars separate them, or else spaces do."""
    if not row.has(column):
        return ()
    text = row.text(column)
    is_one = text.casefold() in map(str.casefold, known)
    parts = [text] if is_one else re.split("[,|]", text) if re.search("[,|]", text) else text.split()
    return tuple(dict.fromkeys(_name(row, column, kind, known, part.strip()) for part in parts if part.strip()))


def _cells(request: JobRequest) -> list[object]:
    wishes, topology = request.wishes, request.topology or Topology("", False)
    times = ("" if time is None else seconds(time) for time in (wishes.not_before, wishes.deadline, wishes.estimate))
    return [
        *("|".join(request.clusters), "", "|".join(wishes.regions), "|".join(wishes.datasets), wishes.near or ""),
        *(*times, wishes.flexible or "", topology.label * topology.is_required),
        *(topology.label * (not topology.is_required), request.min_replicas or "", request.mig or ""),
    ]
