"""The whole state, and the few moves that change it. Nothing here decides anything."""

import heapq
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from enum import Enum, auto

from allot_core.budgets import BudgetTree, Tally
from allot_core.cluster import Cluster
from allot_core.groups import Group
from allot_core.health import Happening, Ladder, NodeEvent, Rollout
from allot_core.jobs import Attempt, Job, JobState, Promise, Replica, Stop
from allot_core.nodes import Node, Window
from allot_core.plan import Plan, Withdrawal
from allot_core.policy import Policy
from allot_core.queue import Line, LineKey, line_key
from allot_core.resources import charge_rate
from allot_core.usage import Charge, Lane


class Chore(Enum):
    UPKEEP = auto()
    WINDOWS = auto()


Subject = Attempt | Node | Job | Chore

_SPARE_ALARMS = 256


class Timers:
    """At most one live alarm for each subject; setting it again replaces it."""

    def __init__(self) -> None:
        self._heap: list[tuple[int, int, Subject]] = []
        self._live: dict[Subject, int] = {}
        self._serial = itertools.count()

    def set(self, subject: Subject, time: int | None) -> None:
        if time is None:
            self._live.pop(subject, None)
        elif self._live.get(subject) != time:
            self._live[subject] = time
            heapq.heappush(self._heap, (time, next(self._serial), subject))
            # A replaced alarm keeps its subject in memory, perhaps for hours.
            if len(self._heap) > 2 * len(self._live) + _SPARE_ALARMS:
                self._heap = [alarm for alarm in self._heap if self._live.get(alarm[2]) == alarm[0]]
                heapq.heapify(self._heap)

    def next_at(self) -> int | None:
        while self._heap and self._live.get(self._heap[0][2]) != self._heap[0][0]:
            heapq.heappop(self._heap)
        return self._heap[0][0] if self._heap else None

    def due(self, now: int) -> Iterator[Subject]:
        while (time := self.next_at()) is not None and time <= now:
            subject = heapq.heappop(self._heap)[2]
            del self._live[subject]
            yield subject


