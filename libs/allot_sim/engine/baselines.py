"""Implements the schedulers that Allot is compared with. None of them stops a charged job, except to drain a node."""

import bisect
import heapq
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from operator import attrgetter

from allot_core.api.model import Outcome
from allot_sim.engine.pool import BaselineJob, Pool
from allot_sim.engine.scheduler import Decisions, Placement
from allot_sim.scenario.model import JobRequest, Maintenance, Scenario, SimulatedBooking, SimulatedJob

_serial = attrgetter("serial")


class _Baseline(ABC):
    """Keeps the queues, placements and drains for a baseline. A subclass decides which jobs start."""

    def __init__(self, scenario: Scenario, pools: Iterable[Pool]) -> None:
        self._shares = scenario.shares
        self._pool_of = {node: pool for pool in pools for node in pool.holders}
        self._jobs: dict[str, BaselineJob] = {}
        self._lines: dict[Hashable, list[BaselineJob]] = {}
        self._placed: dict[BaselineJob, None] = {}
        self._claims: dict[BaselineJob, None] = {}
        self._held: Counter[str] = Counter()
        self._draining: set[str] = set()
        self._decisions = Decisions()
        self._submitted = 0

    @abstractmethod
    def _line_of(self, job: JobRequest) -> Hashable:
        """Returns the key of the job's queue. Only the oldest job of each queue is tried."""

    @abstractmethod
    def _start_what_fits(self, now: int) -> None: ...

    def submit(self, job: JobRequest) -> None:
        self._submitted += 1
        self._jobs[job.id] = BaselineJob(job, self._submitted)
        self._enqueue(self._jobs[job.id])

    def cancel(self, job_id: str, now: int) -> None:
        if (entry := self._jobs.get(job_id)) is None:
            return
        entry.cancelled = True
        if entry.started_at is not None:
            self._stop(entry, Outcome.CANCELLED)
            return
        if entry in self._claims:
            self._unplace(entry)
        else:
            self._dequeue(entry)
        del self._jobs[job_id]

    def released(self, job_id: str, now: int, *, finished: bool) -> None:
        self._unplace(entry := self._jobs[job_id])
        if finished or entry.cancelled or not entry.request.resumable:
            del self._jobs[job_id]
        else:
            self._enqueue(entry)

    def drain(self, node: str, now: int, *, wait: bool) -> None:
        self._pool_of[node].set_service(node, in_service=False)
        self._draining.update([] if wait else [node])
        for entry in [entry for entry in self._claims if node in dict(entry.placement)]:
            self._unplace(entry)
            self._enqueue(entry)

    def resume(self, node: str) -> None:
        self._draining.discard(node)
        self._pool_of[node].set_service(node, in_service=True)

    def plan_for(self, windows: Sequence[Maintenance]) -> bool:
        return False

    def book(self, booked: SimulatedBooking) -> list[SimulatedJob]:
        return []

    def decide(self, now: int) -> Decisions:
        wakes = []
        for entry in self._placed if self._draining else []:
            if entry.started_at is not None and any(node in self._draining for node, _ in entry.placement):
                if (due := entry.started_at + entry.request.min_runtime) <= now:
                    self._stop(entry, Outcome.DRAINED)
                else:
                    wakes.append(due)
        for entry in list(self._claims):
            self._start_if_clear(entry, now)
        self._start_what_fits(now)
        decisions, self._decisions = self._decisions, Decisions()
        decisions.wake_at = min(wakes, default=None)
        return decisions

    def _assign(self, entry: BaselineJob, placement: Placement, now: int) -> None:
        """Assigns GPUs to a job, and preempts whoever holds them. The job starts when those have gone."""
        self._dequeue(entry)
        entry.placement, self._placed[entry], self._claims[entry] = placement, None, None
        self._held[entry.request.budget] += entry.request.size if entry.request.min_runtime else 0
        if not self._start_if_clear(entry, now):
            self._pool(entry).claim(placement, entry)
            for victim in self._pool(entry).holders_of(placement):
                self._stop(victim, Outcome.PREEMPTED)

    def _start_if_clear(self, entry: BaselineJob, now: int) -> bool:
        if (pool := self._pool(entry)).holders_of(entry.placement):
            return False
        del self._claims[entry]
        entry.started_at = now
        pool.claim(entry.placement, None)
        pool.hold(entry.placement, entry)
        self._decisions.starts.append((entry.request.id, entry.placement))
        return True

    def _stop(self, entry: BaselineJob, outcome: Outcome) -> None:
        if not entry.stopping:
            entry.stopping = True
            self._pool(entry).hold(entry.placement, entry)
            self._decisions.stops.append((entry.request.id, outcome))

    def _unplace(self, entry: BaselineJob) -> None:
        (self._pool(entry).claim if entry in self._claims else self._pool(entry).hold)(entry.placement, None)
        self._claims.pop(entry, None)
        del self._placed[entry]
        self._held[entry.request.budget] -= entry.request.size if entry.request.min_runtime else 0
        entry.placement, entry.started_at, entry.stopping = [], None, False

    def _pool(self, entry: BaselineJob) -> Pool:
        return self._pool_of[entry.placement[0][0]]

    def _enqueue(self, entry: BaselineJob) -> None:
        bisect.insort(self._lines.setdefault(self._line_of(entry.request), []), entry, key=_serial)

    def _dequeue(self, entry: BaselineJob) -> None:
        line = self._lines[key := self._line_of(entry.request)]
        del line[bisect.bisect_left(line, entry.serial, key=_serial)]
        if not line:
            del self._lines[key]


