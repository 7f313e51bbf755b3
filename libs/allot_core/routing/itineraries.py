"""Plans in which clusters a job may start and from when, which is its itinerary, and follows that plan over time."""

import math
from collections.abc import Sequence

from allot_core.admission.residency import Rule, permitted, rules_for, why_nowhere
from allot_core.base.formatting import moment
from allot_core.base.geography import NO_WISHES
from allot_core.base.policy import HOUR, MINUTE
from allot_core.model.job_states import Gate
from allot_core.model.jobs import Itinerary, Job
from allot_core.routing import deadlines
from allot_core.routing.flexible_hours import choose_hours, count_slot
from allot_core.routing.preferences import Offer, offer_of, time_left
from allot_core.state.site import Site

_MOST_OFFERS_SHOWN = 4


def needs_itinerary(site: Site, job: Job) -> bool:
    tree = site.tree
    if job.wishes is not NO_WISHES and (job.wishes.sponsor in tree.resident or any(job.wishes[:-1])):
        return True
    is_weighed = site.geography.is_weighed and len(job.clusters) > 1
    return is_weighed or job.budget in tree.resident or job.budget in tree.shortest_first


def plan_itinerary(site: Site, job: Job, now: int, ran_in: str | None = None) -> None:
    """Plans a job's itinerary anew, if it needs one. It takes effect only with `apply_itinerary`."""
    if (itinerary := job.itinerary) is None:
        if not needs_itinerary(site, job):
            return
        itinerary = job.itinerary = Itinerary(job)
        site.itineraries[itinerary] = None
    count_slot(site, itinerary.slot, -1)
    itinerary.ran_in, itinerary.slot, itinerary.counts_on = ran_in or itinerary.ran_in, None, None
    rules, earliest = _rules(site, job), max(now, job.wishes.not_before or 0)
    site.touch(job)
    if not (clusters := permitted(site.geography, rules, job.clusters)):
        remedy = f"`allot change {job.id}` gives it other clusters."
        itinerary.openings, itinerary.reason = {}, f"{why_nowhere(site.geography, rules, job.clusters)} {remedy}"
        return
    site.dequeue(job)  # It does not wait behind itself.
    offers = [offer_of(site, name, job, itinerary.ran_in, earliest, now) for name in clusters]
    site.enqueue(job)
    offers.sort(key=lambda offer: offer.weight)
    said = [
        f"It is not to start before {moment(earliest)}." if earliest > now else "",
        f"It stays in {' or '.join(clusters)}: {', and '.join(map(str, rules))}." if rules else "",
        _shift(site, itinerary, offers, earliest, now) or _weigh(site, itinerary, offers, earliest),
    ]
    itinerary.reason = " ".join(filter(None, said))
    if job.promise and job.promise.cluster in itinerary.openings:
        itinerary.openings[job.promise.cluster] = now  # A mere preference withdraws no promise.


def apply_itinerary(site: Site, itinerary: Itinerary, now: int) -> None:
    """Opens the clusters whose time has come, raises the priority for a deadline, and sets the timer for the next
    change.
    """
    job, times = itinerary.job, deadlines.warning_times(site, itinerary.job)
    if job.attempt is None:
        clusters = tuple(name for name, opens_at in itinerary.openings.items() if opens_at <= now)
        rises, (length, patient_until) = deadlines.rising_times(site, job), _length(site, job)
        _take_place(site, job, clusters, sum(time <= now for time in rises), length if now < patient_until else 0)
        times += [*itinerary.openings.values(), *rises, patient_until]
    if (warning := deadlines.warning_for(site, job, now)) != itinerary.warning:
        itinerary.warning, itinerary.late_since = warning, (itinerary.late_since or now) if warning else None
        site.touch(job)
    site.timers.set(itinerary, min((time for time in times if time > now), default=None))


def itinerary_gate(job: Job) -> Gate | None:
    if job.open_clusters or not job.itinerary:
        return None
    if not job.itinerary.openings:
        return Gate.RESIDENCY
    return Gate.FLEXIBLE if job.itinerary.slot else Gate.NOT_BEFORE


def end_itinerary(site: Site, itinerary: Itinerary, at: int) -> None:
    del site.itineraries[itinerary]
    count_slot(site, itinerary.slot, -1)
    site.timers.set(itinerary, None)
    if at <= (itinerary.job.wishes.deadline or 0):
        itinerary.warning, itinerary.late_since = "", None


def refresh_itineraries(site: Site, now: int) -> None:
    """Plans the outdated itineraries again, after the rules may have changed or a node has left service."""
    site.stale_itineraries, tree = False, site.tree
    is_general = tree.resident or tree.shortest_first or site.geography.is_weighed
    for job in site.jobs.values() if is_general else [itinerary.job for itinerary in site.itineraries]:
        if _is_outdated(site, job):
            plan_itinerary(site, job, now)
            if job.attempt:
                site.timers.set(job.attempt, now)
        if job.itinerary:
            site.timers.set(job.itinerary, now)


