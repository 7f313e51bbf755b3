"""One cluster's state, with the indexes that keep a pass from scanning nodes, attempts or the queue."""

import bisect
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from operator import attrgetter

from allot_core.base.policy import Policy
from allot_core.base.resources import Shape, charge_rate
from allot_core.base.usage import Span
from allot_core.filters.inventory import NodeInventory
from allot_core.filters.registry import filters_of
from allot_core.model.budgets import BudgetTree
from allot_core.model.jobs import Attempt, Job, Promise
from allot_core.model.nodes import Node
from allot_core.state.allocations import Allocations
from allot_core.state.free_job_order import FreeJobOrder
from allot_core.state.gpu_map import GpuMap, NodeLayout, NodeSet
from allot_core.state.leaf_order import LeafOrder
from allot_core.state.queue import Line, LineKey
from allot_core.state.reclaim_index import ReclaimIndex
from allot_core.state.reservations import SoftPromises

_order = attrgetter("order")


class Cluster(Allocations):
    """The nodes, attempts, promises and queue of one cluster.

    An attempt is *preemptible* once its protection has ended or, if it is free, its turn.
    """

    def __init__(self, name: str, policy: Policy, tree: BudgetTree) -> None:
        super().__init__(policy, tree, self.forget)
        self.name = name
        self.entitlements: dict[str, Span] = {}
        """Each leaf's open span of entitlement."""
        self.demands: dict[str, Span] = {}
        """Each leaf's open span of demand."""
        self.has_had_booked_slots = False

        self.nodes: dict[str, Node] = {}
        self.layout = NodeLayout()
        self._joined, self._serving = NodeInventory(), NodeInventory()
        self.could_hold, self.could_hold_in_service = self._joined.could_hold, self._serving.could_hold
        self.nodes_by_idle_gpus: list[set[Node]] = []
        """The nodes in service, indexed by their number of idle GPUs."""
        self.gpus_in_service = self.idle_gpus = self.largest_node = 0
        self.milligpus = 0
        """The milli-GPUs of all nodes that have joined, in service or not."""
        self.first_closing: int | None = None
        """The time by which the first of its nodes must be empty for maintenance."""
        self.in_service: NodeSet = 0
        self.capacity: GpuMap = 0
        self.idle: GpuMap = 0
        self.unclaimed: GpuMap = 0
        """The GPUs that are idle or coming free, less those that are firmly promised."""

        self.hold_times: dict[Shape, Counter[int]] = {}
        """The number of charged lines of each shape, by `LineKey.hold_after_launch`."""
        self.promises: list[Promise] = []
        """All promises, in the order in which they fall due."""
        self.reserved = SoftPromises([])
        self.opened: NodeSet = 0
        """The nodes that may offer a promise an earlier start than when the promises were last served."""

        self.running: dict[Attempt, bool] = {}
        """The attempts that are not stopping, and whether each is preemptible."""
        self.stopping: dict[Attempt, None] = {}
        self.free = self.holdings[None]
        """The running attempts of free jobs."""
        self.all_preemptible: GpuMap = 0
        """The GPUs of all charged attempts that are preemptible."""
        self.small_preemptible: GpuMap = 0
        """The GPUs of the charged attempts that a debug job may stop."""
        self.charged_by_size: defaultdict[int, GpuMap] = defaultdict(int)
        self.preemptible_gangs: dict[int, GpuMap] = {}
        """The GPUs of the charged gangs that are preemptible, by the size of the gang."""
        self.longest_grace = 0

        self.active: defaultdict[str | None, int] = defaultdict(int)
        """The milli-GPUs of each leaf's attempts and promises, of any kind."""

        self.reclaim_index, self.free_job_order = ReclaimIndex(self), FreeJobOrder(self.free)
        self._leaf_orders: dict[str, LeafOrder] = {}

    @property
    def size(self) -> int:
        """The number of nodes that have joined and are not removed."""
        return sum(nodes for kind, nodes in self._joined.kinds.items() if any(kind))

    def leaf_order(self, leaf: str) -> LeafOrder:
        """Returns the order of a leaf's queue, which is cached until something in the leaf changes."""
        if (leaf_order := self._leaf_orders.get(leaf)) is None:
            leaf_order = self._leaf_orders[leaf] = LeafOrder(self, leaf)
        return leaf_order

    def follow(self, tree: BudgetTree) -> None:
        """Switches to an edited budget tree."""
        self.tree = tree
        for index in (self.fair_share, self.held, self.charged, self.charged_preemptible):
            index.follow(tree)
        self.open_all()

    def open_all(self) -> None:
        """Has every promise search the whole cluster for an earlier start. Only rare changes are worth that."""
        self.opened = self.layout.every_node

    def set_shares(self, gpus: dict[str, float]) -> None:
        self.share_in_gpus = gpus
        self.forget(None)

    def max_charge_rate(self, shape: Shape) -> int:
        """Returns the most milli-GPUs that a job of this shape could be charged here."""
        kinds = [kind for kind in self._joined.kinds if kind.covers(shape.need(kind))]
        return shape.replicas * max((charge_rate(shape.need(kind), kind) for kind in kinds), default=0)

    def milligpus_of(self, shape: Shape) -> int:
        """Returns the most milli-GPUs that a job of this shape would hold here."""
        return self._joined.most_milligpus(shape)

    def allowed(self, shape: Shape) -> NodeSet:
        """Returns the nodes in service that pass the shape's filters."""
        filters = filters_of(shape)
        return self.in_service & self.layout.passing(filters) if filters else self.in_service

    def gpus_for(self, shape: Shape, gpus: GpuMap) -> int:
        """Counts those of the GPUs that lie on nodes which pass the shape's filters."""
        if not (filters := filters_of(shape)):
            return self.layout.total(gpus)
        return sum(count for _, count in self.layout.each(gpus, self.layout.passing(filters)))

    def idle_gpus_for(self, shape: Shape) -> int:
        return self.gpus_for(shape, self.idle) if filters_of(shape) else self.idle_gpus

    def gpus_in_service_for(self, shape: Shape) -> int:
        return self.gpus_for(shape, self.capacity) if filters_of(shape) else self.gpus_in_service

    def nodes_for(self, shape: Shape | None) -> list[Node]:
        """Lists the nodes in service that pass the shape's filters, or all of them if there is no shape."""
        return self.layout.nodes(self.allowed(shape) if shape else self.in_service)

    def add_node(self, node: Node) -> None:
        self.nodes[node.name] = node
        self.layout.add(node)
        self._index(node)
        self.open_all()

    @contextmanager
    def changing(self, node: Node) -> Iterator[None]:
        """Keeps the indexes right around a change to a node's hardware or service. Every such change must use it."""
        before = node.in_service, node.hardware
        self._count_node(node, -1)
        yield
        self._index(node)
        if before[1] != node.hardware:
            self.layout.passing.cache_clear()  # A filter may read the hardware.
        if node.in_service and before != (True, node.hardware):
            self.open_all()  # A gang may need it together with nodes that were of no use alone.

    @contextmanager
    def recounting(self, attempts: list[Attempt]) -> Iterator[None]:
        """Keeps the indexes right around a change to what these attempts take of their nodes."""
        preemptible = [attempt for attempt in attempts if self.running.get(attempt)]
        for attempt in attempts:
            self.remove_attempt(attempt)
        yield
        for attempt in attempts:
            self.add_attempt(attempt)
        for attempt in preemptible:
            self.mark_preemptible(attempt)

    def line_changed(self, line: Line, jobs: int) -> None:
        """Updates the indexes after a line has gained a job (`jobs` is 1) or lost one (-1)."""
        leaf = line.key.budget
        lines = self.lines.setdefault(leaf, {})
        if line.jobs:
            lines[line.key] = line
        else:
            del lines[line.key]
            if not lines:
                del self.lines[leaf]
        if leaf is None:
            self.free_job_order.line_changed(line)
        else:
            self.queued[leaf].count(line, jobs)
            self._leaf_orders.pop(leaf, None)
            if len(line.jobs) == max(jobs, 0):
                self._count_hold_time(line.key, jobs)

    def add_attempt(self, attempt: Attempt) -> None:
        attempt.gpu_map = 0
        if self.has_had_booked_slots:
            attempt.count_takes([each for each in attempt.replicas if self.nodes[each.node].booked_slot_under(each)])
        for name, takes in attempt.takes.items():
            attempt.gpu_map += self.layout.of(name, takes.gpus)
            self.nodes[name].attempts[attempt] = takes
        self._recount(attempt)
        self.longest_grace = max(self.longest_grace, attempt.job.grace)
        self.active[attempt.job.budget] += attempt.milligpus
        if attempt.stop:
            self.stopping[attempt] = None
        else:
            self.running[attempt] = False
            self.holdings[attempt.job.budget].add(attempt)
            self._count_charged(attempt.job, attempt.gpu_map)
            self._hold(attempt.job, 1)

    def mark_preemptible(self, attempt: Attempt) -> None:
        """Records that an attempt's protection, or a free job's turn, has ended."""
        if not self.running[attempt]:
            self.running[attempt] = True
            self.holdings[attempt.job.budget].mark_preemptible(attempt)
            self._count_preemptible(attempt.job, attempt.gpu_map)

    def attempt_stopped(self, attempt: Attempt) -> None:
        """Records that an attempt was told to stop, so that its GPUs count as coming free."""
        self._remove_running(attempt)
        self.stopping[attempt] = None
        self._recount(attempt)

    def remove_attempt(self, attempt: Attempt) -> None:
        for name in attempt.takes:
            del self.nodes[name].attempts[attempt]
            self.opened |= self.layout.only(name)
        self._recount(attempt)
        self.active[attempt.job.budget] -= attempt.milligpus
        if attempt.stop:
            del self.stopping[attempt]
        else:
            self._remove_running(attempt)

    def add_promise(self, promise: Promise) -> None:
        bisect.insort(self.promises, promise, key=_order)
        shape, promise.gpu_map, promise.milligpus = promise.job.shape, 0, 0
        for name in promise.nodes:
            node = self.nodes[name]
            need, others = shape.need(node.hardware), node.promises.get(promise)
            node.promises[promise] = others.plus(need) if others else need
            promise.gpu_map += self.layout.of(name, shape.gpus)
            promise.milligpus += shape.milligpus_on(node.hardware)
        self._count_promise(promise, 1)

    def remove_promise(self, promise: Promise) -> None:
        self.promises.remove(promise)
        for name in promise.nodes:
            self.nodes[name].promises.pop(promise, None)
            self.opened |= self.layout.only(name)
        self._count_promise(promise, -1)

    def forget(self, leaf: str | None) -> None:
        """Drops what was cached from one leaf's standing and holdings, or from every leaf's if `leaf` is None."""
        if leaf is None:
            self._leaf_orders.clear()
            self.reclaim_index.forget_all()
        else:
            self._leaf_orders.pop(leaf, None)
            self.reclaim_index.forget(leaf)

    def _count_hold_time(self, key: LineKey, lines: int) -> None:
        hold_times = self.hold_times.setdefault(key.shape, Counter())
        hold_times[key.hold_after_launch] += lines
        if not hold_times[key.hold_after_launch]:
            del hold_times[key.hold_after_launch]
            if not hold_times:
                del self.hold_times[key.shape]

    def _count_promise(self, promise: Promise, sign: int) -> None:
        job = promise.job
        self.active[job.budget] += sign * promise.milligpus
        if promise.firm:
            self.unclaimed -= sign * promise.gpu_map
            self._hold(job, sign)
            self.fair_share.pledge(job.budget, job.owner, promise.lane, sign * promise.milligpus * job.min_runtime)
        else:
            self.reserved = SoftPromises(self.promises)

    def _remove_running(self, attempt: Attempt) -> None:
        job = attempt.job
        if self.running.pop(attempt):
            self._count_preemptible(job, -attempt.gpu_map)
        self.holdings[job.budget].remove(attempt)
        self._count_charged(job, -attempt.gpu_map)
        self._hold(job, -1)

    def _count_charged(self, job: Job, gpus: GpuMap) -> None:
        if job.budget is not None:
            self.charged.add(job.budget, gpus)
            self.charged_by_size[job.size] += gpus

    def _count_preemptible(self, job: Job, gpus: GpuMap) -> None:
        if job.budget is not None:
            self.charged_preemptible.add(job.budget, gpus)
            if job.size <= self.policy.debug_victim_gpus:
                self.small_preemptible += gpus
            self.all_preemptible += gpus
            if job.is_gang and (of_size := self.preemptible_gangs.pop(job.size, 0) + gpus):
                self.preemptible_gangs[job.size] = of_size
            self.forget(job.budget)

    def _hold(self, job: Job, sign: int) -> None:
        self.holdings[job.budget].gpus_of[job.owner] += sign * job.size
        if job.budget is not None:
            self.held.add(job.budget, sign * job.size)
            self.forget(job.budget)

    def _recount(self, attempt: Attempt) -> None:
        for name in attempt.takes:
            node = self.nodes[name]
            capacity, idle, unwanted = node.capacity.gpus, node.idle.gpus, node.unwanted.gpus
            node.recount()
            if node.in_service:
                self.nodes_by_idle_gpus[idle].remove(node)
                self.nodes_by_idle_gpus[node.idle.gpus].add(node)
                self._count_gpus(
                    name, node.capacity.gpus - capacity, node.idle.gpus - idle, node.unwanted.gpus - unwanted
                )

    def _index(self, node: Node) -> None:
        node.recount()
        while len(self.nodes_by_idle_gpus) <= node.hardware.gpus:
            self.nodes_by_idle_gpus.append(set())
        self._count_node(node, 1)
        self.opened |= self.layout.only(node.name)
        self.largest_node = max(kind.gpus for kind in self._joined.kinds)

    def _count_node(self, node: Node, sign: int) -> None:
        self._joined.add(node, sign)
        self.milligpus += sign * node.hardware.milligpus
        if node.in_service:
            self._serving.add(node, sign)
            self.in_service ^= self.layout.only(node.name)
            self.nodes_by_idle_gpus[node.idle.gpus] ^= {node}
            self._count_gpus(node.name, sign * node.capacity.gpus, sign * node.idle.gpus, sign * node.unwanted.gpus)

    def _count_gpus(self, node: str, capacity: int, idle: int, unwanted: int) -> None:
        if capacity:
            self.gpus_in_service += capacity
            self.capacity += self.layout.of(node, capacity)
        if idle:
            self.idle_gpus += idle
            self.idle += self.layout.of(node, idle)
        if unwanted:
            self.unclaimed += self.layout.of(node, unwanted)
