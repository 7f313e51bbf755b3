"""Gives a new site a past: a scenario's jobs, run by the real core on simulated time and stored like real ones."""

import heapq
from collections.abc import Sequence

from sqlmodel import Session, col, insert, select, update

from allot_core.api.events import attempts, node_lifecycle, requests
from allot_core.api.model import MILLI, Attempt, Ending, EndingKind, Job, Node, Resources
from allot_core.api.scheduling import Changes, Site, schedule
from allot_core.api.units import SECOND, duration
from allot_protocol.jobs.specs import JobSpec
from allot_sim.api.scenarios import SimulatedJob
from allot_store.budget_edits import load_budgets
from allot_store.repositories import as_submitted, site_row
from allot_store.snapshot import load_site, save_changes
from allot_store.tables import JobRow, NodeRow, RevisionRow, TermsRow

_HARDWARE = Resources(8, 64 * MILLI, 2**39)
_GRACE, _STOP_TIME = 30 * SECOND, 10 * SECOND


def simulate_history(
    session: Session, jobs: Sequence[SimulatedJob], since: int, until: int, *, ends_idle: bool
) -> None:
    """Runs the jobs on simulated time, and stores the result as the site's past.

    The site must have its people and budgets but no jobs, and its nodes must have 8 GPUs and not have joined.
    """
    session.exec(update(RevisionRow).values(at=since))
    session.exec(update(TermsRow).values(since=since))
    site_row(session).simulated_until = until
    site = load_site(session, since)
    for name, cluster in session.exec(select(NodeRow.name, NodeRow.cluster).order_by(col(NodeRow.name))):
        node_lifecycle.add_node(site, Node(name, cluster, _HARDWARE))
    in_time = [job for job in jobs if since + job.request.submit < until]
    world = _World(
        site, dict(zip(_store(session, site, in_time, since), (job.runtime for job in in_time), strict=True))
    )
    world.run(since, until)
    if ends_idle:
        world.clear(until)
    save_changes(session, site, world.changes, until)


def _store(session: Session, site: Site, jobs: Sequence[SimulatedJob], since: int) -> list[Job]:
    leaves, rows = load_budgets(session).leaves, []
    for request, kind, _, _ in jobs:
        asked = {name: getattr(request, name) for name in ("gpus", "replicas", "budget", "resumable")}
        lengths = {"min_runtime": duration(request.min_runtime), "grace": duration(_GRACE)}
        named = {
            "name": f"simulated {kind}",
            "command": ["true"],
            "clusters": sorted({node.cluster for node in site.nodes.values()}),
        }
        spec = JobSpec.model_validate(asked | lengths | named)
        row = {"owner": request.user, "name": spec.name, "spec": spec.model_dump(mode="json")}
        paid = {"budget_id": leaves[request.budget], "free": not request.min_runtime}
        rows.append(row | paid | {"submitted_at": since + request.submit})
    session.connection().execute(insert(JobRow), rows)
    return [
        as_submitted(row, row.budget_id)
        for row in session.connection().execute(select(JobRow).order_by(col(JobRow.id)))
    ]


class _World:
    def __init__(self, site: Site, runtimes: dict[Job, int]) -> None:
        self._site, self._runtimes, self.changes = site, runtimes, Changes()
        self._endings: list[tuple[int, int, int, EndingKind, Attempt]] = []

    def run(self, now: int, until: int) -> None:
        arrivals = sorted(self._runtimes, key=lambda job: job.age, reverse=True)
        while now < until:
            while arrivals and arrivals[-1].submitted_at <= now:
                requests.submit(self._site, arrivals.pop())
            while self._endings and self._endings[0][0] <= now:
                *_, kind, attempt = heapq.heappop(self._endings)
                self._end(attempt, kind, now)
            times = [self._decide(now), arrivals and arrivals[-1].submitted_at, self._endings and self._endings[0][0]]
            now = max(now, min([until, *(time for time in times if isinstance(time, int))]))

    def clear(self, now: int) -> None:
        for job in list(self._site.jobs.values()):
            requests.cancel(self._site, job, "the end of the simulation", now)
            if job.attempt:
                self._end(job.attempt, EndingKind.STOPPED, now)
        for node in self._site.nodes.values():
            node_lifecycle.mark_unreachable(self._site, node, "has not joined")
        self._decide(now)

    def _decide(self, now: int) -> int | None:
        """Runs one scheduling pass, and returns the next time at which one is needed."""
        plan = schedule(self._site, now)
        self.changes.add(plan.changes)
        for attempt in plan.starts:
            for replica in attempt.replicas:
                attempts.replica_started(self._site, attempt, replica, now, now)
            self._plan_end(
                attempt, EndingKind.EXITED, now + max(SECOND, self._runtimes[attempt.job] - attempt.job.ran_for)
            )
        for attempt in plan.stops:
            self._plan_end(attempt, EndingKind.STOPPED, now + _STOP_TIME)
        return now if plan.starts else plan.wake_at

    def _plan_end(self, attempt: Attempt, kind: EndingKind, at: int) -> None:
        heapq.heappush(self._endings, (at, attempt.job.serial, attempt.number, kind, attempt))

    def _end(self, attempt: Attempt, kind: EndingKind, now: int) -> None:
        for replica in attempt.replicas:
            attempts.replica_ended(self._site, attempt, replica, Ending(kind, now, 0), now)