class Site:
    def __init__(self, policy: Policy, clusters: Iterable[str], tree: BudgetTree) -> None:
        self.policy, self.tree = policy, tree
        self.clusters = {name: Cluster(name, policy, tree) for name in clusters}
        self.nodes: dict[str, Node] = {}
        self.jobs: dict[str, Job] = {}
        """Those that have not ended."""
        self.groups: dict[str, Group] = {}
        """Those with a member that has not ended."""
        self.dependents: dict[str, dict[Job, None]] = {}
        """By the id of the job or group that they wait for."""
        self.lines: dict[LineKey, Line] = {}
        self.occupied = Tally(tree)
        """GPUs under each budget's attempts in all clusters, stopping ones too."""
        self.claimed = Tally(tree)
        """GPUs under attempts that are not stopping, and under promises. Caps limit both tallies."""
        self.debug_jobs: defaultdict[str, set[Job]] = defaultdict(set)
        """Each person's jobs in the debug lane."""
        self.ladder = Ladder()
        self.ailing: dict[Node, None] = {}
        """The nodes that have a fault or a repair."""
        self.rollouts: dict[str, Rollout] = {}
        """Those that still have a node in hand or ahead."""
        self.windows: list[Window] = []
        self.timers = Timers()
        self.listening_since = 0
        """Nodes cannot be blamed for silence before this."""
        self.stale_demand: set[str | None] = set()
        self.stale_shares = True
        self.plan = Plan()

    def touch(self, job: Job) -> None:
        self.plan.changes.jobs[job] = None
        self.stale_demand.add(job.budget)

    def touch_attempt(self, attempt: Attempt) -> None:
        self.touch(attempt.job)
        self.plan.changes.attempts[attempt] = None
        self.plan.changes.nodes.update(dict.fromkeys(attempt.takes))

    @contextmanager
    def changing(self, node: Node) -> Iterator[None]:
        with self.clusters[node.cluster].changing(node):
            yield
        self.plan.changes.nodes[node.name] = None

    def enqueue(self, job: Job) -> None:
        """Put a job in its line, if it belongs in one."""
        self.touch(job)
        if not _stands_in_line(job):
            return
        key = line_key(job, self.policy)
        if (line := self.lines.get(key)) is None:
            line = self.lines[key] = Line(key)
        line.add(job)
        self._line_changed(line, 1)

    def dequeue(self, job: Job) -> None:
        self.touch(job)
        if not _stands_in_line(job):
            return
        key = line_key(job, self.policy)
        line = self.lines[key]
        line.remove(job)
        if not line.jobs:
            del self.lines[key]
        self._line_changed(line, -1)

    def start(self, job: Job, nodes: Sequence[Node], reason: str, now: int) -> None:
        lane = job.promise.lane if job.promise else Lane.ORDINARY
        self.dequeue(job)
        self.drop_promise(job)
        idle = {node: iter(node.idle_gpus()) for node in nodes}
        replicas = [
            Replica(node.name, tuple(itertools.islice(idle[node], job.shape.gpus)), job.shape.need(node.hardware))
            for node in nodes
        ]
        job.attempts += 1
        job.state, job.truce_until = JobState.STARTING, 0
        cluster = nodes[0].cluster
        rate = sum(charge_rate(job.shape.need(node.hardware), node.hardware) for node in nodes)
        charge = Charge(
            cluster,
            job.budget,
            rate,
            now,
            None,
            job.id,
            job.attempts,
            0,
            job.owner,
            lane,
            now + job.min_runtime,
        )
        protected_until = now if job.free else now + self.policy.launch_timeout + job.min_runtime
        attempt = Attempt(job, job.attempts, cluster, replicas, now, protected_until, charge, reason)
        self.open_charge(charge)
        self.add_attempt(attempt)
        self.timers.set(attempt, now + self.policy.launch_timeout + 1)
        self.plan.starts.append(attempt)

    def stop(self, attempt: Attempt, stop: Stop) -> None:
        """The first cause stands."""
        if attempt.stop is None:
            attempt.stop, attempt.job.state = stop, JobState.STOPPING
            self.clusters[attempt.cluster].attempt_stopped(attempt)
            self.claimed.add(attempt.job.budget, -attempt.job.size)
            self.touch_attempt(attempt)
            self.plan.stops.append(attempt)

    def add_attempt(self, attempt: Attempt) -> None:
        attempt.job.attempt = attempt
        self.clusters[attempt.cluster].add_attempt(attempt)
        self._count_attempt(attempt, 1)

    def remove_attempt(self, attempt: Attempt) -> None:
        attempt.job.attempt = None
        self.clusters[attempt.cluster].remove_attempt(attempt)
        self._count_attempt(attempt, -1)

    def open_charge(self, charge: Charge) -> None:
        self.clusters[charge.cluster].fair_share.open_charge(charge)
        self.plan.changes.charges[charge] = None

    def close_charge(self, charge: Charge, at: int) -> None:
        charge.until = max(at, charge.since)
        self.clusters[charge.cluster].fair_share.close_charge(charge)
        self.plan.changes.charges[charge] = None

    def promise(self, promise: Promise) -> None:
        """Make a promise, in the place of any that the job has."""
        self.dequeue(promise.job)
        self.drop_promise(promise.job)
        self.add_promise(promise)
        self.plan.promises.append(promise)

    def withdraw(self, promise: Promise, reason: str) -> None:
        self.drop_promise(promise.job)
        promise.job.note = f"Its promised start was withdrawn: {reason}."
        self.enqueue(promise.job)
        self.plan.withdrawals.append(Withdrawal(promise, reason))

    def withdraw_promises_on(self, node: Node, what_happened: str) -> None:
        for promise in list(node.promises):
            self.withdraw(promise, f"node {node.name} {what_happened}")

    def drain(self, node: Node, source: str, reason: str, now: int) -> None:
        """Take no new work, and have each attempt stopped when its protection ends."""
        if node.drains.get(source) != reason:
            with self.changing(node):
                node.drains[source] = reason
            self.withdraw_promises_on(node, "is draining")
            for attempt in node.attempts:
                self.timers.set(attempt, now)

    def resume(self, node: Node, source: str) -> None:
        """Lift one source's drain. The node stays drained while any other holds."""
        if source in node.drains:
            with self.changing(node):
                del node.drains[source]

    def note(self, node: Node, kind: Happening, text: str, now: int, *, calls_a_person: bool = False) -> None:
        self.plan.changes.events.append(NodeEvent(node.name, now, kind, text, calls_a_person))
        self.plan.changes.nodes[node.name] = None

    def add_promise(self, promise: Promise) -> None:
        promise.job.promise = promise
        self.clusters[promise.cluster].add_promise(promise)
        self.claimed.add(promise.job.budget, promise.job.size)
        self._count_lane(promise.job, promise.lane, 1)

    def drop_promise(self, job: Job) -> None:
        if promise := job.promise:
            job.promise = None
            self.clusters[promise.cluster].remove_promise(promise)
            self.claimed.add(job.budget, -job.size)
            self._count_lane(job, promise.lane, -1)

    def tenure(self, job: Job) -> int:
        """How long after its start a job can keep its GPUs from someone who was promised them."""
        return job.grace if job.free else self.policy.launch_timeout + job.min_runtime + job.grace

    def _count_attempt(self, attempt: Attempt, sign: int) -> None:
        job = attempt.job
        self.occupied.add(job.budget, sign * job.size)
        if attempt.stop is None:
            self.claimed.add(job.budget, sign * job.size)
        self._count_lane(job, attempt.charge.lane, sign)
        self.touch_attempt(attempt)

    def _count_lane(self, job: Job, lane: Lane, sign: int) -> None:
        if lane is Lane.DEBUG:
            jobs = self.debug_jobs[job.owner]
            (jobs.add if sign > 0 else jobs.discard)(job)

    def _line_changed(self, line: Line, jobs: int) -> None:
        self.plan.changes.lines[line.key] = None
        for name in line.key.clusters:
            if cluster := self.clusters.get(name):
                cluster.line_changed(line, jobs)


def _stands_in_line(job: Job) -> bool:
    return job.state is JobState.QUEUED and not job.held and job.promise is None and job.gate is None
