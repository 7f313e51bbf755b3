"""The core's entry point, `schedule(site, now)`, which makes every scheduling decision."""

from collections.abc import Container

from allot_core.actions.passes import reclaim_for_promised, run_pass
from allot_core.bookings import reserving
from allot_core.bookings.booked_charges import charge_bookings
from allot_core.bookings.booked_placement import place_on_booked_gpus
from allot_core.controllers.registry import controller_of_booking
from allot_core.health.maintenance import review_windows
from allot_core.health.upkeep import advance_upkeep, is_upkeep_due
from allot_core.lifecycle.attempts import review_attempt
from allot_core.lifecycle.extensions import answer_extension
from allot_core.lifecycle.node_lifecycle import review_node
from allot_core.model.groups import Barrier
from allot_core.model.jobs import Attempt, Itinerary, Job
from allot_core.model.nodes import Node
from allot_core.preemption import promises
from allot_core.routing.gates import announce_starts, review_dependencies, review_gate
from allot_core.routing.itineraries import apply_itinerary, refresh_itineraries
from allot_core.state import caps
from allot_core.state.demand import refresh_demand
from allot_core.state.plan import Plan
from allot_core.state.shares import refresh_entitlements
from allot_core.state.site import Site
from allot_core.state.timers import SiteTimer


def schedule(site: Site, now: int) -> Plan:
    """Decides all that can be decided at this instant. The site is left as if the plan had been accepted."""
    _catch_up(site, now)
    announce_starts(site, now)
    refresh_entitlements(site, now)
    caps.enforce_caps(site, now)
    for cluster in site.clusters.values():
        cluster.fair_share.advance(now)

    _run_passes(site, now)
    while site.extensions:
        # A grant moves a standing, which may give a waiting job someone to stop.
        if answer_extension(site, site.extensions.pop(0), now):
            _run_passes(site, now)

    if site.bookings:
        reserving.settle_bookings(site, now)
    if site.bookings or site.booked_charges:
        charge_bookings(site, now)
    if site.itineraries:
        _update_warnings(site, now)
    refresh_demand(site, now)
    plan, site.plan = site.plan, Plan()
    plan.wake_at = next_wake(site, now)
    return plan


def _run_passes(site: Site, now: int) -> None:
    """Runs passes until none decides more. Jobs and caps span clusters, so a decision in one can unblock another."""
    while True:
        before = site.plan.decisions
        moving_in = _serve_bookings(site, now, free_jobs_too=False) if site.bookings else ()
        for cluster in site.clusters.values():
            run_pass(site, cluster, now, moving_in)
        if announce_starts(site, now):
            continue
        if len(site.clusters) == 1 and not site.bookings:
            return
        if site.plan.decisions == before and not _use_what_is_left(site, now, moving_in):
            return


def _catch_up(site: Site, now: int) -> None:
    """Acts on due timers, on node health and on stale itineraries, until none of them sets off another."""
    while True:
        if site.stale_itineraries:
            refresh_itineraries(site, now)
        _act_on_timers(site, now)
        while is_upkeep_due(site):
            advance_upkeep(site, now)
            # A drain sets timers, and what they end may let a repair begin.
            if not _act_on_timers(site, now):
                break
        if not site.stale_itineraries:
            return


def _act_on_timers(site: Site, now: int) -> bool:
    """Reviews the subject of every timer that is due, and returns whether there was any."""
    subject = None
    for subject in site.timers.due(now):
        match subject:
            case Attempt():
                review_attempt(site, subject, now)
            case Node():
                review_node(site, subject, now)
            case Barrier():
                review_dependencies(site, subject, now)
            case Job():
                review_dependencies(site, subject, now)
                review_gate(site, subject, now)
            case Itinerary():
                apply_itinerary(site, subject, now)
                review_gate(site, subject.job, now)
            case SiteTimer.WINDOWS:
                review_windows(site, now)
            case SiteTimer.UPKEEP:
                advance_upkeep(site, now)
            case SiteTimer.CALENDARS:
                site.stale_shares = True
    return subject is not None


def _serve_bookings(site: Site, now: int, *, free_jobs_too: bool) -> list[Job]:
    """Gets bookings their GPUs and starts jobs on them. Returns the jobs for which booked GPUs are coming free."""
    reserving.review_bookings(site, now)
    moving_in = []
    for booking in site.bookings.values():
        if booking.group:
            controller_of_booking(site, booking).reconcile(site, booking, now)
        elif job := place_on_booked_gpus(site, booking, now, free_jobs_too=free_jobs_too):
            moving_in.append(job)
    charge_bookings(site, now)
    caps.enforce_caps(site, now)  # A service starts whatever else its budget holds.
    return moving_in


def _use_what_is_left(site: Site, now: int, moving_in: Container[Job]) -> bool:
    """Preempts for promised jobs in their other clusters, or else lends idle booked GPUs to free jobs.

    It runs once every queue has had its turn, and returns whether it decided anything.
    """
    before = site.plan.decisions
    for promise in [promise for cluster in site.clusters.values() for promise in cluster.promises]:
        job = promise.job
        others = (site.clusters.get(name) for name in job.open_clusters if name != promise.cluster)
        if not promise.firm and any(
            reclaim_for_promised(site, other, job, now, moving_in) for other in others if other
        ):
            return True
    if site.bookings:
        _serve_bookings(site, now, free_jobs_too=True)
    return site.plan.decisions != before


def _update_warnings(site: Site, now: int) -> None:
    """Checks the deadlines of the jobs whose start or promise this plan has changed."""
    plan = site.plan
    promised = [*plan.promises, *(each.promise for each in plan.withdrawals)]
    for job in [each.job for each in plan.starts] + [each.job for each in promised]:
        if job.itinerary and job.id in site.jobs:
            apply_itinerary(site, job.itinerary, now)


def next_wake(site: Site, now: int) -> int | None:
    """Returns when a timer, a step of the standings or a promise next needs `schedule` to be called."""
    timer = site.timers.next_at()
    times = [] if timer is None else [max(timer, now + 1)]
    for cluster in site.clusters.values():
        if cluster.lines or cluster.promises:
            times.append(cluster.fair_share.next_step(now))
        for promise in cluster.promises:
            if times and promise.start_by - cluster.longest_grace >= min(times):
                break
            times += [time for time in promises.stop_times(site, promise, now) if time > now]
    return min(times, default=None)
