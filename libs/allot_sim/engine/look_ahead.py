"""Runs a copy of a live site forward, with no job arriving and none ending by itself."""

import heapq
from collections.abc import Callable
from typing import NamedTuple

from allot_core.lifecycle import attempts as lifecycle
from allot_core.model.jobs import Attempt, Cause, Ending, EndingKind
from allot_core.schedule import next_wake, schedule
from allot_core.state.site import Site


class Stopped(NamedTuple):
    at: int
    reason: str


def first_stops(site: Site, now: int, until: int, on_progress: Callable[[float], None]) -> dict[str, Stopped]:
    """When each job that runs now is preempted. Launches take no time, and a stop takes its whole grace."""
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
                stopped[attempt.job.id] = Stopped(now, attempt.stop.reason)
        if not (starts or stops):
            now = min(next_wake(site, now) or until, leaving[0][0] if leaving else until)
            on_progress(min(1, (now - began) / (until - began)))
    return stopped
