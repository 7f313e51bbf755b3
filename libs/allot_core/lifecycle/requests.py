"""Applies what people ask for: submitting, changing, holding and cancelling jobs, and editing budgets.

Repeating a request does no harm.
"""

from dataclasses import replace

from allot_core.base.usage import Lane
from allot_core.model.budgets import BudgetTree
from allot_core.model.endings import Cause, Stop
from allot_core.model.job_changes import Extension, Terms
from allot_core.model.job_states import JobState
from allot_core.model.jobs import Job
from allot_core.routing.dependencies import NO_STARTS, Results, Starts
from allot_core.routing.gates import depend, end_job, review_dependencies, review_gate
from allot_core.routing.itineraries import plan_itinerary
from allot_core.state.site import Site


def submit(site: Site, job: Job, earlier: Results | None = None, starts: Starts = NO_STARTS) -> None:
    """Queues a new job.

    Its group, if it has one, must be in `site.groups`. `earlier` holds the results of the jobs that it depends on and
    that have already ended, and `starts` the times of those whose start it depends on.
    """
    if job.id in site.jobs:
        return
    job.queued_at = job.waiting_since = job.submitted_at
    site.jobs[job.id] = job
    site.namesakes.add(job)
    if group := site.groups.get(job.group):
        group.add(job)
    site.enqueue(job)
    depend(site, job, earlier or {}, starts, job.submitted_at)


def change(site: Site, job: Job, terms: Terms, earlier: Results, now: int, starts: Starts = NO_STARTS) -> None:
    """Gives a job new terms.

    It keeps its age, but loses a promise that was made on the old ones. A job that has started takes them at its next
    attempt.
    """
    job.next_terms = None if terms == job.terms or not job.attempt else terms
    if terms == job.terms or job.attempt:
        return
    if job.promise:
        site.withdraw(job.promise, "its owner changed it")
    site.dequeue(job)
    before, job.terms = job.terms, terms
    site.enqueue(job)
    if terms.after != before.after:
        depend(site, job, earlier, starts, now)
    else:
        plan_itinerary(site, job, now)
        review_gate(site, job, now)


def rename(site: Site, job: Job, name: str, now: int) -> None:
    """Gives a job another name, which decides the singletons that it waits for and those that wait for it."""
    if name != job.name:
        site.namesakes.remove(job)
        job.name = name
        site.namesakes.add(job)
    # A scheduler that has just been rebuilt has the new name already, and what was awaited under the old one.
    for waiter in (*site.dependents.get(job.group or job.id, ()), job):
        review_dependencies(site, waiter, now)


def want_attempts(site: Site, job: Job, attempts: int, now: int) -> None:
    """Wakes or parks a session, by setting the number of attempts that its owner wants it to have had."""
    job.wanted_attempts = attempts
    if job.attempt and job.attempts > attempts:
        site.stop(job.attempt, Stop(Cause.PARKED, now, "Its owner stopped it."))
    review_gate(site, job, now)


def cancel(site: Site, job: Job, by: str, now: int) -> None:
    if job.cancelled or job.id not in site.jobs:
        return
    job.cancelled = True
    site.touch(job)
    if job.attempt:
        site.stop(job.attempt, Stop(Cause.CANCELLED, now, f"Cancelled by {by}."))
        return
    if job.promise:
        site.withdraw(job.promise, "it was cancelled")
    end_job(site, job, JobState.CANCELLED, f"Cancelled by {by}.", now)


def extend(site: Site, extension: Extension) -> None:
    """Queues a request for longer protection.

    It is answered after the waiting jobs have had their turn, so that it cannot get ahead of their promises.
    """
    site.extensions.append(extension)


def set_held(site: Site, job: Job, held: bool, now: int) -> None:
    """Holds or releases a job.

    A held job is not started, and one that already runs is left alone until it is requeued.
    """
    if job.held == held:
        return
    if job.promise:
        site.withdraw(job.promise, "it was held")
    site.dequeue(job)
    job.held, job.queued_at = held, now
    site.enqueue(job)
    if not (held or job.attempt):
        plan_itinerary(site, job, now)
    review_gate(site, job, now)


def set_budgets(site: Site, tree: BudgetTree) -> None:
    site.tree = tree
    for tally in (site.occupied, site.claimed, site.booked):
        tally.follow(tree)
    for cluster in site.clusters.values():
        cluster.follow(tree)
    site.stale_shares = site.stale_itineraries = True


def set_forecast(site: Site, job: Job, run_time: int | None, now: int) -> None:
    if run_time != job.forecast:
        job.forecast = run_time
        if job.itinerary:
            review_gate(site, job, now)


def move_job(site: Site, job: Job, budget: str, at: int) -> None:
    """Charge another leaf from `at` on, which may be past. The job keeps its age, its protection and its promise."""
    if job.next_terms and job.next_terms.budget:
        job.next_terms = job.next_terms._replace(budget=budget)
    if job.free or job.budget == budget:
        return
    attempt, promise = job.attempt, job.promise
    site.dequeue(job)
    site.drop_promise(job)
    if attempt:
        site.remove_attempt(attempt)
    job.budget, site.stale_itineraries = budget, True
    if attempt:
        old, at = attempt.charge, max(at, attempt.charge.since)
        attempt.earlier_charges += (old,)
        attempt.charge = replace(
            old,
            budget=budget,
            part=old.part + 1,
            since=at,
            granted_until=max(old.granted_until, at),
            lane=Lane.ORDINARY,
        )
        site.close_charge(old, at)
        site.open_charge(attempt.charge)
        site.add_attempt(attempt)
        site.timers.set(attempt, at)
    if promise:
        site.add_promise(promise)
    site.enqueue(job)
