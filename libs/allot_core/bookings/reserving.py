"""Finds nodes for each booking, clears them in time, and replaces those that fail or close for maintenance."""

from collections.abc import Iterator

from allot_core.base.formatting import count, moment
from allot_core.base.resources import Shape, total
from allot_core.bookings import booked_charges
from allot_core.controllers.base import dedicated_jobs
from allot_core.controllers.registry import controller_of_booking
from allot_core.model.booked_slots import BookedSlot, Booking, BookingState
from allot_core.model.nodes import Node
from allot_core.placement.free_capacity import free_now
from allot_core.placement.request import Purpose, Request
from allot_core.placement.scorers import Score, score
from allot_core.placement.search import search
from allot_core.preemption import promises
from allot_core.state.site import Site
from allot_core.state.timers import SiteTimer


def add_booking(site: Site, booking: Booking) -> None:
    site.bookings[booking.id], site.plan.changes.bookings[booking] = booking, None


def end_booking(
    site: Site, booking: Booking, state: BookingState, message: str, now: int, at: int | None = None
) -> None:
    """Ends a booking and frees its GPUs.

    If it really ended before `now`, `at` says when, and it is charged until then.
    """
    for slot in list(booking.slots):
        site.drop_booked_slot(slot)
    del site.bookings[booking.id]
    booking.state, booking.message, site.plan.changes.bookings[booking] = state, message, None
    booked_charges.booking_ended(site, booking, now if at is None else at, now)


def review_bookings(site: Site, now: int) -> None:
    """Moves every booking forward.

    It runs before the queue is served, so that no job gets GPUs that a booking awaits.
    """
    for booking in site.bookings.values():
        # First, so that no claim counts on the GPUs that it adopts.
        controller_of_booking(site, booking).adopt(site, booking, now)
    for booking in sorted(site.bookings.values(), key=lambda booking: (booking.since, booking.id)):
        if booking.until is not None and now >= booking.until:
            end_booking(site, booking, BookingState.OVER, "Its time is over.", now, booking.until)
        elif booking.group in site.plan.results:
            end_booking(site, booking, BookingState.CANCELLED, "Its jobs were cancelled.", now)
        elif now >= booking.since - _lead_time(site) and booking.cluster in site.clusters:
            _claim(site, booking, now)
            for slot in [slot for slot in booking.slots if not slot.gpus]:
                _collect(site, slot, now)


def settle_bookings(site: Site, now: int) -> None:
    """Updates the state and the message of each booking once the queue has been served, and sets their timer."""
    for booking in site.bookings.values():
        if (status := _status(booking, now)) != (booking.state, booking.message):
            (booking.state, booking.message), site.plan.changes.bookings[booking] = status, None
    times = (time for booking in site.bookings.values() for time in _times_that_matter(site, booking, now))
    site.timers.set(SiteTimer.BOOKINGS, min((time for time in times if time > now), default=None))


def _lead_time(site: Site) -> int:
    """Returns how early a booking claims nodes. A job that is promised a start now has made way again by then."""
    return 2 * site.policy.longest_hold_time


def _claim(site: Site, booking: Booking, now: int) -> None:
    """Finds nodes for the GPUs that a booking lacks, in slots as large as possible, and replaces slots that maintenance
    would soon take.
    """
    replica = next((job.shape for job in dedicated_jobs(site, booking)), None)
    nodes = site.clusters[booking.cluster].nodes_for(replica)
    lasting = [node for node in nodes if node.is_open_until(site.needed_until(booking, now))]
    for slot in [slot for slot in booking.slots if site.nodes[slot.node] not in lasting]:
        if other := _best_slot(site, booking, slot.shape, lasting, now):
            site.drop_booked_slot(slot)
            site.add_booked_slot(other)
    size = site.clusters[booking.cluster].largest_node
    while (lacking := booking.unplaced_gpus) > 0 and size:
        shape = replica if booking.group else Shape(size := min(size, lacking))
        found = (_best_slot(site, booking, shape, pool, now) for pool in (lasting, nodes) if shape)
        if new := next(filter(None, found), None):
            site.add_booked_slot(new)
        else:
            size = 0 if booking.group else size - 1


