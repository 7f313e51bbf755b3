"""Tracks the GPUs of a baseline scheduler: which job holds each, and which job waits for it to come free."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from allot_sim.engine.scheduler import Placement
from allot_sim.scenario.model import JobRequest


@dataclass(eq=False)
class BaselineJob:
    """Holds a job's state in a baseline scheduler."""

    request: JobRequest
    serial: int
    placement: Placement = field(default_factory=list)
    """These are the GPUs that the job holds or has claimed."""
    started_at: int | None = None
    stopping: bool = False
    cancelled: bool = False

    @property
    def is_preemptible(self) -> bool:
        return self.stopping or not self.request.min_runtime


class Pool:
    """A pool is a set of nodes across which one job's replicas may run."""

    def __init__(self, nodes: Iterable[tuple[str, int]]) -> None:
        self.holders: dict[str, list[BaselineJob | None]] = {name: [None] * gpus for name, gpus in nodes}
        self._claimants = {name: list(gpus) for name, gpus in self.holders.items()}
        self._out_of_service: set[str] = set()
        # Without and with the GPUs of jobs that give way.
        self._free = {evicting: dict.fromkeys(self.holders, 0) for evicting in (False, True)}
        self._nodes_by_free = {evicting: Counter({0: len(self.holders)}) for evicting in (False, True)}
        for name in self.holders:
            self.recount(name)

    def could_hold(self, job: JobRequest) -> bool:
        return not job.gpus or sum(len(gpus) // job.gpus for gpus in self.holders.values()) >= job.replicas

    def set_service(self, node: str, *, in_service: bool) -> None:
        (self._out_of_service.discard if in_service else self._out_of_service.add)(node)
        self.recount(node)

    def find(self, job: JobRequest, *, evicting: bool) -> Placement | None:
        """Places a job by best fit: each replica takes the node with the fewest free GPUs that suffice.

        The lowest numbers go first. With `evicting`, the GPUs of preemptible jobs count as free.
        """
        places = sum(nodes * (free // max(job.gpus, 1)) for free, nodes in self._nodes_by_free[evicting].items())
        if job.gpus and places < job.replicas:
            return None
        free = self._free[evicting]
        fitting = (name for name in free if free[name] >= job.gpus and name not in self._out_of_service)
        placement: Placement = []
        for name in sorted(fitting, key=free.__getitem__):
            gpus = self._available(name, evicting)
            while len(gpus) >= job.gpus and len(placement) < job.replicas:
                placement.append((name, tuple(sorted(gpus[: job.gpus]))))
                gpus = gpus[job.gpus :]
            if len(placement) == job.replicas:
                return placement
        return None

    def holders_of(self, placement: Placement) -> list[BaselineJob]:
        holders = (self.holders[node][gpu] for node, gpus in placement for gpu in gpus)
        return list(dict.fromkeys(holder for holder in holders if holder))

    def hold(self, placement: Placement, holder: BaselineJob | None) -> None:
        self._mark(self.holders, placement, holder)

    def claim(self, placement: Placement, claimant: BaselineJob | None) -> None:
        self._mark(self._claimants, placement, claimant)

    def recount(self, node: str) -> None:
        for evicting, free in self._free.items():
            self._nodes_by_free[evicting][free[node]] -= 1
            free[node] = 0 if node in self._out_of_service else len(self._available(node, evicting))
            self._nodes_by_free[evicting][free[node]] += 1

    def _mark(
        self, slots: dict[str, list[BaselineJob | None]], placement: Placement, entry: BaselineJob | None
    ) -> None:
        for node, gpus in placement:
            for gpu in gpus:
                slots[node][gpu] = entry
            self.recount(node)

    def _available(self, node: str, evicting: bool) -> list[int]:
        """Returns the node's unclaimed GPUs that a job could take, the idle ones first."""
        unclaimed = [(gpu, holder) for gpu, holder in enumerate(self.holders[node]) if not self._claimants[node][gpu]]
        idle = [gpu for gpu, holder in unclaimed if holder is None]
        return idle + [gpu for gpu, holder in unclaimed if holder and holder.is_preemptible] if evicting else idle
