"""How free jobs take turns."""

import math
from collections.abc import Iterable

from allot_core.gpu_map import GpuMap
from allot_core.grounds import Ground, Right
from allot_core.holdings import Holdings
from allot_core.jobs import Job
from allot_core.queue import Line
from allot_core.resources import Shape


class Turns:
    """Someone who holds no free GPUs gets a turn. Others may even things out, but not tip them over."""

    def __init__(self, holdings: Holdings) -> None:
        self._holdings, self._held = holdings, holdings.gpus_of
        self.by_shape: dict[Shape, dict[Line, str]] = {}
        """The free lines, and their owners."""

    def line_changed(self, line: Line) -> None:
        alike = self.by_shape.setdefault(line.key.shape, {})
        if line.jobs:
            alike[line] = line.key.owner
        else:
            del alike[line]
            if not alike:
                del self.by_shape[line.key.shape]

    def in_order(self, lines: Iterable[Line]) -> list[Line]:
        """Whoever holds the fewest free GPUs goes first. Priority orders only one person's own jobs."""
        by_person: dict[str, list[Line]] = {}
        for line in lines:
            by_person.setdefault(line.key.owner, []).append(line)

        def turn(owner: str) -> tuple[int, int, str]:
            return self._held[owner], min([line.jobs[0].queued_at for line in by_person[owner]]), owner

        return [
            line
            for owner in sorted(by_person, key=turn)
            for line in sorted(by_person[owner], key=lambda line: (-line.key.priority, line.jobs[0].age))
        ]

    def ground(self, job: Job, other: Job) -> Ground | None:
        ours, theirs = self._held[job.owner], self._held[other.owner]
        if theirs <= ours:
            return None
        limit = (theirs - ours) / 2 if ours else math.inf
        return Ground(Right.FREE_TURN, ours, theirs, (job.owner, other.owner), limit, limit)

    def exposed_to(self, owner: str, size: int) -> GpuMap:
        held = self._held
        if not (ours := held[owner]):
            return self._holdings.exposed_gpus
        gpus = 0
        for (them, _), holding in self._holdings.by_holder.items():
            if holding.exposed and (gap := held[them] - ours) >= 2 * size:
                gpus += holding.exposed_up_to(gap / 2)
        return gpus

    def most_held(self) -> int:
        """By anyone with an attempt whose turn is over."""
        holdings = self._holdings.by_holder.items()
        return max([self._held[owner] for (owner, _), holding in holdings if holding.exposed], default=0)
