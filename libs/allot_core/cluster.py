"""One cluster's state, with the indexes that keep a pass from scanning nodes, attempts or the queue."""

import bisect
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from operator import attrgetter

from allot_core.budgets import BudgetTree, Tally
from allot_core.fair_share import FairShare
from allot_core.gpu_map import GpuMap, Layout, NodeSet
from allot_core.jobs import Attempt, Job, Promise
from allot_core.nodes import Node
from allot_core.policy import Policy
from allot_core.queue import Line, LineKey
from allot_core.resources import MILLI, Resources, Shape, charge_rate
from allot_core.usage import Span

_name, _order = attrgetter("name"), attrgetter("order")
_fits = lru_cache(maxsize=4096)(Shape.fits)


@dataclass(slots=True)
class Holding:
    """Where one person's attempts of one priority are, in one leaf. Stopping attempts are left out."""

    attempts: int = 0
    gpus: GpuMap = 0
    exposed: GpuMap = 0


class Cluster:
    """An attempt is *exposed* once its protection has ended or, if it is free, its turn."""

    def __init__(self, name: str, policy: Policy, tree: BudgetTree) -> None:
        self.name, self._policy = name, policy
        self.fair_share = FairShare(policy, tree)
        self.share_in_gpus: dict[str, float] = {}
        self.entitlements: dict[str, Span] = {}
        self.demands: dict[str, Span] = {}

        self.nodes: dict[str, Node] = {}
        self.layout = Layout()
        self._hardware: Counter[Resources] = Counter()
        self._hardware_in_service: Counter[Resources] = Counter()
        self.nodes_by_idle_gpus: list[list[Node]] = []
        """Nodes in service, in order of name."""
        self.gpus = self.gpus_in_service = self.idle_gpus = 0
        self.in_service: NodeSet = 0
        self.capacity: GpuMap = 0
        self.idle: GpuMap = 0
        self.unwanted: GpuMap = 0
        """Idle or coming free."""

        self.lines: dict[str | None, dict[LineKey, Line]] = {}
        """By leaf; free jobs are under None."""
        self.promises: list[Promise] = []
        """In the order in which they fall due."""
        self.firmly_promised: GpuMap = 0

        self.running: dict[Attempt, bool] = {}
        """Attempts that are not stopping, and whether each is exposed."""
        self.stopping: dict[Attempt, None] = {}
        self.holdings: defaultdict[str | None, dict[tuple[str, int], Holding]] = defaultdict(dict)
        """By leaf, then by person and priority."""
        self.charged, self.charged_exposed = Tally(tree), Tally(tree)
        """Maps of the running attempts under each budget."""
        self.free: GpuMap = 0
        self.small_exposed: GpuMap = 0
        """Charged attempts that a debug job may stop."""
        self.longest_grace = 0

        self.held = Tally(tree)
        """GPUs held by running attempts, or firmly promised."""
        self.held_by_person: Counter[tuple[str | None, str]] = Counter()
        self.active: Counter[str | None] = Counter()
        """GPUs of each leaf's attempts and promises, of any kind."""

    def follow(self, tree: BudgetTree) -> None:
        for index in (self.fair_share, self.held, self.charged, self.charged_exposed):
            index.follow(tree)

    def could_hold(self, shape: Shape) -> bool:
        return _fits(shape, tuple(self._hardware.items()))

    def could_hold_in_service(self, shape: Shape) -> bool:
        return _fits(shape, tuple(self._hardware_in_service.items()))

    @property
    def largest_node(self) -> int:
        return max((kind.gpus for kind, nodes in self._hardware.items() if nodes), default=0)

    def dearest(self, shape: Shape) -> int:
        """The most that a job could be charged here, in milli-GPUs."""
        kinds = [kind for kind in +self._hardware if kind.covers(shape.need(kind))]
        return shape.replicas * max((charge_rate(shape.need(kind), kind) for kind in kinds), default=0)

    def add_node(self, node: Node) -> None:
        self.nodes[node.name] = node
        self.layout.add(node)
        self._index(node)

    @contextmanager
    def changing(self, node: Node) -> Iterator[None]:
        """Every change to a node's hardware, service or attempts happens inside this."""
        self._count_node(node, -1)
        yield
        self._index(node)

    def add_attempt(self, attempt: Attempt) -> None:
        for name, takes in attempt.takes.items():
            with self.changing(node := self.nodes[name]):
                node.attempts[attempt] = takes
        self.longest_grace = max(self.longest_grace, attempt.job.grace)
        self.active[attempt.job.budget] += attempt.job.size
        if attempt.stop:
            self.stopping[attempt] = None
        else:
            self.running[attempt] = False
            self._count_running(attempt, 1)

    def remove_attempt(self, attempt: Attempt) -> None:
        for name in attempt.takes:
            with self.changing(node := self.nodes[name]):
                del node.attempts[attempt]
        self.active[attempt.job.budget] -= attempt.job.size
        if attempt.stop:
            del self.stopping[attempt]
            return
        if self.running.pop(attempt):
            self._count_exposed(attempt, -1)
        self._count_running(attempt, -1)

    def expose(self, attempt: Attempt) -> None:
        if not self.running[attempt]:
            self.running[attempt] = True
            self._count_exposed(attempt, 1)

    def add_promise(self, promise: Promise) -> None:
        bisect.insort(self.promises, promise, key=_order)
        promise.gpu_map = sum(self.layout.of(name, promise.job.shape.gpus) for name in promise.nodes)
        for name, replicas in Counter(promise.nodes).items():
            node = self.nodes[name]
            node.promises[promise] = promise.job.shape.need(node.hardware).times(replicas)
        self._count_promise(promise, 1)

    def remove_promise(self, promise: Promise) -> None:
        self.promises.remove(promise)
        for name in set(promise.nodes):
            del self.nodes[name].promises[promise]
        self._count_promise(promise, -1)

    def _count_promise(self, promise: Promise, sign: int) -> None:
        job = promise.job
        self.active[job.budget] += sign * job.size
        if promise.firm:
            self.firmly_promised += sign * promise.gpu_map
            self._hold(job, sign)
            self.fair_share.pledge(job.budget, job.owner, promise.lane, sign * job.size * MILLI * job.min_runtime)

    def _count_running(self, attempt: Attempt, sign: int) -> None:
        job, gpus = attempt.job, sign * self._map_of(attempt)
        self._hold(job, sign)
        self.charged.add(job.budget, gpus)
        self.free += gpus if job.free else 0
        holding = self.holdings[job.budget].setdefault((job.owner, job.priority), Holding())
        holding.attempts += sign
        holding.gpus += gpus
        if not holding.attempts:
            del self.holdings[job.budget][job.owner, job.priority]

    def _count_exposed(self, attempt: Attempt, sign: int) -> None:
        job, gpus = attempt.job, sign * self._map_of(attempt)
        self.charged_exposed.add(job.budget, gpus)
        self.holdings[job.budget][job.owner, job.priority].exposed += gpus
        if not job.free and job.size <= self._policy.debug_victim_gpus:
            self.small_exposed += gpus

    def _map_of(self, attempt: Attempt) -> GpuMap:
        return sum(self.layout.of(name, takes.gpus) for name, takes in attempt.takes.items())

    def _hold(self, job: Job, sign: int) -> None:
        self.held.add(job.budget, sign * job.size)
        self.held_by_person[job.budget, job.owner] += sign * job.size

    def _index(self, node: Node) -> None:
        node.recount()
        while len(self.nodes_by_idle_gpus) <= node.hardware.gpus:
            self.nodes_by_idle_gpus.append([])
        self._count_node(node, 1)

    def _count_node(self, node: Node, sign: int) -> None:
        self._hardware[node.hardware] += sign
        self.gpus += sign * node.hardware.gpus
        if not node.in_service:
            return
        self._hardware_in_service[node.hardware] += sign
        self.gpus_in_service += sign * node.capacity.gpus
        self.idle_gpus += sign * node.idle.gpus
        one = sign * self.layout.of(node.name, 1)
        self.in_service ^= self.layout.only(node.name)
        self.capacity += one * node.capacity.gpus
        self.idle += one * node.idle.gpus
        self.unwanted += one * node.unwanted.gpus
        alike = self.nodes_by_idle_gpus[node.idle.gpus]
        position = bisect.bisect_left(alike, node.name, key=_name)
        if sign > 0:
            alike.insert(position, node)
        else:
            del alike[position]
