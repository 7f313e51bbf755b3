"""Decides what the agent does, from the scheduler's orders and the supervisors' statuses.

It has no I/O and no clock.
"""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from allot_core.api.model import Cause, Ending, EndingKind
from allot_core.api.units import as_label
from allot_protocol.wire.messages import (
    ExitReport,
    Launch,
    NodeReport,
    Orders,
    ReplicaId,
    ReplicaOrder,
    ReplicaReport,
    Sequence,
)


class Start(NamedTuple):
    """Tells the agent to start a supervisor for a replica."""

    replica: ReplicaId
    launch: Launch
    port: int
    fenced_until: int | None = None
    time_limit_ms: int | None = None


class Stop(NamedTuple):
    """Tells the agent to stop a replica, with its grace."""

    replica: ReplicaId


class Forget(NamedTuple):
    """Tells the agent to remove a replica's folder, since it has ended and the scheduler has dropped it."""

    replica: ReplicaId


class MoveFence(NamedTuple):
    """Tells the agent to extend the time until which a replica with `on_disconnect: stop` may run."""

    replica: ReplicaId
    until: int


Instruction = Start | Stop | Forget | MoveFence

_RENEWALS_PER_FENCE = 10


@dataclass
class _TrackedReplica:
    gpus: list[int]
    port: int | None
    since: int = 0
    fence_ms: int | None = None
    heard_at: int | None = None
    """When the node made the latest report that names this replica and is known to have reached the scheduler."""
    supervised: bool = False
    """Whether it has a folder, and has or had a supervisor."""
    started_at: int | None = None
    ending: Ending | None = None
    told_to_stop: bool = False
    logs_shipped: bool = False
    idle_ms: int = 0

    @property
    def may_have_processes(self) -> bool:
        return self.supervised and (self.ending is None or self.ending.stuck)

    @property
    def fenced_until(self) -> int | None:
        return None if self.fence_ms is None or self.heard_at is None else self.heard_at + self.fence_ms

    def wants_to_be_heard(self, now: int, parts: int = _RENEWALS_PER_FENCE) -> bool:
        """Tells whether its fence needs renewing, which it does once `1 / parts` of the fence's time has passed."""
        if self.fence_ms is None or self.ending:
            return False
        return self.heard_at is None or now - self.heard_at > self.fence_ms // parts


