"""Charges a booking for the GPUs that it holds, less those that a charged job on them pays for itself.

What the booking holds and what a job pays for are separate intervals. Either can be cut short when its end is heard of
late, and the sum is right in whichever order that happens.
"""

from collections.abc import Iterable, Iterator

from allot_core.base.resources import charge_rate
from allot_core.base.usage import BookedCharge, Charge, Lane, Span
from allot_core.model.booked_slots import Booking
from allot_core.model.jobs import Attempt
from allot_core.model.nodes import Node
from allot_core.state.demand import LATE
from allot_core.state.site import Site


def charge_bookings(site: Site, now: int) -> None:
    """Opens and closes intervals, so that the open ones match what bookings hold now."""
    credits = (each for each in site.booked_charges if each.until is None and each.credit_for in site.jobs_set_aside)
    frozen = sorted(credits, key=lambda each: each.credit_for) if site.jobs_set_aside else []
    wanted = {
        (booking.id, name, job_id): (booking, rate)
        for booking in site.bookings.values()
        for name in sorted({slot.node for slot in booking.slots if slot.gpus})
        for job_id, rate in _rates(site.nodes[name], booking, frozen)
        if rate
    }
    for charge in [each for each in site.booked_charges if each.until is None]:
        key = charge.booking, charge.node, charge.credit_for
        if key in wanted and wanted[key][1] == charge.rate:
            del wanted[key]
        else:
            _end(site, [charge], now, now)
    site.booked_charges = [each for each in site.booked_charges if _may_change(site, each)]
    for (_, node, job_id), (booking, rate) in wanted.items():
        charge = booked_charge(Span(booking.cluster, booking.budget, rate, now, None), booking.id, node, job_id)
        site.open_charge(charge)
        _add(site, charge)


def booked_charge(span: Span, booking: str, node: str, credit_for: str) -> BookedCharge:
    times = span.rate, span.since, span.until
    return BookedCharge(
        span.cluster, span.budget, *times, "", 0, 0, "", Lane.ORDINARY, span.since, booking, node, credit_for
    )


def restore_booked_charges(site: Site, charges: Iterable[Charge]) -> None:
    """Restores the charges of bookings. The next plan forgets those that can no longer change."""
    for charge in charges:
        if isinstance(charge, BookedCharge):
            _add(site, charge)


def _add(site: Site, charge: BookedCharge) -> None:
    site.booked_charges.append(charge)
    if charge.until is None:
        _count(site, charge, 1)


def booking_ended(site: Site, booking: Booking, at: int, now: int) -> None:
    _end(site, (each for each in site.booked_charges if each.booking == booking.id), at, now)


def attempt_ended(site: Site, attempt: Attempt, at: int, now: int) -> None:
    """Ends the credit for an attempt, so that its booking pays for those GPUs again."""
    _end(site, (each for each in site.booked_charges if each.credit_for == attempt.job.id), at, now)


def node_lost(site: Site, node: Node, at: int, now: int) -> None:
    """Ends the charges on a lost node at its last sign of life, as is done for attempts."""
    _end(site, (each for each in site.booked_charges if each.node == node.name), at, now)


def _rates(node: Node, booking: Booking, frozen: Iterable[BookedCharge]) -> Iterator[tuple[str, int]]:
    """Yields the rate of what the booking holds on a node, with an empty job id, and then the credit for each charged
    job.

    The `frozen` credits are those of jobs that the scheduler has set aside, which the node no longer lists.
    """
    slots = (need for slot, need in node.slots.items() if slot.booking is booking and slot.gpus)
    left = sum(charge_rate(need, node.hardware) for need in slots)
    yield "", left
    paid = {each.credit_for: -each.rate for each in frozen if (each.booking, each.node) == (booking.id, node.name)}
    for attempt, replica in sorted(node.booked_replicas(booking), key=lambda pair: pair[0].job.serial):
        if not (job := attempt.job).free:
            paid[job.id] = paid.get(job.id, 0) + charge_rate(replica.need, node.hardware)
    for job_id, rate in paid.items():
        left -= (credit := min(rate, left))
        yield job_id, -credit


def _end(site: Site, charges: Iterable[BookedCharge], at: int, now: int) -> None:
    for charge in charges:
        since, until = max(at, charge.since), now if charge.until is None else charge.until
        if until - since >= LATE:
            site.plan.changes.corrections.append(Span(charge.cluster, charge.budget, -charge.rate, since, until))
        if charge.until is None:
            _count(site, charge, -1)
        site.close_charge(charge, at)


def _count(site: Site, charge: BookedCharge, sign: int) -> None:
    site.unused_bookings[charge.cluster, charge.budget] += sign * charge.rate
    site.stale_demand.add(charge.budget)


def _may_change(site: Site, charge: BookedCharge) -> bool:
    """Says whether a charge is open, or its job or its node may yet turn out to have ended sooner."""
    if charge.until is None:
        return True
    job, node = site.jobs.get(charge.credit_for), site.nodes.get(charge.node)
    is_unconfirmed = node is not None and node.seen_at is not None and node.seen_at < charge.until
    return charge.since < charge.until and (is_unconfirmed or bool(job and job.attempt))
