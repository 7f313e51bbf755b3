"""The state of a whole installation, and the operations that change it. Nothing here decides anything."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager

from allot_core.base.geography import Geography
from allot_core.base.policy import Policy
from allot_core.base.resources import MILLI, NOTHING, charge_rate
from allot_core.base.usage import BookedCharge, Charge, Lane
from allot_core.fairshare.entitlement import EntitlementHistory
from allot_core.model.booked_slots import BookedSlot, Booking
from allot_core.model.budgets import BudgetTree, Tally
from allot_core.model.endings import Cause, Preemptor, Stop
from allot_core.model.groups import Barrier, Group
from allot_core.model.health_records import Ladder, NodeEvent, NodeEventKind, Rollout
from allot_core.model.job_changes import Extension
from allot_core.model.job_states import JobState
from allot_core.model.jobs import Attempt, AttemptFloor, Itinerary, Job, Promise, Replica
from allot_core.model.nodes import Node, Window
from allot_core.state.cluster import Cluster
from allot_core.state.namesakes import Namesakes
from allot_core.state.plan import Plan, Withdrawal
from allot_core.state.queue import Line, LineKey, line_key
from allot_core.state.timers import Timers


class Site:
    """All clusters, nodes, jobs and bookings in memory. Each change is also noted in `plan`, for the store to write."""

    def __init__(
        self, policy: Policy, clusters: Iterable[str], tree: BudgetTree, geography: Geography | None = None
    ) -> None:
        self.policy, self.tree, self.geography = policy, tree, geography or Geography()
        self.clusters = {name: Cluster(name, policy, tree) for name in clusters}
        self.nodes: dict[str, Node] = {}
        self.jobs: dict[str, Job] = {}
        """The jobs that have not ended, by id."""
        self.groups: dict[str, Group] = {}
        """The groups with a member that has not ended, by id."""
        self.barriers: dict[str, Barrier] = {}
        """The barriers that still wait, by id."""
        self.dependents: dict[str, dict[Job | Barrier, None]] = {}
        """The jobs and barriers that wait, by the id of the job, group or barrier that they wait for."""
        self.just_started: list[str] = []
        """The ids of the jobs and groups that have started, and whose dependents have not been told yet."""
        self.namesakes = Namesakes(self.jobs)
        self.lines: dict[LineKey, Line] = {}
        self.occupied = Tally(tree)
        """The milli-GPUs of each budget's bookings and attempts in all clusters, stopping attempts included."""
        self.claimed = Tally(tree)
        """The same as `occupied`, but without stopping attempts and with promises. Caps limit both tallies."""
        self.booked = Tally(tree)
        """The part of `occupied` and `claimed` that bookings hold."""
        self.debug_jobs: defaultdict[str, set[Job]] = defaultdict(set)
        """Each person's jobs in the debug lane."""
        self.ladder = Ladder()
        self.unhealthy: dict[Node, None] = {}
        """The nodes that have a fault or a repair."""
        self.rollouts: dict[str, Rollout] = {}
        """The rollouts that still have a node in progress or ahead, by id."""
        self.windows: list[Window] = []
        self.itineraries: dict[Itinerary, None] = {}
        self.planned: Counter[tuple[str, int]] = Counter()
        """The GPUs that flexible jobs mean to use, by cluster and `flexible_step`."""
        self.bookings: dict[str, Booking] = {}
        """The bookings that have not ended, by id."""
        self.booked_charges: list[BookedCharge] = []
        """The charges of bookings that are open, or that a late event may still cut short."""
        self.unused_bookings: Counter[tuple[str, str | None]] = Counter()
        """The milli-GPUs of the open `booked_charges`, by cluster and leaf."""
        self.jobs_set_aside: Set[str] = frozenset()
        """The ids of the jobs that are left out because the scheduler fails on them. One that runs still pays."""
        self.entitlements = EntitlementHistory(self.clusters, self.geography)
        self.extensions: list[Extension] = []
        """The requests for longer protection that the next plan answers."""
        self.timers = Timers()
        self.attempt_floor = AttemptFloor()
        self.listening_since = 0
        """The time since which the scheduler has listened. Nodes cannot be blamed for silence before it."""
        self.stale_demand: set[str | None] = set()
        self.stale_shares = self.stale_itineraries = True
        self.plan = Plan()

    def touch(self, job: Job) -> None:
        """Notes that a job has changed, so that it is stored and its leaf's demand is counted again."""
        self.plan.changes.jobs[job] = None
        self.stale_demand.add(job.budget)

    def touch_attempt(self, attempt: Attempt) -> None:
        """Notes that an attempt has changed, and with it its job and its nodes."""
        self.touch(attempt.job)
        self.plan.changes.attempts[attempt] = None
        self.plan.changes.nodes.update(dict.fromkeys(attempt.takes))

    @contextmanager
    def changing(self, node: Node) -> Iterator[None]:
        """Keeps the indexes right around a change to a node's hardware or service, and has the node stored."""
        was_in_service = node.in_service
        with self.clusters[node.cluster].changing(node):
            yield
        self.stale_itineraries |= was_in_service and not node.in_service
        self.plan.changes.nodes[node.name] = None

    def enqueue(self, job: Job) -> None:
        """Puts a job in its line, if it belongs in one."""
        self.touch(job)
        if not belongs_in_line(job):
            return
        key = line_key(job, self.policy)
        if (line := self.lines.get(key)) is None:
            line = self.lines[key] = Line(key)
        line.add(job)
        self._line_changed(line, 1)

    def dequeue(self, job: Job) -> None:
        """Takes a job out of its line, if it is in one. Do this before changing anything that its line depends on."""
        self.touch(job)
        if not belongs_in_line(job):
            return
        key = line_key(job, self.policy)
        line = self.lines[key]
        line.remove(job)
        if not line.jobs:
            del self.lines[key]
        self._line_changed(line, -1)

    def start(
        self, job: Job, nodes: Sequence[Node], reason: str, now: int, booked: Mapping[Node, list[int]] | None = None
    ) -> None:
        """Starts an attempt with a replica on each of `nodes`, on idle devices or else on those that are `booked`."""
        lane = job.promise.lane if job.promise else Lane.ORDINARY
        if booked and not job.free:
            lane = Lane.BOOKED
        self.dequeue(job)
        self.drop_promise(job)
        job.resize(len(nodes))
        if job.shape.one_per_node:
            # Its ranks then follow its nodes' numbers, so that a list of them folds into one range.
            nodes = sorted(nodes, key=lambda node: (len(node.name), node.name))
        idle = booked or {node: node.idle_devices() for node in nodes}
        replicas = [
            Replica(node.name, node.pick(job.shape, idle[node]), job.shape.need(node.hardware)) for node in nodes
        ]
        job.gate = None
        job.attempts += 1
        if job.attempts == 1:
            self.note_first_start(job)
        job.last_attempt = max(job.last_attempt, self.attempt_floor.of(job.serial)) + 1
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
            job.last_attempt,
            0,
            job.owner,
            lane,
            now + job.min_runtime,
        )
        protected_until = now if job.free else now + self.policy.launch_timeout + job.min_runtime
        attempt = Attempt(job, job.last_attempt, cluster, replicas, now, protected_until, charge, reason)
        self.open_charge(charge)
        self.add_attempt(attempt)
        self.timers.set(attempt, now + self.policy.launch_timeout + 1)
        self.plan.starts.append(attempt)

    def note_first_start(self, job: Job) -> None:
        """Notes for its dependents that a job has started or never will, and so has its group if it was the last."""
        if job.id in self.dependents:
            self.just_started.append(job.id)
        if group := self.groups.get(job.group):
            group.unstarted.discard(job)
            if not group.unstarted and group.id in self.dependents:
                self.just_started.append(group.id)

    def stop(self, attempt: Attempt, stop: Stop) -> None:
        """Tells an attempt to stop. If it is already stopping, the first cause stands."""
        if attempt.stop is None:
            attempt.stop, attempt.job.state = stop, JobState.STOPPING
            self.clusters[attempt.cluster].attempt_stopped(attempt)
            self.claimed.add(attempt.job.budget, -attempt.unbooked)
            self.touch_attempt(attempt)
            self.plan.stops.append(attempt)

    def preempt(self, victim: Attempt, job: Job, reason: str, now: int) -> None:
        """Stops an attempt to make way for a job."""
        preemptor = Preemptor(job.id, job.budget, job.owner, job.min_runtime)
        self.stop(victim, Stop(Cause.PREEMPTED, now, reason, preemptor))

    def add_attempt(self, attempt: Attempt) -> None:
        """Enters a new or restored attempt in the indexes.

        A replica whose devices are gone is released: it needs nothing, however long its attempt takes to stop.
        """
        for replica in attempt.replicas:
            if self.nodes[replica.node].lacks_devices_of(replica):
                replica.need = NOTHING
                attempt.count_takes(())
                attempt.milligpus = attempt.unbooked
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
        """Ends a charge at this time. One that was already closed at a later time is cut short."""
        at, fair_share = max(at, charge.since), self.clusters[charge.cluster].fair_share
        if charge.until is None:
            charge.until = at
            fair_share.close_charge(charge)
        elif at < charge.until:
            fair_share.shorten_charge(charge, at)
            charge.until = at
        else:
            return
        self.plan.changes.charges[charge] = None

    def promise(self, promise: Promise) -> None:
        """Makes a promise, which replaces any that the job has."""
        self.dequeue(promise.job)
        self.drop_promise(promise.job)
        self.add_promise(promise)
        self.plan.promises.append(promise)

    def withdraw(self, promise: Promise, reason: str) -> None:
        """Takes a promise back, puts the job in its line again, and tells its owner why."""
        self.drop_promise(promise.job)
        promise.job.resize()
        promise.job.note = f"Its promised start was withdrawn: {reason}."
        self.enqueue(promise.job)
        self.plan.withdrawals.append(Withdrawal(promise, reason))

    def withdraw_promises_on(self, node: Node, what_happened: str) -> None:
        """Takes back all promises and booked slots on a node."""
        for slot in list(node.slots):
            self.drop_booked_slot(slot)
        for promise in list(node.promises):
            self.withdraw(promise, f"node {node.name} {what_happened}")

    def add_booked_slot(self, slot: BookedSlot) -> None:
        """Gives a booking a part of a node. Until the slot holds its GPUs, it stands among the node's promises."""
        node = self.nodes[slot.node]
        with self._changing_booked_slot(slot, 1):
            slot.booking.slots.append(slot)
            node.slots[slot] = need = slot.shape.need(node.hardware)
            if not slot.gpus:
                node.promises[slot.claim] = need

    def drop_booked_slot(self, slot: BookedSlot) -> None:
        """Takes a slot from its booking. What runs on its GPUs goes on like any other attempt."""
        node = self.nodes[slot.node]
        with self._changing_booked_slot(slot, -1):
            slot.booking.slots.remove(slot)
            del node.slots[slot]
            node.promises.pop(slot.claim, None)

    def protect(self, attempt: Attempt, until: int) -> None:
        """Extends an attempt's protection, or protects it again if that has ended."""
        self.remove_attempt(attempt)
        attempt.protected_until = until
        self.add_attempt(attempt)
        self.timers.set(attempt, until)

    def drain(self, node: Node, source: str, reason: str, now: int) -> None:
        """Keeps new work off a node, and has each of its attempts stopped when its protection ends."""
        if node.drains.get(source) != reason:
            with self.changing(node):
                node.drains[source] = reason
            self.withdraw_promises_on(node, "is draining")
            for attempt in node.attempts:
                self.timers.set(attempt, now)

    def resume(self, node: Node, source: str) -> None:
        """Lifts one source's drain. The node stays drained while that of any other source holds."""
        if source in node.drains:
            with self.changing(node):
                del node.drains[source]

    def note(self, node: Node, kind: NodeEventKind, text: str, now: int, *, calls_a_person: bool = False) -> None:
        """Adds an event to a node's history."""
        self.plan.changes.events.append(NodeEvent(node.name, now, kind, text, calls_a_person))
        self.plan.changes.nodes[node.name] = None

    def add_promise(self, promise: Promise) -> None:
        """Enters a new or restored promise in the indexes."""
        promise.job.promise = promise
        self.clusters[promise.cluster].add_promise(promise)
        self.claimed.add(promise.job.budget, promise.milligpus)
        self._count_lane(promise.job, promise.lane, 1)

    def drop_promise(self, job: Job) -> None:
        """Removes the job's promise from the indexes, if it has one."""
        if promise := job.promise:
            job.promise = None
            self.clusters[promise.cluster].remove_promise(promise)
            self.claimed.add(job.budget, -promise.milligpus)
            self._count_lane(job, promise.lane, -1)

    def hold_time(self, job: Job) -> int:
        """Returns how long after its start a job can keep its GPUs from another that was promised them."""
        return job.grace if job.free else self.policy.launch_timeout + job.min_runtime + job.grace

    def needed_until(self, booking: Booking, now: int) -> int:
        """Returns the time until which a booking's nodes must stay clear of maintenance.

        The booking leaves a node that closes sooner, while there is still time to get another.
        """
        ahead = max(now, booking.since) + self.policy.longest_hold_time
        return ahead if booking.until is None else min(ahead, booking.until - 1)

    @contextmanager
    def _changing_booked_slot(self, slot: BookedSlot, sign: int) -> Iterator[None]:
        node, gpus = self.nodes[slot.node], set(slot.gpus)
        cluster = self.clusters[node.cluster]
        cluster.has_had_booked_slots, self.plan.changes.bookings[slot.booking] = True, None
        affected = [
            a for a in node.attempts if any(r.node == node.name and gpus.intersection(r.gpus) for r in a.replicas)
        ]
        for tally in (self.occupied, self.claimed, self.booked):
            tally.add(slot.booking.budget, sign * len(gpus) * MILLI)
        for attempt in affected:
            self._count_attempt(attempt, -1)
        with cluster.recounting(affected), self.changing(node):
            yield
        for attempt in affected:
            self._count_attempt(attempt, 1)

    def _count_attempt(self, attempt: Attempt, sign: int) -> None:
        job = attempt.job
        self.occupied.add(job.budget, sign * attempt.unbooked)
        if attempt.stop is None:
            self.claimed.add(job.budget, sign * attempt.unbooked)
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


def belongs_in_line(job: Job) -> bool:
    """Says whether a job waits only for its turn: it is queued, and not held, gated or promised a start."""
    return job.state is JobState.QUEUED and not job.held and job.promise is None and job.gate is None
