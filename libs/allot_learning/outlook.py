"""Runs a copy of a live site forward, with no job arriving and each ending when it is forecast to."""

import heapq
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from allot_core.lifecycle import attempts
from allot_core.model.jobs import Attempt, Ending, EndingKind, JobState
from allot_core.schedule import next_wake, schedule
from allot_core.state.site import Site


@dataclass
class Outlook:
    until: int
    """How far it got."""
    starts: dict[str, int] = field(default_factory=dict)
    """The next of each job that waits."""
    finishes: dict[str, int] = field(default_factory=dict)


def look_out(site: Site, needs: Mapping[str, int], now: int, until: int, may_go_on: Callable[[], bool]) -> Outlook:
    """It uses `site` up. A job that is not in `needs` never ends by itself.

    Launches and restarts take no time, and a stop takes its whole grace.
    """
    world = _World(site, needs, now)
    while now < until and site.jobs:
        now = min(world.step(now) or until, until)
        if not may_go_on():
            break
    # What runs at the end is left to run on.
    for at, _, _, kind, attempt in world.endings:
        if kind is EndingKind.EXITED and attempt.ended_at is None and attempt.stop is None:
            world.outlook.finishes[attempt.job.id] = at
    world.outlook.until = now
    return world.outlook


class _World:
    def __init__(self, site: Site, needs: Mapping[str, int], now: int) -> None:
        self._site, self._left, self.outlook = site, dict(needs), Outlook(now)
        self._waiting = {job.id for job in site.jobs.values() if job.state is JobState.QUEUED}
        self._since: dict[Attempt, int] = {}
        self.endings: list[tuple[int, int, int, EndingKind, Attempt]] = []
        # No node reports to a copy, which would take them all for lost.
        for node in site.nodes.values():
            site.timers.set(node, None)
        for attempt in [job.attempt for job in site.jobs.values() if job.attempt]:
            (self._stop if attempt.stop else self._start)(attempt, now)

    def step(self, now: int) -> int | None:
        """Returns the next time that matters."""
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
            self.outlook.starts.setdefault(job_id, now)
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
            self.outlook.finishes[attempt.job.id] = now
