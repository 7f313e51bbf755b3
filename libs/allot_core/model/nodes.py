"""Nodes: their hardware, the attempts, promises and bookings that use it, and their maintenance windows."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from allot_core.base.dimensions import Dimension, counted
from allot_core.base.resources import NOTHING, Resources, Shape, total
from allot_core.model.booked_slots import BookedSlot, Booking
from allot_core.model.faults import Harm
from allot_core.model.health_records import Health
from allot_core.model.jobs import Attempt, Promise, Replica

ADMIN, AGENT, REPAIR, MAINTENANCE = "admin", "agent", "repair", "maintenance"
"""The sources that may drain a node. The fault `cannot_launch` is one too, under its own name."""
AGENT_VERSION = "agent_version"
"""Cordons a node whose agent speaks another protocol version: it takes no new work, and its running jobs go on."""


class NodeState(StrEnum):
    """A node's state as people see it. It is derived from its reachability, its drains and its repair."""

    READY = "ready"
    DRAINING = "draining"
    DRAINED = "drained"
    REPAIRING = "repairing"
    UNREACHABLE = "unreachable"
    NEEDS_HUMAN = "needs_human"


class Window(NamedTuple):
    """A maintenance window, which may repeat, for a whole cluster or for some nodes."""

    cluster: str | None
    nodes: tuple[str, ...]
    length: int
    reason: str
    opening_after: Callable[[int], int | None]


class NextMaintenance(NamedTuple):
    """When a node's next maintenance window opens, and by when the node must be empty for it."""

    empty_by: int
    opens_at: int
    reason: str


class Devices(NamedTuple):
    """A node's MIG instances, and the links between its GPUs.

    Devices are numbered together: the whole GPUs from 0, and then the MIG instances.
    """

    instances: tuple[Dimension, ...] = ()
    groups: tuple[tuple[int, ...], ...] = ()
    """Sets of whole GPUs that work well together: first those that share NVLink, then those on one NUMA node."""

    def closest(self, gpus: int, idle: list[int]) -> list[int]:
        """Picks idle GPUs that are well connected.

        It prefers the best link that they all share, then the most links, and then the group with the fewest idle GPUs.
        """
        kinds, kind, seen = [], 0, set[int]()
        for group in self.groups:
            if not seen.isdisjoint(group):  # Groups of one kind do not overlap.
                kind, seen = kind + 1, set()
            seen.update(group)
            kinds.append((set(group), kind))

        def rank(left: list[int]) -> tuple[int, int, int]:
            shared = [kind for group, kind in kinds if group.issuperset(left[:gpus])]
            return min(shared), -len(shared), len(left)

        in_groups = ([gpu for gpu in idle if gpu in group] for group in self.groups)
        return min((left for left in in_groups if len(left) >= gpus), key=rank, default=idle)[:gpus]


NO_DEVICES = Devices()


def is_released(replica: Replica) -> bool:
    """Says whether the replica's node has lost the devices that the replica was given."""
    return bool(replica.gpus) and replica.need == NOTHING


