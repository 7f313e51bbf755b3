"""Raises a job's priority as its deadline nears, and warns its owner when it will be late."""

from allot_core.base.formatting import moment
from allot_core.model.jobs import Job
from allot_core.routing.preferences import about, time_left
from allot_core.state.site import Site

_STEPS_OF_SLACK = (32, 16, 8, 4, 2, 1)


def latest_safe_start(site: Site, job: Job) -> int | None:
    """Returns the latest start that leaves time for the queue, and for a run half as long again as expected."""
    if job.wishes.deadline is None:
        return None
    return job.wishes.deadline - time_left(site, job) * 3 // 2 - site.policy.deadline_margin


def rising_times(site: Site, job: Job) -> list[int]:
    """Returns the times at which the job's priority rises by one. Its slack halves from each to the next."""
    if job.wishes.deadline is None:
        return []
    last_start = job.wishes.deadline - time_left(site, job)
    return [last_start - steps * site.policy.deadline_step for steps in _STEPS_OF_SLACK]


def warning_times(site: Site, job: Job) -> list[int]:
    deadline = job.wishes.deadline
    return [] if deadline is None else [deadline - time_left(site, job) + 1, deadline + 1]


def warning_for(site: Site, job: Job, now: int) -> str:
    """Returns a warning that the job will miss its deadline, or an empty string while it can still meet it."""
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