def _best_slot(site: Site, booking: Booking, shape: Shape, nodes: list[Node], now: int) -> BookedSlot | None:
    """Returns a slot on the node where it is ready soonest.

    Among equals it avoids its service's other replicas, and then stops the least work.
    """
    start = max(booking.since, now)
    # A slot lies on one node, so it has no topology.
    request = Request(site.clusters[booking.cluster], shape._replace(topology=None), Purpose.BOOK, now)

    def option(node: Node) -> tuple[int, int, int, Score, str] | None:
        need = shape.need(node.hardware)
        lasting = (
            taken
            for promise, taken in node.promises.items()
            if not promise.job.id or promise.start_by + site.hold_time(promise.job) > start
        )
        free, ready_at, stopped = node.idle.minus(total(lasting)), start, 0
        for attempt in sorted(
            node.attempts, key=lambda a: (max(a.release_at(now), start), not a.job.free, a.job.serial)
        ):
            if not free.covers(need):
                free, ready_at = free.plus(node.attempts[attempt]), max(ready_at, attempt.release_at(now))
                stopped += 0 if attempt.job.free or attempt.stop else attempt.charge.rate
        if not free.covers(need):
            return None
        neighbours = sum(slot.booking is booking for slot in node.slots) if booking.group else 0
        return ready_at, neighbours, stopped, score(request, node, free.gpus - need.gpus), node.name

    best = search(request, nodes, lambda pool: min(filter(None, map(option, pool)), default=None), lambda best: best)
    return BookedSlot(booking, best[-1], shape, best[0]) if best else None


def _collect(site: Site, slot: BookedSlot, now: int) -> None:
    """Takes a slot's GPUs once they are due and idle. Until then it stops the jobs in their way, as late as it can."""
    node, claim = site.nodes[slot.node], slot.claim
    ahead = [other for other in node.promises if other.firm or other.order < claim.order]
    if now >= slot.booking.since and free_now(site, node, claim.job, now, ahead).covers(node.promises[claim]):
        site.drop_booked_slot(slot)
        site.add_booked_slot(
            BookedSlot(slot.booking, node.name, slot.shape, now, node.pick(slot.shape, node.idle_devices()))
        )
    elif now >= min(promises.stop_times(site, claim, now), default=now):
        for victim in promises.victims_due(site, claim, now)[0]:
            reason = f"Its GPUs are booked for {site.tree.path(slot.booking.budget)} from {moment(claim.start_by)}."
            site.preempt(victim, claim.job, reason, now)


def _status(booking: Booking, now: int) -> tuple[BookingState, str]:
    held, claims = booking.held_gpus, [slot for slot in booking.slots if not slot.gpus]
    if held == booking.gpus:
        return BookingState.ACTIVE, ""
    unplaced = booking.unplaced_gpus
    due = max((slot.due for slot in claims), default=0)
    coming = f"{count(booking.gpus - held - unplaced, 'GPU')} will be free by {moment(due)}."
    if now < booking.since:
        return BookingState.PENDING, coming if claims else ""
    missing = f"No node in service has room for {count(unplaced, 'GPU')} of it."
    return BookingState.SHORT, " ".join([coming] * bool(claims) + [missing] * bool(unplaced))


def _times_that_matter(site: Site, booking: Booking, now: int) -> Iterator[int]:
    yield from (booking.since - _lead_time(site), booking.since, booking.until or 0)
    for slot in booking.slots:
        if not slot.gpus:
            yield from promises.stop_times(site, slot.claim, now)
        if closing := site.nodes[slot.node].closing:
            yield closing.empty_by - site.policy.longest_hold_time
    yield from controller_of_booking(site, booking).wake_times(site, booking)
