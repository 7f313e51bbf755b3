"""Turns the last week's jobs and bookings, and the present queue, into a scenario for any budget tree."""

import statistics
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from operator import attrgetter
from typing import Any

from sqlmodel import Session, col, func, select

from allot_core.api.model import LIVE_STATES, NOTHING, BudgetTree
from allot_core.api.scheduling import Site
from allot_core.api.units import DAY, HOUR, SECOND, count, duration
from allot_protocol.base.units import millis, to_datetime
from allot_protocol.jobs.stored import wishes_of
from allot_protocol.models.budget_files import BudgetSpec
from allot_protocol.settings.site import SiteSettings
from allot_sim.api.scenarios import JobRequest, NodeHardware, Scenario, ScenarioSite, SimulatedBooking, SimulatedJob
from allot_store.budget_edits import rules_of
from allot_store.db import AnyRow
from allot_store.repositories import SharedLists, StoredSpec, load_settings
from allot_store.snapshot import SPEC_TEXT, WITHOUT_SPEC, core_spec
from allot_store.tables import AttemptRow, AuditRow, BookingRow, JobRow, JobStatusRow

WEEK = 7 * DAY
NO_LEAF = "former"


@dataclass(frozen=True)
class Week:
    """Holds the workload that a preview replays.

    Times in `jobs` and `bookings` count from `since`, and their budgets are ids.
    """

    settings: SiteSettings
    since: int
    until: int
    machines: dict[str, NodeHardware]
    jobs: list[SimulatedJob]
    bookings: list[SimulatedBooking]
    assumptions: list[str]

    def payers(self, tree: BudgetTree, moves: dict[str, str]) -> dict[str, str]:
        """Returns the leaf that pays for each job, by the job's id."""
        leaf_for, of_services = leaf_finder(tree, moves), (job for each in self.bookings for job in each.jobs(""))
        return {job.request.id: leaf_for(job.request.budget) for job in (*self.jobs, *of_services)}

    def scenario(self, tree: BudgetTree, moves: dict[str, str]) -> Scenario:
        site = ScenarioSite.model_validate(
            self.settings.as_written()
            | {
                "simulation": {
                    "duration": timedelta(milliseconds=self.until - self.since),
                    "restart_cost": "0",
                    "start": to_datetime(self.since),
                },
            }
        )
        # Not checked as a file is: the end of a dated edit may have left a budget with no region.
        site.budgets = [BudgetSpec(**each) for each in (*_specs(tree, None), {"name": NO_LEAF, "share": 0})]
        paths = {path.rpartition("/")[2]: path for path in Scenario(site, ()).tree.budgets}
        leaf_for = leaf_finder(tree, moves)
        jobs = [
            job._replace(request=job.request._replace(budget=paths[leaf_for(job.request.budget)])) for job in self.jobs
        ]
        bookings = [each._replace(budget=paths[leaf_for(each.budget)]) for each in self.bookings]
        return Scenario(site, jobs, bookings=bookings, machines=self.machines)


def leaf_finder(tree: BudgetTree, moves: dict[str, str]) -> Callable[[str], str]:
    """Returns a function from a budget to the leaf for its work: where it is moved, or else the first leaf below it."""
    leaves: dict[str, str] = {}
    for key, lineage in tree.lineage.items():
        for above in lineage if tree.is_leaf(key) else ():
            leaves.setdefault(above, key)
    return lambda budget: leaves.get(moves.get(budget, budget), NO_LEAF)


def load_week(session: Session, site: Site, now: int) -> Week:
    execute, start = session.connection().execute, now - WEEK
    ran: Counter[int] = Counter()
    spans = select(AttemptRow.job_id, AttemptRow.running_at, AttemptRow.ended_at)
    for lasts in (col(AttemptRow.ended_at).is_(None), col(AttemptRow.ended_at) > start):
        for job_id, running_at, ended_at in execute(spans.where(lasts, col(AttemptRow.running_at).is_not(None))):
            ran[job_id] += max(1, (ended_at or now) - max(running_at, start))
    recent = col(JobStatusRow.state).in_(LIVE_STATES) | (col(JobStatusRow.ended_at) > start)
    rows = execute(select(JobStatusRow, SPEC_TEXT, JobRow.submitted_at).join(JobRow).where(recent)).all()
    lists = SharedLists(session)
    specs = {row.job_id: spec for row in rows if (spec := core_spec(row.job_id, row.spec_text, lists))}
    damaged, rows = (
        len(rows) - len(specs),
        sorted((row for row in rows if row.job_id in specs), key=attrgetter("job_id")),
    )
    # A service's jobs come with its booking.
    rows = [row for row in rows if (row.job_id in ran or not row.held) and not specs[row.job_id].service]
    settings, booked = load_settings(session), _booked(session, start, now)
    typical = round(statistics.median(ran.values()) / SECOND) * SECOND if ran else HOUR
    since = max(start, min([now - SECOND, *(row.submitted_at for row in rows), *(row.since for row, _ in booked)]))
    bookings = [_booking(session, row, until, since) for row, until in booked if row.cluster in settings.cluster_names]
    jobs = [_job(row, specs[row.job_id], ran[row.job_id], typical, since) for row in rows]
    unfinished = sum(row.ended_at is None for row in rows)
    assumptions = [
        f"Unfinished jobs ({unfinished:,}) go on for as long again as they have run, for their min_runtime, or for "
        f"{duration(typical)}, whichever is longest. {duration(typical)} is "
        + (
            f"the median run time of the {count(len(ran), 'job')} that ran."
            if ran
            else "a guess, since no job has run."
        ),
        "Finished jobs need as long as they really ran. Held jobs are left out, and people submit the same jobs and "
        "make the same bookings whatever their share.",
        "The replay starts with even standings, and has today's nodes in service throughout.",
    ]
    if damaged:
        assumptions.append(f"The replay leaves out {count(damaged, 'job')} with a damaged record.")
    machines = {
        name: NodeHardware(node.cluster, node.hardware, node.devices)
        for name, node in site.nodes.items()
        if node.hardware != NOTHING and node.cluster in settings.cluster_names
    }
    return Week(settings, since, now, machines, jobs, bookings, assumptions)