class Quota(_Baseline):
    """Gives each leaf budget a static partition of whole nodes, where its jobs run in strict order of arrival."""

    def __init__(self, scenario: Scenario) -> None:
        self._partitions: dict[str, list[Pool]] = {leaf: [] for leaf in scenario.shares}
        for cluster in scenario.site.clusters:
            fractions = scenario.tree.fractions(cluster.name, scenario.geography)
            exact = {leaf: fractions[leaf] * cluster.nodes for leaf in scenario.shares}
            by_remainder = sorted(exact, key=lambda leaf: int(exact[leaf]) - exact[leaf])
            rounded_up = by_remainder[: cluster.nodes - sum(map(int, exact.values()))]
            nodes = [(name, gpus) for name, (home, gpus) in scenario.nodes.items() if home == cluster.name]
            for leaf, part in exact.items():
                owned = int(part) + (leaf in rounded_up)
                self._partitions[leaf].append(Pool(nodes[:owned]))
                nodes = nodes[owned:]
            self._partitions.setdefault("", []).append(Pool(nodes))
        super().__init__(scenario, (pool for pools in self._partitions.values() for pool in pools))

    def _line_of(self, job: JobRequest) -> Hashable:
        """Keeps a job that is larger than its partition out of the leaf's queue, so that it blocks no other."""
        return job.budget if any(pool.could_hold(job) for pool in self._partitions[job.budget]) else None

    def _start_what_fits(self, now: int) -> None:
        for leaf, pools in self._partitions.items():
            while line := self._lines.get(leaf):
                found = (pool.find(line[0].request, evicting=False) for pool in pools)
                if not (placement := next(filter(None, found), None)):
                    break
                self._assign(line[0], placement, now)


class Fifo(_Baseline):
    """Runs all jobs in one pool in order of arrival, and skips those that do not fit.

    Free jobs fill the remaining GPUs, and are preempted for charged ones.
    """

    def __init__(self, scenario: Scenario) -> None:
        self._pools = [
            Pool((name, gpus) for name, (home, gpus) in scenario.nodes.items() if home == cluster)
            for cluster in scenario.site.cluster_names
        ]
        super().__init__(scenario, self._pools)

    def _line_of(self, job: JobRequest) -> Hashable:
        return not job.min_runtime, job.gpus, job.replicas

    def _rank(self, entry: BaselineJob) -> tuple[int, ...]:
        return not entry.request.min_runtime, entry.serial

    def _may_start(self, job: JobRequest) -> bool:
        return True

    def _start_what_fits(self, now: int) -> None:
        heads = [(self._rank(line[0]), line) for line in self._lines.values() if self._may_start(line[0].request)]
        heapq.heapify(heads)
        too_large = set()
        while heads:
            line = heapq.heappop(heads)[1]
            job = line[0].request
            if (shape := Fifo._line_of(self, job)) in too_large or not self._may_start(job):
                continue
            ways = (False, True) if job.min_runtime else (False,)
            found = (pool.find(job, evicting=evicting) for evicting in ways for pool in self._pools)
            if placement := next(filter(None, found), None):
                self._assign(line[0], placement, now)
                if line:
                    heapq.heappush(heads, (self._rank(line[0]), line))
            else:
                too_large.add(shape)


class Priority(Fifo):
    """Runs jobs by priority and then by arrival. A charged job waits while its leaf already holds its share."""

    def _line_of(self, job: JobRequest) -> Hashable:
        return super()._line_of(job), job.priority, job.budget if job.min_runtime else None

    def _rank(self, entry: BaselineJob) -> tuple[int, ...]:
        return not entry.request.min_runtime, -entry.request.priority, entry.serial

    def _may_start(self, job: JobRequest) -> bool:
        return not job.min_runtime or self._held[job.budget] < self._shares[job.budget]
