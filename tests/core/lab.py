"""A site on simulated time, with just enough of a world to launch, finish and stop attempts."""

import itertools
from collections import Counter
from dataclasses import dataclass, field, replace

from allot_core.base.geography import Wishes
from allot_core.base.node_lists import node_lists_for
from allot_core.base.policy import DAY, HOUR, SECOND, Policy
from allot_core.base.resources import MILLI, Resources, Shape
from allot_core.base.usage import GPU_SECOND, Charge, Lane
from allot_core.bookings import reserving
from allot_core.explain.sentences import why_gated, why_promised, why_waiting
from allot_core.lifecycle import attempts, interruptions, node_lifecycle, requests, restore
from allot_core.model.booked_slots import Booking
from allot_core.model.budgets import Budget, BudgetTree
from allot_core.model.endings import Ending, EndingKind
from allot_core.model.groups import Group
from allot_core.model.job_changes import Extension
from allot_core.model.jobs import Job
from allot_core.model.nodes import ADMIN, Node
from allot_core.schedule import schedule
from allot_core.state.queue import line_key
from allot_core.state.site import Site
from allot_protocol.settings.site import SiteSettings

GIB = 2**30
START = 20_000 * DAY

_extensions = itertools.count()


def hardware(gpus):
    return Resources(gpus, gpus * 8 * MILLI, gpus * 64 * GIB)


def tree_of(shares, caps=None):
    """A budget's id is its path."""
    return BudgetTree(
        Budget(path, path.rpartition("/")[2], path.rpartition("/")[0] or None, share, cap=(caps or {}).get(path))
        for path, share in shares.items()
    )


@dataclass
class Seen:
    """Job ids, in the order of the decisions."""

    starts: list = field(default_factory=list)
    stops: list = field(default_factory=list)
    promises: list = field(default_factory=list)
    withdrawals: list = field(default_factory=list)

    @property
    def started(self):
        return set(self.starts)

    @property
    def stopped(self):
        return set(self.stops)

    def add(self, plan):
        self.starts += [attempt.job.id for attempt in plan.starts]
        self.stops += [attempt.job.id for attempt in plan.stops]
        self.promises += [promise.job.id for promise in plan.promises]
        self.withdrawals += [promise.job.id for promise, _ in plan.withdrawals]


@dataclass
class Behaviour:
    """What the scheduler never learns about a job."""

    runtime: int | None
    exits_after: int
    exit_code: int
    hangs: tuple


