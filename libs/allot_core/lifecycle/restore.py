"""Puts stored state back into a new `Site`, so that it decides exactly as one that had never stopped."""

from collections.abc import Iterable, Sequence

from allot_core.base.usage import Charge, Span
from allot_core.model.booked_slots import BookedSlot, Booking
from allot_core.model.groups import Barrier
from allot_core.model.health_records import Rollout
from allot_core.model.job_states import Gate
from allot_core.model.jobs import Attempt, Job, Promise
from allot_core.routing.dependencies import start_waiting
from allot_core.routing.flexible_hours import count_slot
from allot_core.state.plan import Plan
from allot_core.state.site import Site
from allot_core.state.timers import SiteTimer


def restore_entitlement(site: Site, span: Span) -> None:
    assert span.budget is not None
    cluster = site.clusters[span.cluster]
    cluster.fair_share.open_entitlement(span)
    if span.until is None:
        cluster.entitlements[span.budget] = span
    else:
        cluster.fair_share.close_entitlement(span)


def restore_demand(site: Site, span: Span) -> None:
    """Restores a leaf's present demand. The span must be open, since closed ones affect no decision."""
    assert span.budget is not None
    site.clusters[span.cluster].demands[span.budget] = span


def restore_charges(site: Site, charges: Sequence[Charge]) -> None:
    for name, cluster in site.clusters.items():
        cluster.fair_share.enter_past(each for each in charges if each.cluster == name and each.until is not None)
    for charge in charges:
        if charge.until is None:
            site.clusters[charge.cluster].fair_share.open_charge(charge)


def restore_booking(site: Site, booking: Booking, slots: Iterable[BookedSlot]) -> None:
    """Restores a booking with its slots. Bookings must be restored before the jobs that run on them."""
    site.bookings[booking.id] = booking
    for slot in slots:
        site.add_booked_slot(slot)


def restore_job(site: Site, job: Job, attempt: Attempt | None, promise: Promise | None) -> None:
    site.jobs[job.id] = job
    if attempt:
        site.add_attempt(attempt)
        site.timers.set(attempt, 0)
    if promise:
        site.add_promise(promise)
    if alarm := job.retry_at if job.gate is Gate.RETRY else job.truce_until:
        site.timers.set(job, alarm)
    if group := site.groups.get(job.group):
        group.restore(job)
    if job.itinerary:
        site.itineraries[job.itinerary] = None
        count_slot(site, job.itinerary.slot, 1)
    start_waiting(site, job, job.awaited)
    site.enqueue(job)


def restore_barrier(site: Site, barrier: Barrier) -> None:
    site.barriers[barrier.id] = barrier
    start_waiting(site, barrier, barrier.awaited)


def restore_rollout(site: Site, rollout: Rollout) -> None:
    site.rollouts[rollout.id] = rollout
    site.timers.set(SiteTimer.UPKEEP, 0)


def finish_restoring(site: Site) -> None:
    """Forgets the changes that restoring has recorded. They need no saving, and give no promise an earlier start."""
    site.plan = Plan()
    for cluster in site.clusters.values():
        cluster.opened = 0


def restore_rescue(site: Site, cluster: str, leaf: str, at: int) -> None:
    """Restores when a leaf last had a starving job started, which may be earlier than any restored charge."""
    site.clusters[cluster].fair_share.last_rescued[leaf] = at
