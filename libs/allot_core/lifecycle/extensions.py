"""Extends the protection of a running attempt, unless that would break what other jobs or admins were promised."""

from collections.abc import Iterator
from typing import NamedTuple

from allot_core.base.formatting import count, duration, moment
from allot_core.base.policy import MINUTE, SECOND
from allot_core.base.resources import MILLI
from allot_core.base.usage import Lane
from allot_core.bookings import booked_placement
from allot_core.controllers.registry import controller_of
from allot_core.lifecycle.attempts import review_attempt
from allot_core.model.job_changes import Extension
from allot_core.model.jobs import Attempt
from allot_core.preemption import promises
from allot_core.state.queue import is_debug_attempt
from allot_core.state.site import Site

_RUNS_ON = "It runs on unprotected after that, until its GPUs are wanted."
_SUBMIT_AGAIN = "To be protected for longer, submit it with a longer min_runtime."


class _Limit(NamedTuple):
    """The latest time at which a protection may end, with the sentence that says why."""

    until: int
    cause: str


def answer_extension(site: Site, extension: Extension, now: int) -> bool:
    """Grants the whole extension or refuses it. Returns whether a protection was extended."""
    site.plan.changes.extensions.append(extension)
    attempt = job.attempt if (job := site.jobs.get(extension.job_id)) else None
    if attempt is None or attempt.number != extension.attempt or attempt.running_at is None:
        extension.refusal, extension.remedy = "It is no longer running.", f"`allot why {extension.job_id}` says why."
        return False
    if refusal := _why_never(site, attempt) or _why_not_until(site, attempt, extension.until, now):
        extension.refusal, extension.remedy = refusal
        return False
    if extension.until <= attempt.protected_until:
        return False
    site.protect(attempt, extension.until)
    site.clusters[attempt.cluster].fair_share.regrant(attempt.charge, extension.until)
    site.plan.changes.charges[attempt.charge] = None
    review_attempt(site, attempt, now)
    return True


def _why_never(site: Site, attempt: Attempt) -> tuple[str, str] | None:
    """Returns a cause and a remedy if no extension is possible.

    A debug job or a starving one passed the queue on the strength of the time that it asked for, so it gets no more.
    """
    job, policy = attempt.job, site.policy
    if attempt.stop:
        return f"It is already stopping. {attempt.stop.reason}", "A stop is not taken back."
    if job.free:
        return "It is a free job, which nothing protects.", "To be protected, submit it with a min_runtime."
    if refusal := controller_of(job).extension_refusal:
        return refusal
    if attempt.charge.lane is Lane.DEBUG or is_debug_attempt(attempt, policy):
        size = f"{count(policy.debug_gpus, 'GPU')} and {duration(policy.debug_min_runtime)}"
        return f"It is a debug job (up to {size}), and those may pass the queue because they are short.", _SUBMIT_AGAIN
    if attempt.charge.lane is Lane.STARVED:
        return "It was started out of turn after a long wait, which earned it only its min_runtime.", _SUBMIT_AGAIN
    return None


def _why_not_until(site: Site, attempt: Attempt, until: int, now: int) -> tuple[str, str] | None:
    if until <= now:
        return f"The time that was asked for, {moment(until)}, has passed.", "Ask again."
    limit = min(_limits(site, attempt, now))
    if until <= max(limit.until, attempt.protected_until):
        return None
    left = limit.until - max(attempt.protected_until, now)
    if left < SECOND:
        has_ended = attempt.protected_until <= now
        return (
            limit.cause,
            f"Its protection {'ended' if has_ended else 'ends'} at {moment(attempt.protected_until)}. {_RUNS_ON}",
        )
    most = left - left % (MINUTE if left >= MINUTE else SECOND)
    return limit.cause, f"Ask for {duration(most)} or less."


def _limits(site: Site, attempt: Attempt, now: int) -> Iterator[_Limit]:
    job, cluster = attempt.job, site.clusters[attempt.cluster]
    assert attempt.running_at is not None
    assert job.budget is not None
    longest = site.policy.max_min_runtime if cluster.milligpus else site.policy.max_cpu_min_runtime
    cause = (
        f"This site protects an attempt for at most {duration(longest)}, and it began at {moment(attempt.running_at)}."
    )
    yield _Limit(attempt.running_at + longest, cause)
    for budget, cap in site.tree.caps[job.budget]:
        if attempt.unbooked and site.claimed[budget] > cap * MILLI:
            yield _Limit(now, f"{site.tree.path(budget)} holds more than its cap of {count(cap, 'GPU')}.")
    if job.itinerary and attempt.cluster not in job.itinerary.openings:
        yield _Limit(now, f"It may no longer run on {attempt.cluster}.")
    yield from _limits_of_nodes(site, attempt, now)
    yield from _limits_of_promises(site, attempt, now)
    yield from _limits_of_booked_gpus(site, attempt, now)


def _limits_of_nodes(site: Site, attempt: Attempt, now: int) -> Iterator[_Limit]:
    for node in map(site.nodes.__getitem__, attempt.takes):
        if node.drains and (reasons := node.eviction_reasons):
            yield _Limit(now, f"Node {node.name} is draining: {'; '.join(reasons)}.")
        elif not node.reachable:
            yield _Limit(now, f"Node {node.name} does not answer.")
        if closing := node.closing:
            cause = f"Node {node.name} has maintenance from {moment(closing.opens_at)}."
            yield _Limit(closing.empty_by - attempt.job.grace, cause)


def _limits_of_promises(site: Site, attempt: Attempt, now: int) -> Iterator[_Limit]:
    """Yields a limit for each promise that needs its GPUs. A booking that has not begun is a promise with no job id."""
    for promise in dict.fromkeys(promise for name in attempt.takes for promise in site.nodes[name].promises):
        if promises.counts_on(site, promise, attempt, now):
            job, due = promise.job, moment(promise.start_by)
            whom = f"promised to job {job.id} by" if job.id else f"booked for {site.tree.path(job.budget or '')} from"
            yield _Limit(promise.start_by - attempt.job.grace, f"Its GPUs are {whom} {due}.")


def _limits_of_booked_gpus(site: Site, attempt: Attempt, now: int) -> Iterator[_Limit]:
    """The rules under which a job starts on a booking's GPUs hold for staying there too."""
    slots = (site.nodes[replica.node].booked_slot_under(replica) for replica in attempt.replicas)
    for booking in dict.fromkeys(slot.booking for slot in slots if slot):
        if (wanted_at := booked_placement.wanted_by_others(site, booking)) < float("inf"):
            cause = f"Another budget's booking needs its GPUs from {moment(int(wanted_at))}."
            yield _Limit(int(wanted_at) - attempt.job.grace, cause)
        if not attempt.is_protected(now) and attempt.job.size > booked_placement.booked_allowance(site, booking, now):
            yield _Limit(now, "Its budget already protects as many GPUs through bookings as it may.")
