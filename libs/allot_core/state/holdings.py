"""Tracks who holds which GPUs in one leaf, or among free jobs. Attempts that are stopping are left out."""

from collections import defaultdict
from dataclasses import dataclass, field

from allot_core.model.jobs import Attempt
from allot_core.state.gpu_map import GpuMap

Holder = tuple[str, int]
"""A person, and the priority at which their attempts run."""


@dataclass(slots=True)
class Holding:
    """The running attempts of one person at one priority."""

    attempts: set[Attempt] = field(default_factory=set)
    gpus: GpuMap = 0
    preemptible_gpus: GpuMap = 0
    preemptible: set[Attempt] = field(default_factory=set)

    def preemptible_up_to(self, size: float) -> GpuMap:
        """Returns the GPUs of the preemptible attempts that are no larger than `size`."""
        return sum([attempt.gpu_map for attempt in self.preemptible if attempt.job.size <= size])


class Holdings:
    """The running attempts of one leaf, or of all free jobs, by person and priority."""

    def __init__(self) -> None:
        self.by_holder: dict[Holder, Holding] = {}
        self.gpus_of: defaultdict[str, int] = defaultdict(int)
        """The number of GPUs that each person holds or is firmly promised."""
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