class NodeState:
    """Tracks the replicas on a node, and works out the instructions that make them match the latest orders."""

    def __init__(self, choose_port: Callable[[], int], newest: Sequence = (0, 0)) -> None:
        self._choose_port, self.newest = choose_port, newest
        """The sequence number of the newest orders. Older ones are ignored."""
        self._held: dict[ReplicaId, _TrackedReplica] = {}
        self._orders: Orders | None = None
        self._orders_are_fresh = False
        self.leaving = False

    @property
    def is_empty(self) -> bool:
        return not self._held

    @property
    def is_quiet(self) -> bool:
        """Whether every replica has ended, although the scheduler may not have acknowledged all the endings."""
        return all(held.ending for held in self._held.values())

    def may_have_processes(self, replica: ReplicaId) -> bool:
        return replica in self._held and self._held[replica].may_have_processes

    def busy_gpus(self, apart_from: Collection[ReplicaId]) -> set[int]:
        busy = (held for replica, held in self._held.items() if held.may_have_processes and replica not in apart_from)
        return {gpu for held in busy for gpu in held.gpus}

    def adopted(self, replica: ReplicaId, gpus: list[int], port: int, fence_ms: int | None, now: int) -> None:
        """Records a replica that an earlier run of the agent started."""
        self._held[replica] = _TrackedReplica(gpus, port, now, fence_ms, supervised=True)

    def joined(self, epoch: int | None) -> None:
        """Takes note of the database's scheduler epoch, which goes back only after a restore from a backup."""
        self._orders_are_fresh = False
        if epoch is not None and epoch != self.newest[0]:
            self.newest = (epoch, 0)

    def ordered(self, orders: Orders) -> bool:
        """Takes in orders.

        Returns False for stale ones, which get no answer, since their sender would only send more.
        """
        if is_new := orders.sequence >= self.newest:
            self._orders, self._orders_are_fresh, self.newest = orders, True, orders.sequence
        return is_new

    def observed(self, replica: ReplicaId, started_at: int | None, ending: Ending | None) -> None:
        held = self._held[replica]
        held.started_at, held.ending = started_at, ending

    def idled(self, replica: ReplicaId, idle_ms: int) -> None:
        if held := self._held.get(replica):
            held.idle_ms = idle_ms

    def logs_shipped(self, replica: ReplicaId) -> None:
        self._held[replica].logs_shipped = True

    def converge(self, now: int) -> list[Instruction]:
        """Returns the instructions that bring the node in line with its orders.

        Until orders come, all is left running.
        """
        orders = {order.id: order for order in self._orders.replicas} if self._orders else {}
        for order in orders.values():
            if order.id not in self._held:
                self._held[order.id] = self._track(order, now)
        moved = self._move_fences(orders, now)
        steps = (self._next_step(replica, held, orders.get(replica), now) for replica, held in [*self._held.items()])
        return [*moved, *(step for step in steps if step is not None)]

    def current_orders(self) -> list[ReplicaOrder]:
        """Returns the order for each replica. A node that shuts down stops them as if it were drained."""
        orders = self._orders.replicas if self._orders else []
        if not self.leaving:
            return orders
        return [order.model_copy(update={"stop_cause": order.stop_cause or Cause.DRAINED}) for order in orders]

    def report(self, now: int) -> NodeReport:
        wanted = (self._held.get(order.id) for order in (self._orders.replicas if self._orders else ()))
        return NodeReport(
            seen=self._orders.sequence if self._orders and self._orders_are_fresh else None,
            leaving=self.leaving,
            replicas=[_report(replica, held, now) for replica, held in self._held.items()],
            clock=now if any(held and held.wants_to_be_heard(now) for held in wanted) else None,
        )

    def _move_fences(self, wanted: Iterable[ReplicaId], now: int) -> list[Instruction]:
        if self._orders is None or (heard := self._orders.heard) is None or heard > now:
            return []
        moved: list[Instruction] = []
        for replica in wanted:
            held = self._held[replica]
            if held.fence_ms is not None and heard > (held.heard_at or held.since):
                held.heard_at = heard
                if held.may_have_processes:
                    moved.append(MoveFence(replica, heard + held.fence_ms))
        return moved

    def _track(self, order: ReplicaOrder, now: int) -> _TrackedReplica:
        if order.launch:
            return _TrackedReplica(
                order.launch.gpus, self._choose_port() if order.replica == 0 else None, now, order.launch.fence_ms
            )
        lost = Ending(EndingKind.LOST, now, detail="the node has no record of it")
        return _TrackedReplica([], None, ending=None if order.stop else lost)

    def _next_step(
        self, replica: ReplicaId, held: _TrackedReplica, order: ReplicaOrder | None, now: int
    ) -> Instruction | None:
        is_dropped = self._orders is not None and order is None
        is_unwanted = is_dropped or self.leaving or (order is not None and order.stop)
        if is_dropped and not held.may_have_processes and (held.logs_shipped or not held.supervised):
            del self._held[replica]
            return Forget(replica)
        if held.ending:
            return None
        if held.supervised:
            if is_unwanted and not held.told_to_stop:
                held.told_to_stop = True
                return Stop(replica)
        elif is_unwanted:
            held.ending = Ending(EndingKind.STOPPED, now)
        elif order and (launch := order.launch) and self._are_free(launch.gpus):
            port = launch.master_port if launch.replicas > 1 else held.port
            if port is not None and not held.wants_to_be_heard(now, parts=3):
                held.supervised, held.port = True, port
                return Start(replica, launch, port, held.fenced_until, order.time_limit_ms)
        return None

    def _are_free(self, gpus: list[int]) -> bool:
        return not any(held.may_have_processes and set(gpus) & set(held.gpus) for held in self._held.values())


def _report(replica: ReplicaId, held: _TrackedReplica, now: int) -> ReplicaReport:
    ending = held.ending
    return ReplicaReport(
        job_id=replica[0],
        attempt=replica[1],
        replica=replica[2],
        gpus=held.gpus,
        port=held.port,
        started_ago_ms=None if held.started_at is None else max(0, now - held.started_at),
        ended=ending
        and ExitReport(
            kind=ending.kind,
            ago_ms=max(0, now - ending.at),
            exit_code=ending.exit_code,
            detail=as_label(ending.detail),
            stuck=ending.stuck,
            log_size=ending.log_size,
            hands_over=ending.hands_over,
            peak_memory=ending.peak_memory,
            signal=ending.signal,
            out_of_memory=ending.out_of_memory,
        ),
        idle_ms=held.idle_ms,
    )
