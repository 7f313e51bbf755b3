"""Who holds which GPUs in one leaf, or among free jobs. Stopping attempts are left out."""

from collections import defaultdict
from dataclasses import dataclass, field

from allot_core.model.jobs import Attempt
from allot_core.state.gpu_map import GpuMap

Holder = tuple[str, int]
"""A person and a priority."""


@dataclass(slots=True)
class Holding:
    attempts: set[Attempt] = field(default_factory=set)
    gpus: GpuMap = 0
    preemptible_gpus: GpuMap = 0
    preemptible: set[Attempt] = field(default_factory=set)

    def preemptible_up_to(self, size: float) -> GpuMap:
        return sum([attempt.gpu_map for attempt in self.preemptible if attempt.job.size <= size])


class Holdings:
    def __init__(self) -> None:
        self.by_holder: dict[Holder, Holding] = {}
        self.gpus_of: defaultdict[str, int] = defaultdict(int)
        """By person. GPUs that are firmly promised count too."""
        self.gpus: GpuMap = 0
        self.preemptible_gpus: GpuMap = 0

    def add(self, attempt: Attempt) -> None:
        if (holding := self.by_holder.get(attempt.job.holder)) is None:
            holding = self.by_holder[attempt.job.holder] = Holding()
        holding.attempts.add(attempt)
        holding.gpus += attempt.gpu_map
        self.gpus += attempt.gpu_map

    def mark_preemptible(self, attempt: Attempt) -> None:
        holding = self.by_holder[attempt.job.holder]
        holding.preemptible.add(attempt)
        holding.preemptible_gpus += attempt.gpu_map
        self.preemptible_gpus += attempt.gpu_map

    def remove(self, attempt: Attempt) -> None:
        holding = self.by_holder[attempt.job.holder]
        if attempt in holding.preemptible:
            holding.preemptible.remove(attempt)
            holding.preemptible_gpus -= attempt.gpu_map
            self.preemptible_gpus -= attempt.gpu_map
        holding.attempts.remove(attempt)
        holding.gpus -= attempt.gpu_map
        self.gpus -= attempt.gpu_map
        if not holding.attempts:
            del self.by_holder[attempt.job.holder]
