"""Applies the requests that act on a running attempt: to requeue its job, to signal it, and to change its limit.

Each names its attempt or its value, so repeating one does no harm.
"""

from allot_core.model.endings import Cause, Stop
from allot_core.model.job_changes import Signal
from allot_core.model.jobs import Attempt, Job
from allot_core.routing.gates import review_gate
from allot_core.routing.itineraries import plan_itinerary
from allot_core.state.site import Site

_SIGNALS_KEPT = 64
"""Orders repeat an attempt's signals, since any one of them may be lost. This keeps them short."""


def requeue(site: Site, attempt: Attempt, by: str, now: int) -> None:
    """Stops an attempt, and has its job queued again however the attempt then ends, unless it is cancelled."""
    if attempt.requeued_by is None:
        attempt.requeued_by = by
        site.touch_attempt(attempt)
        site.stop(attempt, Stop(Cause.REQUEUED, now, f"Requeued by {by}."))


def send_signal(site: Site, attempt: Attempt, signal: Signal) -> None:
    """Numbers a signal, and adds it to those that the attempt's nodes are told to deliver."""
    if all(each.id != signal.id for each in attempt.signals):
        number = attempt.signals[-1].number + 1 if attempt.signals else 1
        attempt.signals = (*attempt.signals, signal._replace(number=number))[-_SIGNALS_KEPT:]
        site.touch_attempt(attempt)


def set_time_limit(site: Site, job: Job, limit: int | None, now: int) -> None:
    """Changes how long each attempt may run, the present one included. Its protection stays as it is."""
    if limit == job.time_limit:
        return
    job.time_limit = limit
    if job.attempt:
        site.touch_attempt(job.attempt)
        site.timers.set(job.attempt, now)
    elif job.itinerary:
        plan_itinerary(site, job, now)
        review_gate(site, job, now)
