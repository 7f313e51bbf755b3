"""Projects when jobs will start and finish, by running the scheduler forward on a copy of a live site.

No new job arrives, and each job ends when it is forecast to.
"""

import heapq
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from allot_core.api.events import attempts
from allot_core.api.model import Attempt, Ending, EndingKind, JobState
from allot_core.api.scheduling import Site, next_wake, schedule


@dataclass
class Projection:
    """Holds the projected start and finish times, by job id."""

    until: int
    """The projection covers the time up to this."""
    starts: dict[str, int] = field(default_factory=dict)
    """These are the next starts of the jobs that are queued now."""
    finishes: dict[str, int] = field(default_factory=dict)


def project_schedule(
    site: Site, needs: Mapping[str, int], now: int, until: int, may_go_on: Callable[[], bool]
) -> Projection:
    """Runs `site` forward, which changes it, until `until` or until `may_go_on` says no.

    `needs` has each job's remaining run time, and a job that is not in it never ends by itself. Launches and restarts
    take no time, and a stop takes its whole grace period.
    """
    world = _World(site, needs, now)
    while now < until and site.jobs:
        now = min(world.step(now) or until, until)
        if not may_go_on():
            break
    # What runs at the end is left to run on.
    for at, _, _, kind, attempt in world.endings:
        if kind is EndingKind.EXITED and attempt.ended_at is None and attempt.stop is None:
            world.projection.finishes[attempt.job.id] = at
    world.projection.until = now
    return world.projection


class _World:
    """Plays the agents' part for the scheduler: it starts and ends the attempts at once or at their forecast times."""

    def __init__(self, site: Site, needs: Mapping[str, int], now: int) -> None:
        self._site, self._left, self.projection = site, dict(needs), Projection(now)
        self._waiting = {job.id for job in site.jobs.values() if job.state is JobState.QUEUED}
        self._since: dict[Attempt, int] = {}
        self.endings: list[tuple[int, int, int, EndingKind, Attempt]] = []
        # No node reports to a copy, which would take them all for lost.
        for node in site.nodes.values():
            site.timers.set(node, None)
        for attempt in [job.attempt for job in site.jobs.values() if job.attempt]:
            (self._stop if attempt.stop else self._start)(attempt, now)

    def step(self, now: int) -> int | None:
        """Ends what is due, runs one scheduling pass, and returns the time of the next event."""
        while self.endings and self.endings[0][0] <= now:
            *_, kind, attempt = heapq.heappop(self.endings)
            if attempt.ended_at is None and (kind is EndingKind.STOPPED or attempt.stop is None):
                self._end(attempt, kind, now)
        plan = schedule(self._site, now)
        for attempt in plan.starts:
            self._start(attempt, now)
        for attempt in plan.stops:
            self._stop(attempt, now)
        if plan.starts or plan.stops:
            return now
        times = (next_wake(self._site, now), self.endings[0][0] if self.endings else None)
        return min((time for time in times if time is not None), default=None)

    def _start(self, attempt: Attempt, now: int) -> None:
        for replica in attempt.replicas:
            attempts.replica_started(self._site, attempt, replica, now, now)
        if (job_id := attempt.job.id) in self._waiting:
            self.projection.starts.setdefault(job_id, now)
        if job_id in self._left:
            self._since[attempt] = now
            self._plan_end(attempt, EndingKind.EXITED, now + max(1, self._left[job_id]))

    def _stop(self, attempt: Attempt, now: int) -> None:
        if attempt in self._since:
            self._left[attempt.job.id] -= now - self._since.pop(attempt)
        self._plan_end(attempt, EndingKind.STOPPED, max(now, attempt.release_at(now)))

    def _plan_end(self, attempt: Attempt, kind: EndingKind, at: int) -> None:
        heapq.heappush(self.endings, (at, attempt.job.serial, attempt.number, kind, attempt))

    def _end(self, attempt: Attempt, kind: EndingKind, now: int) -> None:
        for replica in attempt.replicas:
            attempts.replica_ended(self._site, attempt, replica, Ending(kind, now, 0), now)
        if attempt.job.ended_at is not None:
            self.projection.finishes[attempt.job.id] = now
