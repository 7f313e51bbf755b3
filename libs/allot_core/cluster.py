"""One cluster's state, with the indexes that keep a pass from scanning nodes, attempts or the queue."""

import bisect
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from operator import attrgetter

from allot_core.budgets import BudgetTree, Tally
from allot_core.fair_share import FairShare
from allot_core.jobs import Attempt, Job, Promise
from allot_core.nodes import Node
from allot_core.policy import Policy
from allot_core.queue import Line, LineKey
from allot_core.resources import MILLI, Resources, Shape
from allot_core.usage import Span

_name = attrgetter("name")
_fits = lru_cache(maxsize=4096)(Shape.fits)


@dataclass(slots=True)
class Holding:
    """One leaf's attempts that are not stopping, or the free ones."""

    protected: dict[Attempt, None] = field(default_factory=dict)
    unprotected: dict[Attempt, None] = field(default_factory=dict)
    protected_gpus: int = 0
    by_person: Counter[str] = field(default_factory=Counter)
    """GPUs held or firmly promised."""


class Cluster:
    def __init__(self, name: str, policy: Policy, tree: BudgetTree) -> None:
        self.name = name
        self.fair_share = FairShare(policy, tree)
        self.share_in_gpus: dict[str, float] = {}
        self.entitlements: dict[str, Span] = {}
        self.demands: dict[str, Span] = {}

        self.nodes: dict[str, Node] = {}
        self._hardware: Counter[Resources] = Counter()
        self._hardware_in_service: Counter[Resources] = Counter()
        self.nodes_by_idle_gpus: list[list[Node]] = []
        """Nodes in service, in order of name."""
        self.gpus = self.gpus_in_service = self.idle_gpus = self.unwanted_gpus = 0

        self.lines: dict[str | None, dict[LineKey, Line]] = {}
        """By leaf; free jobs are under None."""
        self.promises: dict[Promise, None] = {}
        self.holdings: defaultdict[str | None, Holding] = defaultdict(Holding)
        self.stopping: dict[Attempt, None] = {}
        self.held = Tally(tree)
        """GPUs held by attempts that are not stopping, or firmly promised."""
        self.active: Counter[str | None] = Counter()
        """GPUs of each leaf's attempts and promises, of any kind."""

    def could_hold(self, shape: Shape) -> bool:
        return _fits(shape, tuple(self._hardware.items()))

    def could_hold_in_service(self, shape: Shape) -> bool:
        return _fits(shape, tuple(self._hardware_in_service.items()))

    def add_node(self, node: Node) -> None:
        self.nodes[node.name] = node
        self._index(node)

    @contextmanager
    def changing(self, node: Node) -> Iterator[None]:
        """Every change to a node's hardware, service or attempts happens inside this."""
        self._count(node, -1)
        yield
        self._index(node)

    def add_attempt(self, attempt: Attempt) -> None:
        for name, takes in attempt.takes.items():
            with self.changing(node := self.nodes[name]):
                node.attempts[attempt] = takes
        job = attempt.job
        self.active[job.budget] += job.size
        if attempt.stop:
            self.stopping[attempt] = None
            return
        holding = self.holdings[job.budget]
        holding.protected[attempt] = None
        holding.protected_gpus += job.size
        self._hold(job, job.size)
        if job.free:
            self.unprotect(attempt)

    def remove_attempt(self, attempt: Attempt) -> None:
        for name in attempt.takes:
            with self.changing(node := self.nodes[name]):
                del node.attempts[attempt]
        job = attempt.job
        self.active[job.budget] -= job.size
        if attempt.stop:
            del self.stopping[attempt]
            return
        self.unprotect(attempt)
        del self.holdings[job.budget].unprotected[attempt]
        self._hold(job, -job.size)

    def unprotect(self, attempt: Attempt) -> None:
        holding = self.holdings[attempt.job.budget]
        if attempt in holding.protected:
            del holding.protected[attempt]
            holding.protected_gpus -= attempt.job.size
            holding.unprotected[attempt] = None

    def add_promise(self, promise: Promise) -> None:
        self.promises[promise] = None
        for name, replicas in Counter(promise.nodes).items():
            node = self.nodes[name]
            node.promises[promise] = promise.job.shape.need(node.hardware).times(replicas)
        self._count_promise(promise, 1)

    def remove_promise(self, promise: Promise) -> None:
        del self.promises[promise]
        for name in set(promise.nodes):
            del self.nodes[name].promises[promise]
        self._count_promise(promise, -1)

    def _count_promise(self, promise: Promise, sign: int) -> None:
        job = promise.job
        self.active[job.budget] += sign * job.size
        if promise.firm:
            self._hold(job, sign * job.size)
            self.fair_share.pledge(job.budget, job.owner, promise.lane, sign * pledge_of(job))

    def _hold(self, job: Job, gpus: int) -> None:
        self.held.add(job.budget, gpus)
        self.holdings[job.budget].by_person[job.owner] += gpus

    def _index(self, node: Node) -> None:
        node.recount()
        while len(self.nodes_by_idle_gpus) <= node.hardware.gpus:
            self.nodes_by_idle_gpus.append([])
        self._count(node, 1)

    def _count(self, node: Node, sign: int) -> None:
        self._hardware[node.hardware] += sign
        self.gpus += sign * node.hardware.gpus
        if not node.in_service:
            return
        self._hardware_in_service[node.hardware] += sign
        self.gpus_in_service += sign * node.capacity.gpus
        self.idle_gpus += sign * node.idle.gpus
        self.unwanted_gpus += sign * node.unwanted.gpus
        alike = self.nodes_by_idle_gpus[node.idle.gpus]
        position = bisect.bisect_left(alike, node.name, key=_name)
        if sign > 0:
            alike.insert(position, node)
        else:
            del alike[position]


def pledge_of(job: Job) -> int:
    """What a firm promise adds to the standing."""
    return job.size * MILLI * job.min_runtime
