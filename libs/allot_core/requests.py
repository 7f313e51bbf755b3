"""What people ask of the site. Each request may be repeated."""

from dataclasses import replace

from allot_core.budgets import BudgetTree
from allot_core.jobs import Cause, Job, JobState, Stop
from allot_core.lifecycle import end_job
from allot_core.site import Site
from allot_core.usage import Lane


def submit(site: Site, job: Job) -> None:
    if job.id not in site.jobs:
        job.queued_at = job.submitted_at
        site.jobs[job.id] = job
        site.enqueue(job)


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
    site.dequeue(job)
    end_job(site, job, JobState.CANCELLED, f"Cancelled by {by}.", now)


def set_held(site: Site, job: Job, held: bool, now: int) -> None:
    """A held job is not started. One that already runs is left alone until it is requeued."""
    if job.held == held:
        return
    if job.promise:
        site.withdraw(job.promise, "it was held")
    site.dequeue(job)
    job.held, job.queued_at = held, now
    site.enqueue(job)


def set_budgets(site: Site, tree: BudgetTree) -> None:
    site.tree = tree
    site.occupied.follow(tree)
    site.claimed.follow(tree)
    for cluster in site.clusters.values():
        cluster.follow(tree)
    site.stale_shares = True


def move_job(site: Site, job: Job, budget: str, now: int) -> None:
    """Charge another leaf from now on. The job keeps its age, its protection and its promise."""
    if job.free or job.budget == budget:
        return
    attempt, promise = job.attempt, job.promise
    site.dequeue(job)
    site.drop_promise(job)
    if attempt:
        site.remove_attempt(attempt)
    job.budget = budget
    if attempt:
        old = attempt.charge
        attempt.charge = replace(
            old,
            budget=budget,
            part=old.part + 1,
            since=now,
            granted_until=max(old.granted_until, now),
            lane=Lane.ORDINARY,
        )
        site.close_charge(old, now)
        site.open_charge(attempt.charge)
        site.add_attempt(attempt)
        site.timers.set(attempt, now)
    if promise:
        site.add_promise(promise)
    site.enqueue(job)
