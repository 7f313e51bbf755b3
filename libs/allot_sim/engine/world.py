"""Runs the discrete-event simulation.

Only the simulation knows how long a job needs. The scheduler learns that when the job ends.
"""

import gc
import heapq
import itertools
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from allot_core.api.model import Outcome
from allot_protocol.base.units import millis
from allot_sim.engine.baselines import Fifo, Priority, Quota
from allot_sim.engine.budget_scheduler import BudgetScheduler
from allot_sim.engine.repairs import Incident, RepairSimulator
from allot_sim.engine.scheduler import Placement, Promised, Scheduler
from allot_sim.scenario.model import Drain, Maintenance, NodeFault, Scenario, SimulatedJob

SCHEDULERS: dict[str, Callable[[Scenario], Scheduler]] = {
    "budget": BudgetScheduler,
    "quota": Quota,
    "priority": Priority,
    "fifo": Fifo,
}
RUNNING = "running"

# What happens at one instant happens in this order, and then the scheduler decides.
_RELEASE, _REPAIRED, _DRAIN, _SUBMIT, _CANCEL = range(5)


@dataclass(eq=False, slots=True)
class Run:
    """A run is one simulated attempt of a job. It makes progress from `working_from` to `working_until`."""

    job: SimulatedJob
    number: int
    placement: Placement
    start: int
    working_from: int
    working_until: int
    end: int
    outcome: str = RUNNING
    stopped_as: Outcome | None = None

    @property
    def size(self) -> int:
        return self.job.request.gpus * len(self.placement)

    def work_in(self, time: int) -> int:
        """Returns the progress made in `time`.

        A job's run time is given at its full size, so an elastic gang with fewer replicas is that much slower.
        """
        return time * len(self.placement) // self.job.request.replicas


@dataclass
class History:
    """Records everything that happened in one simulation."""

    scenario: Scenario
    runs: list[Run] = field(default_factory=list)
    promises: list[Promised] = field(default_factory=list)
    repairs: list[tuple[Drain, int]] = field(default_factory=list)
    """This lists each of the scenario's drains with the time when its node was empty."""
    incidents: list[Incident] = field(default_factory=list)
    outages: list[tuple[str, int, int]] = field(default_factory=list)
    """Each entry is a node, and the start and end of a time when a fault kept it out of service."""
    lost_work: int = 0
    """This is the GPU time of the progress that faults undid."""


def simulate(scenario: Scenario, policy: str, on_progress: Callable[[float], None] = lambda _: None) -> History:
    """Replays the scenario under the scheduler that `policy` names in `SCHEDULERS`."""
    return simulate_with(scenario, SCHEDULERS[policy](scenario), on_progress)


def simulate_with(scenario: Scenario, scheduler: Scheduler, on_progress: Callable[[float], None]) -> History:
    """Replays the scenario under a scheduler that the caller has made."""
    # The history only grows, and looking through it again and again for garbage is wasted time.
    thresholds = gc.get_threshold()
    gc.set_threshold(1_000_000)
    try:
        return _World(scenario, scheduler).run(on_progress)
    finally:
        gc.set_threshold(*thresholds)


