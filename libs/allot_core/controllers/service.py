"""A service keeps a number of replicas running on the GPUs that are booked for it. Each replica is a job.

A replica's protection is renewed for as long as its GPUs are booked, so it has no limit. Once they are not, as on a
node that drains, what is left of its protection is the time in which a standby job must replace it.
"""

from collections.abc import Iterator

from allot_core.base.formatting import moment
from allot_core.controllers.base import Controller, back_off, dedicated_jobs, has_lasted
from allot_core.model.booked_slots import BookedSlot, Booking
from allot_core.model.endings import Cause, Outcome, Stop
from allot_core.model.job_states import Gate
from allot_core.model.jobs import Attempt, Job
from allot_core.state.site import Site

_RENEWALS = 8
"""How many times a protection is renewed within one `max_min_runtime`."""


class ServiceController(Controller):
    """Starts a service's jobs on its booking, bypassing the queue, and starts them again whenever they end."""

    kind = "service"
    extension_refusal = "It is a replica of a service.", "Its protection is renewed for as long as its GPUs are booked."

    def runs_again(self, site: Site, attempt: Attempt) -> bool:
        if attempt.outcome is Outcome.FAILED and attempt.was_stopped_for(Cause.FILLED_DISK):
            return False  # It would fill the next node too.
        if has_lasted(site, attempt):
            attempt.job.retries_used = 0
        if attempt.outcome in (Outcome.FINISHED, Outcome.FAILED, Outcome.LOST):
            back_off(site, attempt)
        return True

    def gate(self, job: Job, usual: Gate | None) -> Gate | None:
        return usual or Gate.SERVICE

    def why_gated(self, job: Job) -> str | None:
        if job.gate is Gate.RETRY:
            return f"It ended, and may start again at {moment(job.retry_at)}."
        if job.gate is Gate.SERVICE:
            return "It stands by. Its service starts it when booked GPUs are there that no other replica holds."
        return None

    def adopt(self, site: Site, booking: Booking, now: int) -> None:
        """Keeps a replica where it is, if its node is fit again before the replica has been replaced."""
        for attempt in _attempts(site, booking, on_booked_gpus=False):
            node, claims = site.nodes[attempt.replicas[0].node], [slot for slot in booking.slots if not slot.gpus]
            is_fit = node.in_service and node.is_open_until(site.needed_until(booking, now))
            is_wanted = not node.promises.keys() <= {slot.claim for slot in claims}
            if is_fit and booking.held_gpus < booking.gpus and not is_wanted:
                if len(booking.slots) == booking.replicas:
                    site.drop_booked_slot(max(claims, key=lambda slot: (slot.node == node.name, slot.due)))
                site.add_booked_slot(BookedSlot(booking, node.name, attempt.job.shape, now, attempt.replicas[0].gpus))

    def reconcile(self, site: Site, booking: Booking, now: int) -> None:
        _fill_vacant_slots(site, booking, now)
        at_home = _attempts(site, booking, on_booked_gpus=True)
        for attempt in at_home:
            if attempt.running_at is not None and now >= _renewal_at(site, attempt):
                _renew_protection(site, attempt, now)
        _stop_replaced(site, booking, at_home, now)

    def wake_times(self, site: Site, booking: Booking) -> Iterator[int]:
        for attempt in _attempts(site, booking, on_booked_gpus=True):
            if attempt.running_at is not None:
                yield from (attempt.running_at + booking.warm_up, _renewal_at(site, attempt))


def _fill_vacant_slots(site: Site, booking: Booking, now: int) -> None:
    standing_by = (
        job
        for job in dedicated_jobs(site, booking)
        if job.gate is Gate.SERVICE and not job.held and booking.cluster in job.open_clusters
    )
    for slot in booking.slots:
        node = site.nodes[slot.node]
        taken = node.withheld.union(*(replica.gpus for _, replica in node.booked_replicas(booking)))
        is_vacant = slot.gpus and taken.isdisjoint(slot.gpus)
        if is_vacant and (job := next((j for j in standing_by if node.is_open_until(now + site.hold_time(j))), None)):
            site.start(job, [node], "It runs on the GPUs that are booked for its service.", now, {node: [*slot.gpus]})


def _stop_replaced(site: Site, booking: Booking, at_home: list[Attempt], now: int) -> None:
    """Stops the replicas whose GPUs are no longer booked, as far as others have warmed up in their place."""
    warm = [each for each in at_home if each.running_at is not None and now >= each.running_at + booking.warm_up]
    displaced = _attempts(site, booking, on_booked_gpus=False)
    displaced.sort(key=lambda attempt: (site.nodes[attempt.replicas[0].node].reachable, attempt.protected_until))
    for attempt in displaced[: max(0, len(warm) + len(displaced) - booking.replicas)]:
        newest = max(warm, key=lambda each: each.started_at, default=attempt)
        reason = f"Job {newest.job.id} has taken its place in the service, on {newest.replicas[0].node}."
        site.stop(attempt, Stop(Cause.DRAINED, now, reason))


def _renewal_at(site: Site, attempt: Attempt) -> int:
    return attempt.protected_until - site.policy.max_min_runtime * (_RENEWALS - 1) // _RENEWALS


def _renew_protection(site: Site, attempt: Attempt, now: int) -> None:
    itinerary, until = attempt.job.itinerary, now + site.policy.max_min_runtime
    if closing := site.nodes[attempt.replicas[0].node].closing:
        until = min(until, closing.empty_by - attempt.job.grace)
    if until > max(attempt.protected_until, now) and (not itinerary or attempt.cluster in itinerary.openings):
        site.protect(attempt, until)


def _attempts(site: Site, booking: Booking, *, on_booked_gpus: bool) -> list[Attempt]:
    """Returns the service's attempts that are not stopping, either those on its booked GPUs or the others."""
    live = (job.attempt for job in dedicated_jobs(site, booking) if job.attempt and not job.attempt.stop)
    return [
        each
        for each in live
        if on_booked_gpus == bool(site.nodes[each.replicas[0].node].booked_slot_under(each.replicas[0]))
    ]