@dataclass(eq=False, slots=True)
class Node:
    """One host in a cluster, with everything that holds or is promised a part of it."""

    name: str
    cluster: str
    hardware: Resources
    reachable: bool = True
    seen_at: int | None = None
    """When it last reported. A node that never reports, as in a simulation, is never taken for lost."""
    drains: dict[str, str] = field(default_factory=dict)
    """Maps each source that has drained the node to its reason. The node takes no work while there is any."""
    withheld: frozenset[int] = frozenset()
    """The GPUs that are kept from new jobs because they may still hold processes of attempts that have ended."""
    is_handing_over: bool = False
    """Whether it is still uploading what an attempt left, and so must not be switched off yet."""

    devices: Devices = NO_DEVICES
    labels: Mapping[str, str] = field(default_factory=dict)

    health: Health = field(default_factory=Health, repr=False)
    unusable: frozenset[int] = frozenset()
    """The GPUs that are broken, or that are used by a process which belongs to no job."""
    closing: NextMaintenance | None = None

    attempts: dict[Attempt, Resources] = field(default_factory=dict, repr=False)
    promises: dict[Promise, Resources] = field(default_factory=dict, repr=False)
    slots: dict[BookedSlot, Resources] = field(default_factory=dict, repr=False)

    capacity: Resources = NOTHING
    idle: Resources = NOTHING
    unwanted: Resources = NOTHING
    """The resources that are idle, together with those of attempts that are stopping."""
    revision: int = 0
    """Rises whenever the node or the protection of an attempt on it changes, so that caches can be checked."""

    def recount(self) -> None:
        """Recomputes `capacity`, `idle` and `unwanted` after any change to the node."""
        self.revision += 1
        self.capacity = self.hardware
        if (health := self.health).found or health.foreign or self.unusable:
            broken = (gpu for fault in health.found if fault.harm is Harm.CERTAIN for gpu in fault.gpus)
            self.unusable = frozenset((*broken, *health.foreign))
        if self.withheld or self.unusable:
            out_of_use = (self.withheld | self.unusable).intersection(range(self.device_count)) - self._held_gpus()
            profiles = [self.devices.instances[at] for each in out_of_use if (at := each - self.hardware.gpus) >= 0]
            self.capacity = self.hardware.minus(Resources(len(out_of_use) - len(profiles), named=counted(profiles)))
        if self.slots:
            self.capacity = self.capacity.minus(total(need for slot, need in self.slots.items() if slot.gpus))
        self.idle = self.unwanted = self.capacity.minus(total(self.attempts.values()))
        for attempt, takes in self.attempts.items():
            if attempt.stop:
                self.unwanted = self.unwanted.plus(takes)

    @property
    def device_count(self) -> int:
        return self.hardware.gpus + len(self.devices.instances)

    def idle_devices(self) -> list[int]:
        taken = self._held_gpus() | self.withheld | self.unusable
        return [gpu for gpu in range(self.device_count) if gpu not in taken]

    def pick(self, shape: Shape, idle: list[int]) -> tuple[int, ...]:
        """Chooses the devices for one replica, and removes them from `idle`."""
        whole = self.hardware.gpus
        picked = [each for each in idle if each < whole]
        picked = self.devices.closest(shape.gpus, picked) if self.devices.groups else picked[: shape.gpus]
        for name, units in shape.named:
            of_that_kind = [
                each for each in idle if each >= whole and self.devices.instances[each - whole].name == name
            ]
            picked += of_that_kind[:units]
        for each in picked:
            idle.remove(each)
        return tuple(picked)

    def booked_slot_under(self, replica: Replica) -> BookedSlot | None:
        """Returns the booked slot on whose GPUs a replica runs, if any."""
        if not self.slots or not replica.need.milligpus:
            return None
        return next((slot for slot in self.slots if replica.gpus[0] in slot.gpus), None)

    def lacks_devices_of(self, replica: Replica) -> bool:
        """Says whether a change of hardware has removed one of a replica's devices, or given its number to another
        kind.
        """
        whole = self.hardware.gpus
        if replica.need.named:
            at = replica.gpus[0] - whole
            return at < 0 or self.devices.instances[at : at + 1] != (replica.need.named[0][0],)
        return bool(replica.need.gpus) and max(replica.gpus) >= whole

    def booked_replicas(self, booking: Booking) -> list[tuple[Attempt, Replica]]:
        """Returns the replicas that run on a booking's GPUs on this node, each with its attempt."""
        here = ((attempt, each) for attempt in self.attempts for each in attempt.replicas if each.node == self.name)
        return [pair for pair in here if (slot := self.booked_slot_under(pair[1])) and slot.booking is booking]

    def _held_gpus(self) -> set[int]:
        replicas = (replica for attempt in self.attempts for replica in attempt.replicas if replica.need != NOTHING)
        held = {gpu for replica in replicas if replica.node == self.name for gpu in replica.gpus}
        return held.union(*(slot.gpus for slot in self.slots)) if self.slots else held

    def is_open_until(self, time: int) -> bool:
        """Says whether a job may stay until this time without running into the node's next maintenance."""
        return self.closing is None or time < self.closing.empty_by

    def last_sign(self, now: int) -> int:
        """Returns when it last reported. A node that never reports, as in the simulator, is taken to be alive."""
        return now if self.seen_at is None else self.seen_at

    @property
    def is_held_by_operator(self) -> bool:
        return ADMIN in self.drains or MAINTENANCE in self.drains

    @property
    def eviction_reasons(self) -> list[str]:
        """Why its attempts are stopped once their protection ends. A cordon stops none, and so is left out."""
        return sorted({reason for source, reason in self.drains.items() if source != AGENT_VERSION})

    @property
    def in_service(self) -> bool:
        return self.reachable and not self.drains

    @property
    def state(self) -> NodeState:
        if (repair := self.health.repair) and repair.gave_up:
            return NodeState.NEEDS_HUMAN
        if repair and repair.task:
            return NodeState.REPAIRING
        if not self.reachable:
            return NodeState.UNREACHABLE
        if not self.drains:
            return NodeState.READY
        return NodeState.DRAINING if self.attempts or self.withheld or self.is_handing_over else NodeState.DRAINED

    def drained_by(self, now: int) -> int | None:
        """Returns the time by which a draining node is sure to be empty."""
        if not self.eviction_reasons:
            return None
        return max((attempt.release_at(now) for attempt in self.attempts), default=None)