class _World:
    """Holds the event queue and the running attempts, and carries out the scheduler's decisions."""

    def __init__(self, scenario: Scenario, scheduler: Scheduler) -> None:
        self._scheduler, self._history, timings = scheduler, History(scenario), scenario.site.simulation
        self._end, self._stop_time = millis(timings.duration), millis(timings.stop_time)
        self._restart_cost, self._drains_wait = millis(timings.restart_cost), timings.drains == "wait"
        self._now = 0
        self._events: list[tuple[int, int, int, Callable[[Any], None], object]] = []
        self._serial = itertools.count()
        jobs = [*scenario.jobs, *(job for booked in scenario.bookings for job in scheduler.book(booked))]
        self._jobs = {job.request.id: job for job in jobs}
        self._work_left = {job.request.id: job.runtime for job in jobs}
        self._attempts: Counter[str] = Counter()
        self._running: dict[str, Run] = {}
        self._replicas_on: Counter[str] = Counter()
        self._emptying: list[Drain] = []
        self._drains_of: Counter[str] = Counter()
        for job in jobs:
            self._at(job.request.submit, _SUBMIT, scheduler.submit, job.request)
            if job.cancel_at is not None:
                self._at(job.cancel_at, _CANCEL, self._cancel, job.request.id)
        for drain in scenario.drains:
            self._at(drain.at, _DRAIN, self._drain, drain)
        self._repairs, self._lost_work = RepairSimulator(scenario, self), millis(timings.lost_work)
        for fault in scenario.faults:
            self._at(fault.at, _DRAIN, self._inject_fault, fault)
        if scenario.windows and not scheduler.plan_for(scenario.windows):
            for window in scenario.windows:
                self._drain_ahead_of(window, scenario.site.core_policy().max_min_runtime + self._stop_time)

    def run(self, on_progress: Callable[[float], None]) -> History:
        wake_at: int | None = 0
        reported = 0
        while (now := min(self._next_event(), self._end if wake_at is None else wake_at)) < self._end:
            self._now = now
            while self._next_event() == now:
                _, _, _, happen, subject = heapq.heappop(self._events)
                happen(subject)
            self._begin_repairs()
            self._repairs.advance(now)
            decisions = self._scheduler.decide(now)
            for job_id, placement in decisions.starts:
                self._start(self._jobs[job_id], placement)
            for job_id, outcome in decisions.stops:
                self._stop(self._running[job_id], outcome)
            self._history.promises += decisions.promises
            wake_at = min(
                (time for time in (decisions.wake_at, self._repairs.wake_at) if time is not None), default=None
            )
            if now * 200 // self._end > reported:
                reported = now * 200 // self._end
                on_progress(now / self._end)
        for run in self._running.values():
            run.end, run.working_until = self._end, min(run.working_until, self._end)
        self._history.repairs += [(drain, self._end) for drain in self._emptying]
        self._repairs.finish(self._end)
        self._history.incidents, self._history.outages = self._repairs.incidents, self._repairs.outages
        return self._history

    def is_empty(self, node: str) -> bool:
        return not self._replicas_on[node]

    def begin_drain(self, node: str) -> None:
        self._drains_of[node] += 1
        self._scheduler.drain(node, self._now, wait=self._drains_wait)

    def end_drain(self, node: str) -> None:
        self._drains_of[node] -= 1
        if not self._drains_of[node]:
            self._scheduler.resume(node)

    def force_drain(self, node: str) -> None:
        self._scheduler.drain(node, self._now, wait=False)

    def later(self, delay: int, happen: Callable[[], None]) -> None:
        self._at(self._now + delay, _REPAIRED, lambda _: happen(), None)

    def _next_event(self) -> int:
        """Returns the time of the next event, and drops obsolete ones so that they do not wake the scheduler."""
        while self._events:
            time, kind, _, _, subject = self._events[0]
            was_stopped_earlier = isinstance(subject, Run) and (time != subject.end or subject.outcome != RUNNING)
            if not was_stopped_earlier and not (kind == _CANCEL and self._work_left[str(subject)] < 0):
                return time
            heapq.heappop(self._events)
        return self._end

    def _at(self, time: int, kind: int, happen: Callable[[Any], None], subject: object) -> None:
        heapq.heappush(self._events, (time, kind, next(self._serial), happen, subject))

    def _start(self, job: SimulatedJob, placement: Placement) -> None:
        job_id = job.request.id
        working_from = self._now + (self._restart_cost if self._attempts[job_id] else 0)
        self._attempts[job_id] += 1
        end = working_from + self._work_left[job_id] * job.request.replicas // len(placement)
        run = self._running[job_id] = Run(job, self._attempts[job_id], placement, self._now, working_from, end, end)
        self._history.runs.append(run)
        self._replicas_on.update(node for node, _ in placement)
        self._at(end, _RELEASE, self._release, run)

    def _stop(self, run: Run, outcome: Outcome) -> None:
        run.stopped_as, run.working_until, run.end = outcome, self._now, self._now + self._stop_time
        self._work_left[run.job.request.id] -= run.work_in(max(0, self._now - run.working_from))
        self._at(run.end, _RELEASE, self._release, run)

    def _release(self, run: Run) -> None:
        job_id, finished = run.job.request.id, run.stopped_as is None
        run.outcome = run.stopped_as or Outcome.FINISHED
        del self._running[job_id]
        self._replicas_on.subtract(node for node, _ in run.placement)
        if finished:
            self._work_left[job_id] = -1
        self._scheduler.released(job_id, self._now, finished=finished)

    def _cancel(self, job_id: str) -> None:
        self._scheduler.cancel(job_id, self._now)

    def _drain(self, drain: Drain) -> None:
        self._emptying.append(drain)
        self.begin_drain(drain.node)

    def _drain_ahead_of(self, window: Maintenance, lead: int) -> None:
        for node in window.nodes:
            self._at(max(0, window.at - lead), _DRAIN, self.begin_drain, node)
            self._at(window.at + window.length, _REPAIRED, self.end_drain, node)

    def _inject_fault(self, fault: NodeFault) -> None:
        self._repairs.inject_fault(fault)
        for run in list(self._running.values()) if fault.is_fatal else ():
            if run.stopped_as is None and fault.node in dict(run.placement):
                lost = min(self._lost_work, progress := max(0, self._now - run.working_from))
                self._work_left[run.job.request.id] -= run.work_in(progress - lost)
                self._history.lost_work += lost * run.size
                run.stopped_as, run.working_until, run.end = Outcome.LOST, self._now - lost, self._now
                self._release(run)

    def _begin_repairs(self) -> None:
        for drain in [drain for drain in self._emptying if not self._replicas_on[drain.node]]:
            self._emptying.remove(drain)
            self._history.repairs.append((drain, self._now))
            self._at(self._now + drain.repair, _REPAIRED, self.end_drain, drain.node)
