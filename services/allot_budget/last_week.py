"""The jobs of the last week and of the present queue, as a scenario for any tree."""

import statistics
from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from sqlmodel import Session, col, select

from allot_core.budgets import BudgetTree
from allot_core.jobs import LIVE_STATES, Gate
from allot_core.policy import DAY, HOUR, SECOND
from allot_core.wording import count, duration
from allot_protocol.budgets import BudgetSpec
from allot_protocol.extras import wishes_of
from allot_protocol.site import SiteSettings
from allot_protocol.units import millis, to_datetime
from allot_sim.scenario import Request, Scenario, ScenarioSite, SimulatedJob
from allot_store.budget_rules import rules_of
from allot_store.database import AnyRow
from allot_store.job_specs import StoredSpec
from allot_store.settings import load_settings
from allot_store.tables.api import JobRow, NodeRow
from allot_store.tables.scheduler import AttemptRow, JobStatusRow, NodeStatusRow

WEEK = 7 * DAY
NO_LEAF = "former"


@dataclass(frozen=True)
class Week:
    """Times in `jobs` count from `since`, and their budgets are ids."""

    settings: SiteSettings
    since: int
    until: int
    jobs: list[SimulatedJob]
    assumptions: list[str]

    def payers(self, tree: BudgetTree, moves: dict[str, str]) -> dict[str, str]:
        """By job. One whose budget is no leaf goes where it is moved, or else to the first leaf below."""
        leaves: dict[str, str] = {}
        for key, lineage in tree.lineage.items():
            for above in lineage if tree.is_leaf(key) else ():
                leaves.setdefault(above, key)
        asked = (job.request for job in self.jobs)
        return {each.id: leaves.get(moves.get(each.budget, each.budget), NO_LEAF) for each in asked}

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
        payers = self.payers(tree, moves)
        jobs = [job._replace(request=job.request._replace(budget=paths[payers[job.request.id]])) for job in self.jobs]
        return Scenario(site, jobs)


def load_week(session: Session, now: int) -> Week:
    execute, start = session.connection().execute, now - WEEK
    ran: Counter[int] = Counter()
    spans = select(AttemptRow.job_id, AttemptRow.running_at, AttemptRow.ended_at)
    for lasts in (col(AttemptRow.ended_at).is_(None), col(AttemptRow.ended_at) > start):
        for job_id, running_at, ended_at in execute(spans.where(lasts, col(AttemptRow.running_at).is_not(None))):
            ran[job_id] += max(1, (ended_at or now) - max(running_at, start))
    recent = col(JobStatusRow.state).in_(LIVE_STATES) | (col(JobStatusRow.ended_at) > start)
    rows = execute(select(JobStatusRow, JobRow.spec, JobRow.submitted_at).join(JobRow).where(recent)).all()
    rows = [row for row in rows if row.job_id in ran or not (row.held or row.gate == Gate.SERVICE)]
    typical = round(statistics.median(ran.values()) / SECOND) * SECOND if ran else HOUR
    since = max(start, min([now - SECOND, *(row.submitted_at for row in rows)]))
    jobs = [_job(row, ran[row.job_id], typical, since) for row in sorted(rows, key=lambda row: row.job_id)]
    unfinished = sum(row.ended_at is None for row in rows)
    assumptions = [
        f"Unfinished jobs ({unfinished:,}) go on for as long again as they have run, for their min_runtime, or for "
        f"{duration(typical)}, whichever is longest. {duration(typical)} is "
        + (
            f"the median run time of the {count(len(ran), 'job')} that ran."
            if ran
            else "a guess, since no job has run."
        ),
        "Finished jobs need as long as they really ran. Held jobs, bookings, CPUs and memory are left out, and people "
        "submit the same jobs whatever their share.",
        "The replay starts with even standings, and has today's nodes in service throughout.",
    ]
    return Week(_with_todays_nodes(session), since, now, jobs, assumptions)


def _job(row: AnyRow, ran: int, typical: int, since: int) -> SimulatedJob:
    spec = StoredSpec.model_validate(row.spec)
    min_runtime = millis(spec.min_runtime)
    asked = (spec.gpus, spec.replicas, min_runtime, spec.resumable, spec.priority, tuple(spec.clusters))
    request = Request(str(row.job_id), max(0, row.submitted_at - since), row.owner, row.budget_id or "", *asked)
    wishes = wishes_of(spec)
    not_before, deadline = (time and time - since for time in (wishes.not_before, wishes.deadline))
    request = request._replace(
        wishes=wishes._replace(not_before=not_before, deadline=deadline),
        min_replicas=spec.min_replicas,
    )
    if row.ended_at is not None and ran:
        return SimulatedJob(request, "", ran)
    cancel_at = None if row.ended_at is None else max(request.submit, row.ended_at - since)
    return SimulatedJob(request, "", ran + max(ran, min_runtime, typical, 1), cancel_at)


def _with_todays_nodes(session: Session) -> SiteSettings:
    gpus: defaultdict[str, list[int]] = defaultdict(list)
    for name, of_node in session.exec(select(NodeRow.cluster, NodeStatusRow.gpus).join(NodeStatusRow)):
        gpus[name] += [of_node] if of_node else []
    settings = load_settings(session)
    for cluster in settings.clusters:
        cluster.gpus_per_node = max(gpus[cluster.name], default=0)
        cluster.nodes = round(sum(gpus[cluster.name]) / max(1, cluster.gpus_per_node))
    return settings


def _specs(tree: BudgetTree, parent: str | None) -> list[dict[str, Any]]:
    """Named by their ids, which an edit leaves alone."""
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
