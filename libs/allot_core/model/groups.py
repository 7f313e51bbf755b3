"""Groups of jobs that were submitted together, like Slurm's job arrays, and the barriers through which they wait."""

import bisect
from collections.abc import Collection
from dataclasses import dataclass, field
from operator import attrgetter

from allot_core.model.dependencies import Dependency
from allot_core.model.job_states import Gate, JobState
from allot_core.model.jobs import BATCH, Job

BARRIER_MARK = "b"
"""The id of a barrier begins with this, and no job's or group's id does."""

_age = attrgetter("age")


@dataclass(eq=False, slots=True)
class Barrier:
    """Waits for a long list of jobs on behalf of a group's members, each of which then waits only for it."""

    id: str
    awaited: tuple[Dependency, ...] = ()
    """The dependencies that are still open. It is empty once the barrier has released its jobs or ended them."""


def result_of(states: Collection[str]) -> JobState:
    """Returns the result of a group whose members have ended in these states."""
    if JobState.FAILED in states or JobState.PREEMPTED in states:
        return JobState.FAILED
    return JobState.CANCELLED if JobState.CANCELLED in states else JobState.SUCCEEDED


@dataclass(eq=False, slots=True)
class Group:
    """The members of one sweep or service. It admits at most `limit` of them to be queued or running at once."""

    id: str
    limit: int | None
    unsuccessful: dict[int, JobState] = field(default_factory=dict)
    """The final state of each member that did not succeed, by its index. Submitting it again removes the entry."""
    live: int = 0
    controlled_jobs: dict[Job, None] = field(default_factory=dict)
    """Its live members that are not batch jobs, such as the replicas of a service."""
    unstarted: set[Job] = field(default_factory=set)
    """Its live members that have had no attempt."""
    _admitted: set[Job] = field(default_factory=set)
    _waiting: list[Job] = field(default_factory=list)

    @property
    def result(self) -> JobState:
        return result_of(set(self.unsuccessful.values()))

    def add(self, job: Job) -> None:
        self.live += 1
        if not job.attempts:
            self.unstarted.add(job)
        if job.kind != BATCH:
            self.controlled_jobs[job] = None
        self.unsuccessful.pop(job.member, None)

    def restore(self, job: Job) -> None:
        self.add(job)
        if job.gate is Gate.GROUP_LIMIT:
            bisect.insort(self._waiting, job, key=_age)
        elif job.state is not JobState.QUEUED or not (job.gate or job.held):
            self._admitted.add(job)

    def remove(self, job: Job) -> None:
        self.leave(job)
        self.live -= 1
        self.unstarted.discard(job)
        self.controlled_jobs.pop(job, None)
        if job.state is not JobState.SUCCEEDED:
            self.unsuccessful[job.member] = job.state

    def ask_for_place(self, job: Job) -> bool:
        """Admits a job if the limit allows it. Otherwise it returns False, and the job waits its turn by age."""
        if job not in self._admitted:
            self.leave(job)
            if self._waiting or self._is_full:
                bisect.insort(self._waiting, job, key=_age)
                return False
            self._admitted.add(job)
        return True

    def leave(self, job: Job) -> None:
        self._admitted.discard(job)
        index = bisect.bisect_left(self._waiting, job.age, key=_age)
        if self._waiting[index : index + 1] == [job]:
            del self._waiting[index]

    def set_limit(self, limit: int | None) -> list[Job]:
        """Changes the limit. Returns the youngest queued members that it leaves no place for, which wait again."""
        self.limit = limit
        queued = sorted((job for job in self._admitted if job.state is JobState.QUEUED), key=_age, reverse=True)
        excess = [] if limit is None else queued[: max(0, len(self._admitted) - limit)]
        self._admitted.difference_update(excess)
        self._waiting = sorted([*self._waiting, *excess], key=_age)
        return excess

    def admit_next(self) -> Job | None:
        if self._is_full or not self._waiting:
            return None
        self._admitted.add(job := self._waiting.pop(0))
        return job

    @property
    def _is_full(self) -> bool:
        return self.limit is not None and len(self._admitted) >= self.limit
