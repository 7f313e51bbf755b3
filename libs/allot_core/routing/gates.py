"""Keeps a queued job from being scheduled while it has a gate, and ends jobs together with their dependents.

A gate is a dependency, a group's limit, the pause before a retry, a start time, or one that the job's controller sets.
"""

from collections import deque

from allot_core.controllers.registry import controller_of
from allot_core.model.dependencies import Dependency
from allot_core.model.groups import Barrier, Group
from allot_core.model.job_states import Gate, JobState
from allot_core.model.jobs import Job
from allot_core.routing import dependencies
from allot_core.routing.dependencies import NO_STARTS, Results, Starts, Waiter
from allot_core.routing.itineraries import apply_itinerary, end_itinerary, itinerary_gate, plan_itinerary
from allot_core.state.site import Site

_Ending = tuple[Job, JobState, str]


def review_gate(site: Site, job: Job, now: int) -> None:
    """Works out a queued job's gate anew, and puts the job in the queue or takes it out accordingly."""
    if job.state is not JobState.QUEUED:
        return
    if job.itinerary:
        apply_itinerary(site, job.itinerary, now)
    gate = _own_gate(job, now)
    if gate is Gate.RETRY:
        site.timers.set(job, job.retry_at)
    if group := site.groups.get(job.group):
        if gate or job.held:
            group.leave(job)
        elif not group.ask_for_place(job):
            gate = Gate.GROUP_LIMIT
    _set_gate(site, job, gate, now)
    if group:
        _fill_places(site, group, now)


def depend(site: Site, job: Job, earlier: Results, starts: Starts, now: int) -> None:
    """Have a job wait for what it names in `after`. `earlier` must hold those of them that ended in earlier plans."""
    if unmet := dependencies.wait_for(site, job, job.after, earlier, starts, now):
        return end_job(site, job, JobState.CANCELLED, unmet, now)
    plan_itinerary(site, job, now)
    return review_gate(site, job, now)


def add_barrier(
    site: Site, barrier_id: str, after: tuple[Dependency, ...], earlier: Results, now: int, starts: Starts = NO_STARTS
) -> None:
    """Adds a barrier, which waits for a long list of jobs on behalf of a group's members, unless it exists.

    Call it after each submission of jobs that wait for it, since a barrier is forgotten as soon as its outcome is
    known.
    """
    if barrier_id not in site.barriers:
        barrier = site.barriers[barrier_id] = Barrier(barrier_id)
        unmet = dependencies.wait_for(site, barrier, after, earlier, starts, now)
        _end_jobs(site, _review_barrier(site, barrier, unmet, now), now)


def review_dependencies(site: Site, waiter: Waiter, now: int) -> None:
    """Lets a job or a barrier go on if a delay has passed, or if a change of name has left it a singleton."""
    if dependencies.look_again(site, waiter, now):
        _end_jobs(site, _go_on(site, waiter, None, now), now)


def announce_starts(site: Site, now: int) -> bool:
    """Tells the dependents of the jobs and groups that have just started, and returns whether there were any."""
    has_told = bool(site.just_started)
    while site.just_started:
        _end_jobs(site, _tell_dependents(site, site.just_started.pop(), None, now), now)
    return has_told


def set_group_limit(site: Site, group: Group, limit: int | None, now: int) -> None:
    """Changes how many members may be in line or running. Those that run go on, even if they are too many."""
    for job in group.set_limit(limit):
        _set_gate(site, job, Gate.GROUP_LIMIT, now)
    _fill_places(site, group, now)
    for job in site.jobs.values():  # The stored explanation of each names the limit.
        if job.gate is Gate.GROUP_LIMIT and job.group == group.id:
            site.touch(job)


def end_job(site: Site, job: Job, state: JobState, note: str, at: int) -> None:
    """Ends a job, and cancels the jobs that waited for it to end differently."""
    _end_jobs(site, [(job, state, note)], at)


def _end_jobs(site: Site, first: list[_Ending], at: int) -> None:
    """Ends jobs and their dependents. A chain of dependencies may be long, so this does not recurse."""
    endings = deque(first)
    while endings:
        job, state, note = endings.popleft()
        if job.id not in site.jobs:
            continue
        for ended, result in _close(site, job, state, note, at).items():
            site.plan.results[ended] = result
            endings += _tell_dependents(site, ended, result, at)


def _tell_dependents(
    site: Site, subject: str, result: JobState | None, at: int, why: str | None = None
) -> list[_Ending]:
    """Returns the dependents that can never run now that this has started or, with a `result`, ended.

    `why` replaces the usual message.
    """
    endings: list[_Ending] = []
    for waiter in site.dependents.pop(subject, ()):
        before = waiter.awaited
        unmet = dependencies.tell(site, waiter, subject, result, at)
        if waiter.awaited != before:
            endings += _go_on(site, waiter, unmet and (why or unmet), at)
    return endings


def _go_on(site: Site, waiter: Waiter, unmet: str | None, at: int) -> list[_Ending]:
    """Acts on a change in what a job or a barrier waits for. Returns the jobs that can never run."""
    if isinstance(waiter, Barrier):
        return _review_barrier(site, waiter, unmet, at)
    if unmet:
        # It stays gated until it is ended, whatever else it is told meanwhile.
        dependencies.stop_waiting(site, waiter)
        return [(waiter, JobState.CANCELLED, unmet)]
    site.touch(waiter)
    if not waiter.awaited:
        plan_itinerary(site, waiter, at)
    review_gate(site, waiter, at)
    return []


def _review_barrier(site: Site, barrier: Barrier, unmet: str | None, at: int) -> list[_Ending]:
    site.plan.changes.barriers[barrier.id] = barrier
    if barrier.awaited and not unmet:
        return []
    dependencies.stop_waiting(site, barrier)
    del site.barriers[barrier.id]
    return _tell_dependents(site, barrier.id, JobState.CANCELLED if unmet else JobState.SUCCEEDED, at, unmet)


def _close(site: Site, job: Job, state: JobState, note: str, at: int) -> Results:
    """Takes one job out of the site. Returns its result, and also its group's if it was the last member."""
    if job.promise:
        site.withdraw(job.promise, "it has ended")
    site.dequeue(job)
    dependencies.stop_waiting(site, job)
    site.namesakes.remove(job)
    if not job.attempts:
        site.note_first_start(job)
    job.state, job.note, job.ended_at, job.gate = state, note, at, None
    del site.jobs[job.id]
    site.timers.set(job, None)
    if job.itinerary:
        end_itinerary(site, job.itinerary, at)
    if (group := site.groups.get(job.group)) is None:
        return {job.id: state}
    group.remove(job)
    _fill_places(site, group, at)
    return {job.id: state} if group.live else {job.id: state, group.id: site.groups.pop(group.id).result}


def _own_gate(job: Job, now: int) -> Gate | None:
    if job.awaited:
        return Gate.DEPENDENCY
    return controller_of(job).gate(job, Gate.RETRY if now < job.retry_at else itinerary_gate(job))


def _set_gate(site: Site, job: Job, gate: Gate | None, now: int) -> None:
    if gate is not job.gate:
        if job.promise:
            site.withdraw(job.promise, "its owner changed it")
        site.dequeue(job)
        job.gate, job.queued_at, job.waiting_since = gate, max(now, job.queued_at), max(now, job.waiting_since)
        site.enqueue(job)
        if job.itinerary:
            apply_itinerary(site, job.itinerary, now)


def _fill_places(site: Site, group: Group, now: int) -> None:
    while job := group.admit_next():
        _set_gate(site, job, None, now)
