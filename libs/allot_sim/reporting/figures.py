"""The figures of a simulated history. All cover the time from the warm-up's end to the end."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from allot_core.base.policy import DAY, HOUR, MINUTE, SECOND
from allot_core.base.usage import Span, owed
from allot_core.model.jobs import Outcome
from allot_sim.engine.world import History, Run
from allot_sim.reporting.region_figures import of_footprint, of_residency
from allot_sim.reporting.upkeep_figures import NodeUse, of_faults, of_windows
from allot_sim.scenario.model import SimulatedJob

ALL_CHARGED = "all charged"

_REQUEUED = (Outcome.PREEMPTED, Outcome.DRAINED, Outcome.LOST)
_WEEK = 7 * DAY
_FINE = 10**6
"""Shares are counted in millionths of a GPU."""


@dataclass
class Life:
    """One job, from its submission until it left."""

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
        asked = self.job.request
        return max(asked.submit, min(asked.wishes.not_before or 0, self.left_at))

    @property
    def wanting(self) -> list[tuple[int, int]]:
        """When it was demand. A flexible job has asked to wait, so it is only while it runs."""
        if self.job.request.wishes.flexible:
            return [(run.start, run.end) for run in self.runs]
        return [(self.ready_at, self.left_at)]

    @property
    def wait(self) -> int:
        return (self.runs[0].start if self.runs else self.left_at) - self.ready_at

    @property
    def delay(self) -> int:
        progress = sum(max(0, run.working_until - run.working_from) for run in self.runs)
        return self.left_at - self.ready_at - progress


def lives_of(history: History) -> list[Life]:
    """Of the jobs that could fit."""
    scenario, runs = history.scenario, defaultdict(list)
    for run in history.runs:
        runs[run.job.request.id].append(run)
    possible = (job for job in scenario.jobs if scenario.could_fit(job.request))
    return [Life(job, runs[job.request.id], scenario.period[1]) for job in possible]


def summarise(history: History) -> dict[str, Any]:
    scenario, lives = history.scenario, lives_of(history)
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
        "never_fit": len(scenario.jobs) - len(lives),
        "demand": round(gpu_time((f.job.request.size, *span) for f in lives for span in f.wanting) / nominal, 2),
        "occupancy": round(gpu_time((size, run.start, run.end) for size, run in runs) / available, 4),
        "goodput": round(gpu_time((size, run.working_from, run.working_until) for size, run in runs) / available, 4),
        "charged_preemptions": sum(run.outcome == Outcome.PREEMPTED for run in charged),
        "longest_drain_s": round(max((empty - drain.at for drain, empty in history.repairs), default=0) / SECOND),
        "drains": len(history.repairs),
        "gangs_promised": _gangs_promised(history, lives),
        **of_faults(history, use),
        **of_windows(history, use),
        **of_footprint(history),
        **_deadlines(history, lives),
        **_office_waits(history, lives),
        **of_residency(history),
        **_fairness(history, lives),
        "wait_s": waits(history, lives, _groups_of),
    }


def _groups_of(job: SimulatedJob) -> list[str]:
    return [job.kind, *([ALL_CHARGED] if job.request.min_runtime and not job.request.wishes.flexible else [])]


def waits(history: History, lives: list[Life], groups_of: Callable[[SimulatedJob], list[Any]]) -> dict[Any, Any]:
    first, last = history.scenario.period
    groups = defaultdict(list)
    for life in lives:
        for group in dict.fromkeys(groups_of(life.job)) if first <= life.job.request.submit < last else []:
            groups[group].append(life)
    figures = {}
    for group, members in sorted(groups.items(), key=lambda entry: entry[0]):
        ordered = sorted(life.wait / SECOND for life in members)
        figures[group] = {
            "jobs": len(members),
            "never_started": sum(not life.runs for life in members),
            "mean": round(sum(ordered) / len(ordered), 1),
            "mean_delay": round(sum(life.delay for life in members) / SECOND / len(members), 1),
            **{f"p{rank}": round(ordered[math.ceil(rank / 100 * len(ordered)) - 1], 1) for rank in (50, 90, 99)},
        }
    return figures


def _deadlines(history: History, lives: list[Life]) -> dict[str, Any]:
    """One is feasible if the job would have met it by starting as soon as it might."""
    (first, last), feasible, missed = history.scenario.period, [], 0
    for life in lives:
        asked = life.job.request
        if (deadline := asked.wishes.deadline) is not None and first <= asked.submit and deadline < last:
            feasible.append(max(asked.submit, asked.wishes.not_before or 0) + life.job.runtime <= deadline)
            is_met = any(run.outcome == Outcome.FINISHED and run.end <= deadline for run in life.runs)
            missed += feasible[-1] and not is_met
    return (
        {"deadlines": {"jobs": len(feasible), "feasible": sum(feasible), "feasible_missed": missed}} if feasible else {}
    )


def _office_waits(history: History, lives: list[Life]) -> dict[str, Any]:
    """Of the charged jobs that came in the office hours of their budget's calendar, and did not ask to be put off."""
    tree, epoch = history.scenario.tree, history.scenario.epoch

    def office(job: SimulatedJob) -> list[str]:
        asked = job.request
        if not asked.min_runtime or asked.wishes.flexible or asked.wishes.not_before:
            return []
        calendars = [calendar for key in tree.lineage[asked.budget] if (calendar := tree.budgets[key].calendar)]
        is_open = calendars and calendars[-1].office_hours(epoch + asked.submit, epoch + asked.submit + 1)
        return ["office_hours_wait_s"] if is_open else []

    return waits(history, lives, office) if tree.has_calendars else {}


def _fairness(history: History, lives: list[Life]) -> dict[str, Any]:
    scenario = history.scenario
    demands: defaultdict[str, list[Span]] = defaultdict(list)
    uses: defaultdict[str, list[Span]] = defaultdict(list)
    for life in (life for life in lives if life.job.request.min_runtime):
        job = life.job.request
        demands[job.budget] += [Span("", job.budget, job.size * _FINE, *span) for span in life.wanting]
        uses[job.budget] += [Span("", job.budget, run.size * _FINE, run.start, run.end) for run in life.runs]

    def account(leaf: str, start: int, end: int) -> tuple[int, int]:
        """Used and owed."""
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


def _gangs_promised(history: History, lives: list[Life]) -> float | None:
    """Of the charged gangs that started after an hour or more, the part that had half an hour's notice."""
    told_at = {promise.job: promise.made_at for promise in reversed(history.promises)}
    gangs = (life for life in lives if life.job.request.min_runtime and life.job.request.replicas > 1)
    late = [life for life in gangs if life.runs and life.wait >= HOUR]
    warned = sum(told_at.get(life.job.request.id, math.inf) + 30 * MINUTE <= life.runs[0].start for life in late)
    return round(warned / len(late), 3) if late else None
