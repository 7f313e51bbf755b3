"""Measures one decision of the core as the queue grows: 1,024 busy GPUs, 15 budgets, 150 people."""

import random
import statistics
import time

from allot_core import drain, lifecycle, requests
from allot_core.budgets import Budget, BudgetTree
from allot_core.jobs import Ending, EndingKind, Job
from allot_core.nodes import Node
from allot_core.policy import DAY, HOUR, SECOND, Policy
from allot_core.resources import Resources, Shape
from allot_core.schedule import schedule
from allot_core.site import Site

EVENTS = 300


def decision_times(queued):
    """Each event ends one attempt and submits one job."""
    rng, now, times = random.Random(1), 100 * DAY, []
    site = Site(Policy(), ["main"], BudgetTree(Budget(f"b{n}", f"b{n}", share=n + 1) for n in range(15)))
    for number in range(128):
        drain.add_node(site, Node(f"n{number}", "main", Resources(8, 64_000, 2**39)))

    def submit(serial):
        person, shape = rng.randrange(150), Shape(rng.choice([1, 2, 4, 8]))
        requests.submit(
            site, Job(str(serial), f"p{person}", f"b{person % 15}", shape, ("main",), HOUR, SECOND, now, serial)
        )

    for serial in range(queued):
        submit(serial)
    for serial in range(queued, queued + EVENTS + 1):
        began = time.perf_counter()
        plan = schedule(site, now)
        times.append((time.perf_counter() - began) * 1000)
        for attempt in plan.starts:
            lifecycle.replica_started(site, attempt, attempt.replicas[0], now, now)
        now += 10 * SECOND
        attempt = rng.choice([attempt for node in site.nodes.values() for attempt in node.attempts])
        lifecycle.replica_ended(site, attempt, attempt.replicas[0], Ending(EndingKind.EXITED, now, 0), now)
        submit(serial)
    return times[1:]


if __name__ == "__main__":
    for queued in (7_000, 70_000):
        times = decision_times(queued)
        print(
            f"{queued:,} jobs queued: median {statistics.median(times):.1f} ms, worst {max(times):.1f} ms of {EVENTS}"
        )
