"""Keeping a service's replicas up on its booked GPUs.

A replica's protection is renewed for as long as its GPUs are booked, so it has no cap. Once they are not, as on a
node that drains, it has what is left of that to be replaced in.
"""

from collections.abc import Iterator

from allot_core.base.resources import Shape
from allot_core.model.booked_slots import BookedSlot, Booking
from allot_core.model.jobs import Attempt, Cause, Gate, Job, Stop
from allot_core.state.site import Site

_RENEWALS = 8
"""In one `max_min_runtime`."""


def replica_shape(site: Site, booking: Booking) -> Shape | None:
    return next((job.shape for job in _jobs(site, booking)), None)


def adopt_replicas(site: Site, booking: Booking, now: int) -> None:
    """One whose node is fit again before it was replaced stays there."""
    for attempt in _attempts(site, booking, on_booked_gpus=False):
        node, claims = site.nodes[attempt.replicas[0].node], [slot for slot in booking.slots if not slot.gpus]
        is_fit = node.in_service and node.is_open_until(site.needed_until(booking, now))
        is_wanted = not node.promises.keys() <= {slot.claim for slot in claims}
        if is_fit and booking.held_gpus < booking.gpus and not is_wanted:
            if len(booking.slots) == booking.replicas:
                site.drop_booked_slot(max(claims, key=lambda slot: (slot.node == node.name, slot.due)))
            site.add_booked_slot(BookedSlot(booking, node.name, attempt.job.shape, now, attempt.replicas[0].gpus))


def keep_serving(site: Site, booking: Booking, now: int) -> None:
    standing_by = (
        job
        for job in _jobs(site, booking)
        if job.gate is Gate.SERVICE and not job.held and booking.cluster in job.open_clusters
    )
    for slot in booking.slots:
        node = site.nodes[slot.node]
        taken = node.withheld.union(*(replica.gpus for _, replica in node.booked_replicas(booking)))
        is_vacant = slot.gpus and taken.isdisjoint(slot.gpus)
        if is_vacant and (job := next((j for j in standing_by if node.is_open_until(now + site.tenure(j))), None)):
            site.start(job, [node], "It runs on the GPUs that are booked for its service.", now, {node: [*slot.gpus]})

    at_home, displaced = _attempts(site, booking, on_booked_gpus=True), _attempts(site, booking, on_booked_gpus=False)
    for attempt in at_home:
        if attempt.running_at is not None and now >= _renewal_at(site, attempt):
            _renew(site, attempt, now)
    warm = [each for each in at_home if each.running_at is not None and now >= each.running_at + booking.warm_up]
    displaced.sort(key=lambda attempt: (site.nodes[attempt.replicas[0].node].reachable, attempt.protected_until))
    for attempt in displaced[: max(0, len(warm) + len(displaced) - booking.replicas)]:
        newest = max(warm, key=lambda each: each.started_at, default=attempt)
        reason = f"Job {newest.job.id} has taken its place in the service, on {newest.replicas[0].node}."
        site.stop(attempt, Stop(Cause.DRAINED, now, reason))


def times_that_matter(site: Site, booking: Booking) -> Iterator[int]:
    for attempt in _attempts(site, booking, on_booked_gpus=True):
        if attempt.running_at is not None:
            yield from (attempt.running_at + booking.warm_up, _renewal_at(site, attempt))


def _renewal_at(site: Site, attempt: Attempt) -> int:
    return attempt.protected_until - site.policy.max_min_runtime * (_RENEWALS - 1) // _RENEWALS


def _renew(site: Site, attempt: Attempt, now: int) -> None:
    itinerary, until = attempt.job.itinerary, now + site.policy.max_min_runtime
    if closing := site.nodes[attempt.replicas[0].node].closing:
        until = min(until, closing.empty_by - attempt.job.grace)
    if until > max(attempt.protected_until, now) and (not itinerary or attempt.cluster in itinerary.openings):
        site.protect(attempt, until)


def _jobs(site: Site, booking: Booking) -> list[Job]:
    group = site.groups.get(booking.group)
    return sorted(group.service_jobs, key=lambda job: job.serial) if group else []


def _attempts(site: Site, booking: Booking, *, on_booked_gpus: bool) -> list[Attempt]:
    """That are not stopping."""
    live = (job.attempt for job in _jobs(site, booking) if job.attempt and not job.attempt.stop)
    return [
        each
        for each in live
        if on_booked_gpus == bool(site.nodes[each.replicas[0].node].booked_slot_under(each.replicas[0]))
    ]
