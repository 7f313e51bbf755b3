"""Works out how much of a node a job may take without breaking a promise to another job."""

from collections.abc import Iterable

from allot_core.base.resources import NOTHING, Resources, total
from allot_core.model.jobs import Job, Promise
from allot_core.model.nodes import Node
from allot_core.state.site import Site


def free_now(site: Site, node: Node, job: Job, now: int, promises: Iterable[Promise]) -> Resources:
    """Returns what is idle on the node, less what `promises` need of it before the job would give it back."""
    if node.closing and not node.is_open_until(now + site.hold_time(job)):
        return NOTHING
    free = node.idle
    for promise in promises:
        if promise.job is not job and (promise.firm or promise.start_by <= now + site.hold_time(job)):
            free = free.least(free_after_promise(site, node, promise, job, now))
    return free


def free_after_promise(site: Site, node: Node, promise: Promise, asking: Job | None, now: int) -> Resources:
    """Returns what is left of a node once a promise is kept. The asking job's own promise is not counted."""
    taken = [
        takes
        for attempt, takes in node.attempts.items()
        if attempt.release_at(now) > promise.start_by or (promise.firm and attempt.stop is None)
    ]
    for other, need in node.promises.items():
        if other.job is not asking and is_served_before(site, other, promise):
            taken.append(need)
    return node.capacity.minus(total(taken))


def is_served_before(site: Site, other: Promise, promise: Promise) -> bool:
    """Says whether `other` may hold its GPUs when `promise` falls due. A promise counts itself."""
    if promise.firm:
        return other.firm and other.start_by <= promise.start_by
    if other.firm:
        return other.start_by + site.hold_time(other.job) >= promise.start_by
    return other.start_by <= promise.start_by
