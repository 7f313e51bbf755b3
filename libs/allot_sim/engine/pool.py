"""The GPUs of a baseline scheduler: who holds each, and who is waiting for it to come free."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from allot_sim.engine.scheduler import Placement
from allot_sim.scenario.model import Request


@dataclass(eq=False)
class Entry:
    """A job, as a baseline sees it."""

    request: Request
    serial: int
    placement: Placement = field(default_factory=list)
    """What it holds or has claimed."""
    started_at: int | None = None
    stopping: bool = False
    cancelled: bool = False

    @property
    def gives_way(self) -> bool:
        return self.stopping or not self.request.min_runtime


class Pool:
    """Nodes on which one job's replicas may run together."""

    def __init__(self, nodes: Iterable[tuple[str, int]]) -> None:
        self.holders: dict[str, list[Entry | None]] = {name: [None] * gpus for name, gpus in nodes}
        self._claimants = {name: list(gpus) for name, gpus in self.holders.items()}
        self._out_of_service: set[str] = set()
        # Without and with the GPUs of jobs that give way.
        self._room = {evicting: dict.fromkeys(self.holders, 0) for evicting in (False, True)}
        self._nodes_by_room = {evicting: Counter({0: len(self.holders)}) for evicting in (False, True)}
        for name in self.holders:
            self.recount(name)

    def could_hold(self, job: Request) -> bool:
        return not job.gpus or sum(len(gpus) // job.gpus for gpus in self.holders.values()) >= job.replicas

    def set_service(self, node: str, *, in_service: bool) -> None:
        (self._out_of_service.discard if in_service else self._out_of_service.add)(node)
        self.recount(node)

    def find(self, job: Request, *, evicting: bool) -> Placement | None:
        """Each replica takes the node with the least room that fits it, the lowest number first."""
        places = sum(nodes * (room // max(job.gpus, 1)) for room, nodes in self._nodes_by_room[evicting].items())
        if job.gpus and places < job.replicas:
            return None
        room = self._room[evicting]
        fitting = (name for name in room if room[name] >= job.gpus and name not in self._out_of_service)
        placement: Placement = []
        for name in sorted(fitting, key=room.__getitem__):
            gpus = self._available(name, evicting)
            while len(gpus) >= job.gpus and len(placement) < job.replicas:
                placement.append((name, tuple(sorted(gpus[: job.gpus]))))
                gpus = gpus[job.gpus :]
            if len(placement) == job.replicas:
                return placement
        return None

    def in_the_way(self, placement: Placement) -> list[Entry]:
        holders = (self.holders[node][gpu] for node, gpus in placement for gpu in gpus)
        return list(dict.fromkeys(holder for holder in holders if holder))

    def hold(self, placement: Placement, holder: Entry | None) -> None:
        self._mark(self.holders, placement, holder)

    def claim(self, placement: Placement, claimant: Entry | None) -> None:
        self._mark(self._claimants, placement, claimant)

    def recount(self, node: str) -> None:
        for evicting, room in self._room.items():
            self._nodes_by_room[evicting][room[node]] -= 1
            room[node] = 0 if node in self._out_of_service else len(self._available(node, evicting))
            self._nodes_by_room[evicting][room[node]] += 1

    def _mark(self, slots: dict[str, list[Entry | None]], placement: Placement, entry: Entry | None) -> None:
        for node, gpus in placement:
            for gpu in gpus:
                slots[node][gpu] = entry
            self.recount(node)

    def _available(self, node: str, evicting: bool) -> list[int]:
        """Idle ones first."""
        unclaimed = [(gpu, holder) for gpu, holder in enumerate(self.holders[node]) if not self._claimants[node][gpu]]
        idle = [gpu for gpu, holder in unclaimed if holder is None]
        return idle + [gpu for gpu, holder in unclaimed if holder and holder.gives_way] if evicting else idle
