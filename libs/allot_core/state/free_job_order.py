"""Orders free jobs, which have no budget and take turns by how many GPUs each person holds."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping

from allot_core.base.resources import Shape
from allot_core.model.jobs import Job
from allot_core.state.gpu_map import GpuMap
from allot_core.state.holdings import Holdings
from allot_core.state.preemption_reasons import PreemptionReason, PreemptionRule
from allot_core.state.queue import Line


class FreeJobOrder:
    """Orders the lines of free jobs, and says which may preempt which.

    Someone who holds no free GPUs gets a turn. Others may preempt to even out what two people hold, but not to reverse
    it.
    """

    def __init__(self, holdings: Holdings) -> None:
        self._holdings, self._held = holdings, holdings.gpus_of
        self.shapes: Counter[Shape] = Counter()
        """The number of free lines of each shape."""
        self._lines: dict[str, list[Line]] = {}
        self._waiting_since: dict[str, int] = {}

    def line_changed(self, line: Line) -> None:
        """Updates the order after a line has gained or lost a job. Priority orders only one person's own jobs."""
        owner, shape = line.key.owner, line.key.shape
        lines = self._lines.setdefault(owner, [])
        if not line.jobs:
            lines.remove(line)
            self.shapes -= {shape: 1}
        elif line not in lines:
            lines.append(line)
            self.shapes[shape] += 1
        if lines:
            lines.sort(key=lambda line: (-line.key.priority, line.jobs[0].age))
            self._waiting_since[owner] = min([line.jobs[0].queued_at for line in lines])
        else:
            del self._lines[owner], self._waiting_since[owner]

    def in_order(self, most_held: Mapping[Shape, float]) -> Iterator[Line]:
        """Yields the lines, first those of the person who holds the fewest free GPUs.

        It leaves out a line whose owner holds more than `most_held` gives for its shape.
        """
        held, most = self._held, max(most_held.values())
        turns = [(held[owner], since, owner) for owner, since in self._waiting_since.items() if held[owner] <= most]
        for gpus, _, owner in sorted(turns):
            for line in self._lines[owner]:
                if gpus <= most_held.get(line.key.shape, -1):
                    yield line

    def reason(self, job: Job, other: Job) -> PreemptionReason | None:
        """Returns the reason for which one free job may preempt another, if there is any."""
        ours, theirs = self._held[job.owner], self._held[other.owner]
        if theirs <= ours:
            return None
        limit = (theirs - ours) / 2 if ours else math.inf
        return PreemptionReason(PreemptionRule.FREE_TURN, ours, theirs, (job.owner, other.owner), limit, limit)

    def preemptible_by(self, owner: str, size: int) -> GpuMap:
        """Returns the GPUs that this person's free job of this size may preempt."""
        held = self._held
        if not (ours := held[owner]):
            return self._holdings.preemptible_gpus
        gpus = 0
        for (them, _), holding in self._holdings.by_holder.items():
            if holding.preemptible and (gap := held[them] - ours) >= 2 * size:
                gpus += holding.preemptible_up_to(gap / 2)
        return gpus

    def most_held(self) -> int:
        """Returns the most free GPUs that are held by anyone with an attempt whose turn is over."""
        holdings = self._holdings.by_holder.items()
        return max([self._held[owner] for (owner, _), holding in holdings if holding.preemptible], default=0)
