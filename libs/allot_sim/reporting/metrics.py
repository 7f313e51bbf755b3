"""Computes the metrics of a simulated history. They cover the time from the end of the warm-up to the end."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from allot_core.api.model import Outcome, Span, owed
from allot_core.api.units import DAY, HOUR, MINUTE, SECOND
from allot_sim.engine.world import History, Run
from allot_sim.reporting.region_metrics import footprint_metrics, residency_metrics
from allot_sim.reporting.repair_metrics import NodeUse, fault_metrics, maintenance_metrics
from allot_sim.scenario.model import SimulatedJob

ALL_CHARGED = "all charged"

_REQUEUED = (Outcome.PREEMPTED, Outcome.DRAINED, Outcome.LOST)
_WEEK = 7 * DAY
_FINE = 10**6
"""Shares are counted in millionths of a GPU."""


@dataclass
class JobTimeline:
    """Follows one job from its submission until it left the system."""

    job: SimulatedJob
    runs: list[Run]
    end_of_time: int

    @property
    def left_at(self) -> int:
        last = self.runs[-1] if self.runs else None
        if last and not (last.outcome in _REQUEUED and self.job.request.resumable):
            return last.end
        cancel_at = self.end_of_time if self.job.cancel_at is None else self.job.cancel_at
        return min(self.end_of_time, max(cancel_at, last.end if last else 0))

    @property
    def ready_at(self) -> int:
        request = self.job.request
        return max(request.submit, min(request.wishes.not_before or 0, self.left_at))

    @property
    def demand_intervals(self) -> list[tuple[int, int]]:
        """Returns the intervals in which the job counted as demand.

        A flexible job has asked to wait, so it counts only while it runs.
        """
        if self.job.request.wishes.flexible:
            return [(run.start, run.end) for run in self.runs]
        return [(self.ready_at, self.left_at)]

    @property
    def wait(self) -> int:
        """Returns the time from when the job could have started until its first start."""
        return (self.runs[0].start if self.runs else self.left_at) - self.ready_at

    @property
    def delay(self) -> int:
        """Returns all the time that the job spent in the system without making progress."""
        progress = sum(max(0, run.working_until - run.working_from) for run in self.runs)
        return self.left_at - self.ready_at - progress


def job_timelines(history: History) -> list[JobTimeline]:
    """Returns the timeline of each job that could ever fit on the scenario's nodes."""
    scenario, runs = history.scenario, defaultdict(list)
    for run in history.runs:
        runs[run.job.request.id].append(run)
    possible = (job for job in scenario.jobs if scenario.could_fit(job.request))
    return [JobTimeline(job, runs[job.request.id], scenario.period[1]) for job in possible]


def summarise(history: History) -> dict[str, Any]:
    """Returns all metrics of a history, as they are written to summary.json."""
    scenario, timelines = history.scenario, job_timelines(history)
    first, last = scenario.period

    def gpu_time(spans: Iterable[tuple[int, int, int]]) -> int:
        return sum(gpus * max(0, min(until, last) - max(since, first)) for gpus, since, until in spans)

    nominal = scenario.capacity * (last - first)
    in_repair = gpu_time((scenario.nodes[d.node][1], empty, empty + d.repair) for d, empty in history.repairs)
    use, closed = (
        NodeUse(history),
        [(n, each.at, each.at + each.length) for each in scenario.windows for n in each.nodes],
    )
    in_repair += sum(
        use.idle(node, max(since, first), min(until, last)) for node, since, until in history.outages + closed
    )
    available = max(1, nominal - in_repair)
    runs = [(run.size, run) for run in history.runs]
    charged = (run for run in history.runs if run.job.request.min_runtime and run.end > first)
    return {
        "jobs": len(scenario.jobs),
        "never_fit": len(scenario.jobs) - len(timelines),
        "demand": round(
            gpu_time((f.job.request.size, *span) for f in timelines for span in f.demand_intervals) / nominal, 2
        ),
        "occupancy": round(gpu_time((size, run.start, run.end) for size, run in runs) / available, 4),
        "goodput": round(gpu_time((size, run.working_from, run.working_until) for size, run in runs) / available, 4),
        "charged_preemptions": sum(run.outcome == Outcome.PREEMPTED for run in charged),
        "longest_drain_s": round(max((empty - drain.at for drain, empty in history.repairs), default=0) / SECOND),
        "drains": len(history.repairs),
        "gangs_promised": _gangs_promised(history, timelines),
        **fault_metrics(history, use),
        **maintenance_metrics(history, use),
        **footprint_metrics(history),
        **_deadlines(history, timelines),
        **_office_waits(history, timelines),
        **residency_metrics(history),
        **_fairness(history, timelines),
        "wait_s": wait_statistics(history, timelines, _groups_of),
    }


def _groups_of(job: SimulatedJob) -> list[str]:
    return [job.kind, *([ALL_CHARGED] if job.request.min_runtime and not job.request.wishes.flexible else [])]