def _request(job_id: int, row: AnyRow | JobRow, spec: StoredSpec, since: int) -> JobRequest:
    shape, wishes = spec.shape, wishes_of(spec)
    asked = (shape.gpus, spec.replicas, millis(spec.min_runtime), spec.resumable, spec.priority, tuple(spec.clusters))
    request = JobRequest(str(job_id), max(0, row.submitted_at - since), row.owner, row.budget_id or "", *asked)
    not_before, deadline = (time and time - since for time in (wishes.not_before, wishes.deadline))
    return request._replace(
        wishes=wishes._replace(not_before=not_before, deadline=deadline),
        min_replicas=spec.min_replicas,
        millicpus=shape.millicpus,
        memory=shape.memory,
        mig=shape.mig,
        topology=shape.topology,
        filters=shape.filters,
    )


def _job(row: AnyRow, spec: StoredSpec, ran: int, typical: int, since: int) -> SimulatedJob:
    request = _request(row.job_id, row, spec, since)
    if row.ended_at is not None and ran:
        return SimulatedJob(request, "", ran)
    cancel_at = None if row.ended_at is None else max(request.submit, row.ended_at - since)
    return SimulatedJob(request, "", ran + max(ran, request.min_runtime, typical, 1), cancel_at)


def _booked(session: Session, start: int, now: int) -> list[tuple[BookingRow, int]]:
    """Returns the bookings and services that reach into the week or beyond it, each with its end."""
    is_recent = col(BookingRow.until).is_(None) | (col(BookingRow.until) > start)
    rows = session.exec(select(BookingRow).where(is_recent).order_by(col(BookingRow.id))).all()
    ends = ((row, min(filter(None, [row.until or now, _cancelled_at(session, row)]))) for row in rows)
    return [(row, until) for row, until in ends if until > max(start, row.since)]


def _cancelled_at(session: Session, row: BookingRow) -> int | None:
    if row.group_id is None:
        cancelling = select(AuditRow.at).where(AuditRow.subject == f"bookings/{row.id}")
        return session.exec(cancelling.where(AuditRow.action == "booking.cancel")).first()
    # A service is also over once all its jobs have been cancelled one by one.
    ended_at = col(JobStatusRow.ended_at)
    jobs = select(func.max(ended_at), func.count(ended_at), func.count()).select_from(JobRow).outerjoin(JobStatusRow)
    last_end, ended, total = session.exec(jobs.where(JobRow.group_id == row.group_id)).one()
    return last_end if ended == total else None


def _booking(session: Session, row: BookingRow, until: int, since: int) -> SimulatedBooking:
    at = max(row.since, since)
    booked = SimulatedBooking(row.budget_id, row.cluster, row.gpus // (row.replicas or 1), at - since, until - at)
    if not row.replicas:
        return booked
    jobs = select(JobRow, SPEC_TEXT).options(WITHOUT_SPEC).where(JobRow.group_id == row.group_id)
    for job, text in session.exec(jobs).all():
        if spec := core_spec(job.id, text, SharedLists(session)):
            return booked._replace(replicas=row.replicas, replica=_request(job.id, job, spec, since))
    return booked._replace(gpus=row.gpus)


def _specs(tree: BudgetTree, parent: str | None) -> list[dict[str, Any]]:
    """Returns the budgets below `parent` as site.yaml has them, but named by their ids, which no edit changes."""
    return [
        {
            "name": key,
            "share": budget.share,
            "cluster_shares": dict(budget.cluster_shares),
            "cap": budget.cap,
            **rules_of(budget),
            "children": _specs(tree, key),
        }
        for key in tree.children[parent]
        if not (budget := tree.budgets[key]).archived
    ]
