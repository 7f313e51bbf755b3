"""Predicts preemptions by running the scheduler forward on a copy of a live site.

No new job arrives, and no job ends by itself.
"""

import heapq
from collections.abc import Callable
from typing import NamedTuple

from allot_core.api.events import attempts as lifecycle
from allot_core.api.model import Attempt, Cause, Ending, EndingKind
from allot_core.api.scheduling import Site, next_wake, schedule


class Preemption(NamedTuple):
    """Says when a job is preempted, and why."""

    at: int
    reason: str


def predict_preemptions(
    site: Site, now: int, until: int, on_progress: Callable[[float], None]
) -> dict[str, Preemption]:
    """Returns the first preemption of each job that runs now, by job id, and changes `site` on the way.

    Launches take no time, and a stop takes its whole grace period.
    """
    began, stopped = now, {}
    attempts = [job.attempt for job in site.jobs.values() if job.attempt]
    watched = {attempt for attempt in attempts if not attempt.stop}
    leaving: list[tuple[int, int, Attempt]] = []
    for node in site.nodes.values():
        site.timers.set(node, None)
    starts, stops = attempts, [attempt for attempt in attempts if attempt.stop]
    while now < until and watched:
        for attempt in stops:
            heapq.heappush(leaving, (attempt.release_at(now), attempt.job.serial, attempt))
        while leaving and leaving[0][0] <= now:
            attempt = heapq.heappop(leaving)[2]
            for replica in attempt.replicas:
                lifecycle.replica_ended(site, attempt, replica, Ending(EndingKind.STOPPED, now, 0), now)
        for attempt in starts:
            for replica in attempt.replicas:
                lifecycle.replica_started(site, attempt, replica, now, now)
        plan = schedule(site, now)
        starts, stops = plan.starts, plan.stops
        for attempt in watched.intersection(stops):
            watched.remove(attempt)
            if attempt.stop and attempt.stop.cause is Cause.PREEMPTED:
                stopped[attempt.job.id] = Preemption(now, attempt.stop.reason)
        if not (starts or stops):
            now = min(next_wake(site, now) or until, leaving[0][0] if leaving else until)
            on_progress(min(1, (now - began) / (until - began)))
    return stopped