def wait_statistics(
    history: History, timelines: list[JobTimeline], groups_of: Callable[[SimulatedJob], list[Any]]
) -> dict[Any, Any]:
    """Returns statistics of waits and delays for each group that `groups_of` puts jobs in."""
    first, last = history.scenario.period
    groups = defaultdict(list)
    for timeline in timelines:
        for group in dict.fromkeys(groups_of(timeline.job)) if first <= timeline.job.request.submit < last else []:
            groups[group].append(timeline)
    figures = {}
    for group, members in sorted(groups.items(), key=lambda entry: entry[0]):
        ordered = sorted(timeline.wait / SECOND for timeline in members)
        figures[group] = {
            "jobs": len(members),
            "never_started": sum(not timeline.runs for timeline in members),
            "mean": round(sum(ordered) / len(ordered), 1),
            "mean_delay": round(sum(timeline.delay for timeline in members) / SECOND / len(members), 1),
            **{f"p{rank}": round(ordered[math.ceil(rank / 100 * len(ordered)) - 1], 1) for rank in (50, 90, 99)},
        }
    return figures


def _deadlines(history: History, timelines: list[JobTimeline]) -> dict[str, Any]:
    """Counts missed deadlines.

    One is feasible if the job would have met it by starting as soon as it was allowed to.
    """
    (first, last), feasible, missed = history.scenario.period, [], 0
    for timeline in timelines:
        request = timeline.job.request
        if (deadline := request.wishes.deadline) is not None and first <= request.submit and deadline < last:
            feasible.append(max(request.submit, request.wishes.not_before or 0) + timeline.job.runtime <= deadline)
            is_met = any(run.outcome == Outcome.FINISHED and run.end <= deadline for run in timeline.runs)
            missed += feasible[-1] and not is_met
    return (
        {"deadlines": {"jobs": len(feasible), "feasible": sum(feasible), "feasible_missed": missed}} if feasible else {}
    )


def _office_waits(history: History, timelines: list[JobTimeline]) -> dict[str, Any]:
    """Measures the waits of charged jobs that came in their budget's office hours, and did not ask to be put off."""
    tree, epoch = history.scenario.tree, history.scenario.epoch

    def office(job: SimulatedJob) -> list[str]:
        request = job.request
        if not request.min_runtime or request.wishes.flexible or request.wishes.not_before:
            return []
        calendars = [calendar for key in tree.lineage[request.budget] if (calendar := tree.budgets[key].calendar)]
        is_open = calendars and calendars[-1].office_hours(epoch + request.submit, epoch + request.submit + 1)
        return ["office_hours_wait_s"] if is_open else []

    return wait_statistics(history, timelines, office) if tree.has_calendars else {}


def _fairness(history: History, timelines: list[JobTimeline]) -> dict[str, Any]:
    scenario = history.scenario
    demands: defaultdict[str, list[Span]] = defaultdict(list)
    uses: defaultdict[str, list[Span]] = defaultdict(list)
    for timeline in (timeline for timeline in timelines if timeline.job.request.min_runtime):
        job = timeline.job.request
        demands[job.budget] += [Span("", job.budget, job.size * _FINE, *span) for span in timeline.demand_intervals]
        uses[job.budget] += [Span("", job.budget, run.size * _FINE, run.start, run.end) for run in timeline.runs]

    def account(leaf: str, start: int, end: int) -> tuple[int, int]:
        """Returns the GPU time that the leaf used in the period, and the time that it was owed."""
        entitlement = Span("", leaf, round(scenario.shares[leaf] * _FINE), 0, None)
        return sum(span.within(start, end) for span in uses[leaf]), owed([entitlement], demands[leaf], start, end)

    def delivered(accounts: list[tuple[int, int]]) -> float | None:
        all_owed = sum(due for _, due in accounts)
        return round(sum(map(min, accounts)) / all_owed, 4) if all_owed else None

    first, last = scenario.period
    totals = {leaf: account(leaf, first, last) for leaf in sorted(demands)}
    weeks = [account(leaf, week, week + _WEEK) for leaf in demands for week in range(first, last - _WEEK + 1, _WEEK)]
    budgets = {
        leaf: {
            "used_gpu_hours": round(used / _FINE / HOUR, 1),
            "owed_gpu_hours": round(due / _FINE / HOUR, 1),
            "delivered": delivered([(used, due)]),
        }
        for leaf, (used, due) in totals.items()
    }
    return {
        "delivered": delivered(list(totals.values())),
        "delivered_weekly": delivered(weeks),
        "delivered_worst": min((min(1, round(used / due, 4)) for used, due in totals.values() if due), default=None),
        "budgets": budgets,
    }


def _gangs_promised(history: History, timelines: list[JobTimeline]) -> float | None:
    """Returns the part of the charged gangs that had half an hour's notice, among those that waited an hour or more."""
    told_at = {promise.job: promise.made_at for promise in reversed(history.promises)}
    gangs = (
        timeline for timeline in timelines if timeline.job.request.min_runtime and timeline.job.request.replicas > 1
    )
    late = [timeline for timeline in gangs if timeline.runs and timeline.wait >= HOUR]
    warned = sum(
        told_at.get(timeline.job.request.id, math.inf) + 30 * MINUTE <= timeline.runs[0].start for timeline in late
    )
    return round(warned / len(late), 3) if late else None