class Lab:
    """The site is a week old. Unless a test says otherwise, `over` has used more than `under`."""

    def __init__(self, nodes=1, gpus=8, shares=None, caps=None, age=7 * DAY, places=None, **policy):
        """`places` is a part of site.yaml, with the clusters by name."""
        self.now = START - age
        layout, places = nodes if isinstance(nodes, dict) else {"main": nodes}, places or {}
        clusters = [{"name": name, **places.get("clusters", {}).get(name, {})} for name in layout]
        self.settings = SiteSettings.model_validate(places | {"clusters": clusters})
        tree = tree_of(shares or {"over": 1, "under": 1}, caps)
        self.site = Site(Policy(**policy), layout, tree, self.settings.geography())
        self.jobs, self.behaviours, self.attempts, self.charges = {}, {}, [], {}
        self.observers, self.bookings, self.node_lists = [], [], {}
        for cluster, count in layout.items():
            for _ in range(count):
                node_lifecycle.add_node(self.site, Node(f"n{len(self.site.nodes) + 1}", cluster, hardware(gpus)))
        self.plan()
        self.now = START
        if shares is None:
            self.used("over", gpu_hours=1000)

    def used(self, budget, gpu_hours, owner="someone"):
        since = self.now - 2 * DAY
        charge = Charge(
            "main", budget, gpu_hours * MILLI, since, since + HOUR, "past", 1, 0, owner, Lane.ORDINARY, since
        )
        restore.restore_charges(self.site, [charge])

    def queue(
        self, name, budget="under", gpus=1, replicas=1, *, owner=None, min_runtime=HOUR, grace=10 * SECOND,
        clusters=("main",), cpus=None, memory=None, runtime=None, exits_after=SECOND, exit_code=0, hangs=(),
        mig=None, topology=None, nodelist=(), exclude=(), one_per_node=False, exclusive=False, called="", **rest,
    ):  # fmt: skip
        """`replicas` may be a range, and `rest` may hold wishes. `name` is its id, and `called` its name."""
        if isinstance(replicas, tuple):
            rest["replica_range"], replicas = replicas, replicas[0]
        rest["wishes"] = Wishes(**{name: rest.pop(name) for name in Wishes._fields if name in rest})
        shape = Shape(gpus, replicas, cpus and cpus * MILLI, memory, mig, topology, node_lists_for(nodelist, exclude))
        shape, rest["name"] = shape._replace(one_per_node=one_per_node and replicas > 1, exclusive=exclusive), called
        min_runtime = min_runtime if budget else 0
        owner = owner or f"{budget}-person"
        job = Job(name, owner, budget, shape, clusters, min_runtime, grace, self.now, len(self.jobs), **rest)
        self.jobs[name], self.node_lists[name] = job, {"nodelist": list(nodelist), "exclude": list(exclude)}
        self.behaviours[name] = Behaviour(runtime, min(exits_after, grace), exit_code, hangs)
        ended = {each.id: self.jobs[each.id].state for each in job.after if each.id in self.jobs}
        requests.submit(self.site, job, {name: state for name, state in ended.items() if name not in self.site.jobs})
        return job

    def submit(self, *args, **kwargs):
        self.queue(*args, **kwargs)
        return self.decide()

    def running(self, name, budget="over", gpus=1, replicas=1, *, on=None, protected_for=0, **rest):
        """A job that started an hour ago, on the first nodes with room unless `on` names them."""
        self.now -= HOUR
        job = self.queue(name, budget, gpus, replicas, min_runtime=HOUR + protected_for, **rest)
        places = [node for node in self.site.nodes.values() for _ in range(node.idle.gpus // max(gpus, 1))]
        nodes = [self.site.nodes[node] for node in on] if on else places[:replicas]
        self.site.start(job, nodes, "placed by the test", self.now)
        self.attempts.append(self.site.plan.starts.pop())
        self._launch(job.attempt)
        self.now += HOUR
        return job

    def plan(self):
        """One call of the core."""
        plan = schedule(self.site, self.now)
        self.wake_at = plan.wake_at
        self.attempts += plan.starts
        self.charges.update(plan.changes.charges)
        self._check(plan)
        for observe in self.observers:
            observe(plan)
        return plan

    def decide(self, seen=None):
        """Plan and launch until this instant holds nothing more."""
        seen = seen or Seen()
        while True:
            seen.add(plan := self.plan())
            if not plan.starts:
                return seen
            for attempt in plan.starts:
                self._launch(attempt)

    def run(self, duration, until=lambda: False):
        end, seen = self.now + duration, self.decide()
        while self.now < end and not until():
            live = [job.attempt for job in self.site.jobs.values() if job.attempt]
            ends = {attempt: ending for attempt in live if (ending := self._next_ending(attempt))}
            self.now = max(self.now, min([end, self.wake_at or end, *(ending.at for ending in ends.values())]))
            for attempt, ending in ends.items():
                if ending.at <= self.now:
                    for replica in attempt.replicas:
                        if replica.acknowledged:
                            attempts.replica_ended(self.site, attempt, replica, ending, self.now)
            self.decide(seen)
        return seen

    def exits(self, name, replica=0, code=0, kind=EndingKind.EXITED, **rest):
        attempt = self.jobs[name].attempt
        ending = Ending(kind, self.now, code, **rest)
        attempts.replica_ended(self.site, attempt, attempt.replicas[replica], ending, self.now)
        return self.decide()

    def edit(self, budget, **changes):
        budgets = self.site.tree.budgets
        requests.set_budgets(self.site, BudgetTree({**budgets, budget: replace(budgets[budget], **changes)}.values()))
        return self.decide()

    def book(self, budget, gpus, after, length, cluster="main", **service):
        since, name = self.now + after, str(len(self.bookings) + 1)
        self.bookings.append(Booking(name, budget, cluster, gpus, since, length and since + length, **service))
        reserving.add_booking(self.site, self.bookings[-1])
        return self.bookings[-1]

    def serve(self, budget, gpus, replicas, warm_up=0, **behaviour):
        """Its jobs are numbered on from the others."""
        group = f"g{len(self.bookings) + 100}"
        booking = self.book(budget, gpus * replicas, 0, None, group=group, replicas=replicas, warm_up=warm_up)
        self.site.groups[group] = Group(group, None)
        for member in range(2 * replicas):
            self.queue(str(len(self.jobs) + 1), budget, gpus, group=group, member=member, kind="service", **behaviour)
        return booking

    def drain(self, node, source=ADMIN, reason="repair"):
        self.site.drain(self.site.nodes[node], source, reason, self.now)
        return self.decide()

    def cancel(self, name):
        requests.cancel(self.site, self.jobs[name], "its owner", self.now)
        return self.decide()

    def requeue(self, name):
        interruptions.requeue(self.site, self.jobs[name].attempt, "its owner", self.now)
        return self.decide()

    def extend(self, name, length):
        attempt = self.jobs[name].attempt
        extension = Extension(
            f"e{next(_extensions)}", name, attempt.number, max(attempt.protected_until, self.now) + length
        )
        requests.extend(self.site, extension)
        self.decide()
        return extension

    def why(self, name):
        job = self.jobs[name]
        if job.gate:
            return job.gate, why_gated(self.site, job)
        if job.promise:
            return why_promised(job.promise)
        return next(why_waiting(self.site, [self.site.lines[line_key(job, self.site.policy)]], self.now))

    def held(self):
        """GPUs by budget."""
        held = Counter()
        for job in self.site.jobs.values():
            if job.attempt:
                held[job.budget] += job.size
        return held

    def attempts_of(self, name):
        return [attempt for attempt in self.attempts if attempt.job.id == name]

    def outcomes(self, name):
        return [attempt.outcome for attempt in self.attempts_of(name)]

    def gpu_seconds(self, budget, since=0):
        charges = (charge for charge in self.charges if charge.budget == budget)
        return sum(charge.within(since, self.now) for charge in charges) / GPU_SECOND

    def may_use(self, name, node):
        """By what the test asked for, and not by the core's filters."""
        lists = self.node_lists[name]
        return node in (lists["nodelist"] or [node]) and node not in lists["exclude"]

    def standing(self, budget):
        return self.site.clusters["main"].fair_share.standing(budget)

    def _launch(self, attempt):
        for index, replica in enumerate(attempt.replicas):
            if index not in self.behaviours[attempt.job.id].hangs:
                attempts.replica_started(self.site, attempt, replica, self.now, self.now)

    def _next_ending(self, attempt):
        behaviour = self.behaviours[attempt.job.id]
        if not any(replica.acknowledged and not replica.ending for replica in attempt.replicas):
            return None
        if attempt.stop:
            return Ending(EndingKind.STOPPED, attempt.stop.at + behaviour.exits_after, behaviour.exit_code)
        if behaviour.runtime is None or attempt.running_at is None:
            return None
        left = max(0, behaviour.runtime - attempt.job.ran_for)
        return Ending(EndingKind.EXITED, attempt.running_at + left, behaviour.exit_code)

    def _check(self, plan):
        """What must hold after every plan of every test."""
        live = [job.attempt for job in self.site.jobs.values() if job.attempt]
        # Only a replica that has ended may have been released, as when its node lost those GPUs.
        holders = [replica for a in live for replica in a.replicas if replica.need.milligpus or not replica.ending]
        gpus = Counter((replica.node, gpu) for replica in holders for gpu in replica.gpus)
        assert max(gpus.values(), default=1) == 1, "a GPU has two holders"
        assert all(
            len(replica.gpus) == (a.job.shape.gpus or bool(a.job.shape.mig)) for a in live for replica in a.replicas
        )
        assert all(
            min(*node.idle[:3], *dict(node.idle.named).values()) >= 0
            for node in self.site.nodes.values()
            if node.hardware.milligpus
        )
        for attempt in live:
            shape, nodes = attempt.job.shape, [self.site.nodes[name] for name in attempt.takes]
            assert len(nodes) == len(attempt.replicas) or not (shape.one_per_node or shape.exclusive)
            assert not shape.exclusive or all(len(node.attempts) == 1 for node in nodes), "a node is shared"
        for attempt in plan.stops:
            is_excused = any(words in attempt.stop.reason for words in ("by force", "shut down", "taken its place"))
            if attempt.stop.cause in ("preempted", "drained") and not attempt.job.free and not is_excused:
                assert self.now >= attempt.running_at + attempt.job.min_runtime, "protection was broken"
                assert self.now >= attempt.protected_until or attempt.job.kind == "service", "an extension was broken"
        for attempt in plan.starts:
            assert all(self.site.nodes[node].in_service for node in attempt.takes)
            assert all(self.may_use(attempt.job.id, node) for node in attempt.takes)
        for promise in plan.promises:
            assert len(set(promise.nodes)) == len(promise.nodes) or not promise.job.shape.one_per_node
            assert all(self.may_use(promise.job.id, node) for node in promise.nodes)