def _is_outdated(site: Site, job: Job) -> bool:
    if (itinerary := job.itinerary) is None:
        return needs_itinerary(site, job)
    if itinerary.openings.keys() != set(permitted(site.geography, _rules(site, job), job.clusters)):
        return True
    if job.attempt or not itinerary.counts_on or len(job.open_clusters) == len(itinerary.openings):
        return False
    cluster = site.clusters.get(itinerary.counts_on)
    return cluster is None or not cluster.could_hold_in_service(job.shape)


def _rules(site: Site, job: Job) -> list[Rule]:
    return rules_for(site.geography, site.tree, job.budget, job.wishes)


def _weigh(site: Site, itinerary: Itinerary, offers: Sequence[Offer], earliest: int) -> str:
    """Sets when each cluster opens to the job, and returns the sentence that says so.

    A cluster opens at once if starting there beats waiting for the best one. Otherwise it opens when the job has waited
    for as long as the difference is worth, so that a wrong estimate costs no more than that.
    """
    per_hour, safe = site.geography.weights.wait, deadlines.latest_safe_start(site, itinerary.job)

    def in_all(offer: Offer) -> float:
        return offer.weight + (offer.wait if math.isinf(offer.wait) else per_hour * offer.wait)

    def opening(offer: Offer) -> int:
        if offer.weight <= in_all(best):
            return earliest
        delay = min((offer.weight - best.weight) / per_hour * HOUR if per_hour else math.inf, site.policy.starvation)
        return max(earliest, round(min(earliest + delay, math.inf if safe is None else safe)))

    best = min(offers, key=in_all)
    itinerary.openings, itinerary.counts_on = {offer.cluster: opening(offer) for offer in offers}, best.cluster
    if len(offers) == 1:
        return ""
    shown = (
        f"{offer}{f' from {moment(at)}' if (at := itinerary.openings[offer.cluster]) > earliest else ''}"
        for offer in offers[:_MOST_OFFERS_SHOWN]
    )
    more = f"; and {len(offers) - _MOST_OFFERS_SHOWN} more" if offers[_MOST_OFFERS_SHOWN:] else ""
    return f"In the order of its preference, it accepts {'; '.join(shown)}{more}."


def _shift(site: Site, itinerary: Itinerary, offers: Sequence[Offer], earliest: int, now: int) -> str:
    """Plans the hours of a flexible job and returns the reason.

    Returns an empty string for other jobs, or if no hours are left.
    """
    job = itinerary.job
    if not job.wishes.flexible:
        return ""
    if (latest := deadlines.latest_safe_start(site, job)) is None:
        latest = max(job.submitted_at, job.wishes.not_before or 0) + site.policy.flexible_horizon
    shares = [site.clusters[offer.cluster].fair_share for offer in offers if offer.cluster in site.clusters]
    for fair_share in shares:
        fair_share.advance(now)
    if job.wishes.deadline and job.budget and all(fair_share.standing(job.budget) > 1 for fair_share in shares):
        latest = (earliest + latest) // 2  # A budget that has had its share may wait long for more.
    if latest <= earliest or not (choice := choose_hours(site, job, offers, earliest, latest)):
        return ""
    itinerary.slot, itinerary.counts_on = choice.slot, choice.slot.cluster
    count_slot(site, choice.slot, 1)
    others = {offer.cluster: latest for offer in offers if offer.cluster != choice.slot.cluster}
    itinerary.openings = {choice.slot.cluster: choice.slot.since} | others
    return f"{choice.reason}{f' From {moment(latest)} it takes any of its clusters.' if others else ''}"


def _length(site: Site, job: Job) -> tuple[int, int]:
    """Returns the order of magnitude of a job's expected run, and until when shorter jobs may pass it.

    They may do so for as long as it is expected to run.
    """
    if job.budget not in site.tree.shortest_first:
        return 0, 0
    left = job.forecast - job.ran_for if job.forecast and not job.wishes.estimate else time_left(site, job)
    # One that has outrun its estimate is likely to go on for as long again.
    left = left if left > 0 else job.ran_for
    return 1 + (left // MINUTE).bit_length(), job.queued_at + min(left, site.policy.starvation)


def _take_place(site: Site, job: Job, clusters: tuple[str, ...], urgency: int, length: int) -> None:
    if job.promise and job.promise.cluster not in clusters:
        site.withdraw(job.promise, f"it may no longer run on {job.promise.cluster}")
    if (clusters, urgency, length) != (job.open_clusters, job.urgency, job.length):
        site.dequeue(job)
        job.open_clusters, job.urgency, job.length = clusters, urgency, length
        job.derive()
        site.enqueue(job)
        if job.promise:
            site.clusters[job.promise.cluster].forget(job.budget)
