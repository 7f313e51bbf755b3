"""Keeps the queue as lines of jobs that differ only in age. A pass looks only at the first job of each line."""

from __future__ import annotations

import bisect
from collections import Counter
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple, TypeVar

from allot_core.base.policy import Policy
from allot_core.base.resources import Shape
from allot_core.model.jobs import Attempt, Job

_age = attrgetter("age")
_Group = TypeVar("_Group")


class LineKey(NamedTuple):
    """All that the jobs of one line have in common. The line's stored name is a hash of the `repr`."""

    budget: str | None
    owner: str
    priority: int
    shape: Shape
    clusters: tuple[str, ...]
    min_runtime: int
    grace: int
    debug: bool
    untried_gang: bool
    length: int

    @property
    def hold_after_launch(self) -> int:
        """The time after its launch for which a charged job can keep its GPUs."""
        return self.min_runtime + self.grace


def is_small_and_short(job: Job, policy: Policy) -> bool:
    """Says whether a charged job is within the size and the `min_runtime` of a debug job."""
    return not job.free and job.size <= policy.debug_gpus and job.min_runtime <= policy.debug_min_runtime


def is_debug_job(job: Job, policy: Policy) -> bool:
    """Says whether a job may use the debug lane: it is small, short, not part of a sweep, and has never run."""
    return is_small_and_short(job, policy) and not job.attempts and not job.group


def is_debug_attempt(attempt: Attempt, policy: Policy) -> bool:
    """Says whether the attempt's job was a debug job when it started."""
    return is_small_and_short(attempt.job, policy) and attempt.job.attempts == 1 and not attempt.job.group


def line_key(job: Job, policy: Policy) -> LineKey:
    return LineKey(
        *(job.budget, job.owner, job.precedence, job.shape, job.open_clusters, job.min_runtime, job.grace),
        debug=is_debug_job(job, policy),
        untried_gang=job.is_untried_gang,
        length=job.length,
    )


@dataclass(eq=False, slots=True)
class Line:
    """Queued jobs that are interchangeable for the scheduler, the oldest first."""

    key: LineKey
    jobs: list[Job] = field(default_factory=list)

    def add(self, job: Job) -> None:
        bisect.insort(self.jobs, job, key=_age)

    def remove(self, job: Job) -> None:
        del self.jobs[bisect.bisect_left(self.jobs, job.age, key=_age)]


class Backlog:
    """One leaf's lines in one cluster, grouped in the ways that let a pass rule many out at once."""

    def __init__(self) -> None:
        self.by_shape: dict[Shape, set[Line]] = {}
        self.by_holder: dict[tuple[str, int], set[Line]] = {}
        self.debug_lines: dict[Shape, set[Line]] = {}
        self.jobs: Counter[tuple[Shape, tuple[str, ...]]] = Counter()
        """The number of queued jobs, by shape and list of clusters."""
        self.gpus = 0

    def count(self, line: Line, jobs: int) -> None:
        """Updates the groups after a line has gained that many jobs, or lost them if the number is negative."""
        key = line.key
        self.gpus += jobs * key.shape.gpus * key.shape.replicas
        self.jobs[key.shape, key.clusters] += jobs
        if not self.jobs[key.shape, key.clusters]:
            del self.jobs[key.shape, key.clusters]
        _group(self.by_shape, key.shape, line)
        _group(self.by_holder, (key.owner, key.priority), line)
        if key.debug:
            _group(self.debug_lines, key.shape, line)


def _group(groups: dict[_Group, set[Line]], group: _Group, line: Line) -> None:
    if line.jobs:
        groups.setdefault(group, set()).add(line)
    else:
        groups[group].remove(line)
        if not groups[group]:
            del groups[group]
