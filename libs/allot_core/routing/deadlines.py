"""A job's deadline: how far it rises for it, and when it is told that it will be late."""

from allot_core.base.formatting import moment
from allot_core.model.jobs import Job
from allot_core.routing.preferences import about, time_left
from allot_core.state.site import Site

_STEPS_OF_SLACK = (32, 16, 8, 4, 2, 1)


def latest_safe_start(site: Site, job: Job) -> int | None:
    """It leaves time for the queue, and for a run that is half as long again."""
    if job.wishes.deadline is None:
        return None
    return job.wishes.deadline - time_left(site, job) * 3 // 2 - site.policy.deadline_margin


def rising_times(site: Site, job: Job) -> list[int]:
    """At each, its slack has halved and its priority rises by one."""
    if job.wishes.deadline is None:
        return []
    last_start = job.wishes.deadline - time_left(site, job)
    return [last_start - steps * site.policy.deadline_step for steps in _STEPS_OF_SLACK]


def warning_times(site: Site, job: Job) -> list[int]:
    deadline = job.wishes.deadline
    return [] if deadline is None else [deadline - time_left(site, job) + 1, deadline + 1]


def warning_for(site: Site, job: Job, now: int) -> str:
    """Empty while it can make it."""
    if (deadline := job.wishes.deadline) is None:
        return ""
    if now > deadline:
        return f"It has missed its deadline of {moment(deadline)}, and goes on."
    left = time_left(site, job)
    start = job.attempt.started_at if job.attempt else max(now, job.wishes.not_before or 0)
    needs = f"it needs an estimated {about(left)}, which means starting by {moment(deadline - left)}"
    if start + left > deadline:
        return f"It cannot meet its deadline of {moment(deadline)}: {needs}."
    if job.promise and job.promise.start_by + left > deadline:
        return (
            f"It will miss its deadline of {moment(deadline)} unless GPUs come free early: "
            f"{needs}, and is promised a start by {moment(job.promise.start_by)}."
        )
    return ""
