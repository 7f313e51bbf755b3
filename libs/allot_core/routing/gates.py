"""Keeps a queued job from being scheduled while it has a gate, and ends jobs together with their dependents.

A gate is a dependency, a group's limit, the pause before a retry, a start time, or one that the job's controller sets.
"""

from collections import deque
from collections.abc import Mapping

from allot_core.controllers.registry import controller_of
from allot_core.model.groups import Barrier, Group
from allot_core.model.jobs import Dependency, Gate, Job, JobState, When
from allot_core.routing.itineraries import apply_itinerary, end_itinerary, itinerary_gate, plan_itinerary
from allot_core.state.site import Site

Results = Mapping[str, JobState]
"""Maps the id of each job or group that has ended to its final state."""
_Ending = tuple[Job, JobState, str]

_MEETS = {
    When.SUCCESS: {JobState.SUCCEEDED},
    When.FAILURE: {JobState.FAILED, JobState.PREEMPTED},
    When.END: set(JobState),
}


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


def depend(site: Site, job: Job, earlier: Results, now: int) -> None:
    """Have a job wait for what it names in `after`. `earlier` must hold those of them that ended in earlier plans."""
    if unmet := _wait_for(site, job, job.after, earlier):
        return end_job(site, job, JobState.CANCELLED, unmet, now)
    plan_itinerary(site, job, now)
    return review_gate(site, job, now)


def add_barrier(site: Site, barrier_id: str, after: tuple[Dependency, ...], earlier: Results, now: int) -> None:
    """Adds a barrier, which waits for a long list of jobs on behalf of a group's members, unless it exists.

    Call it after each submission of jobs that wait for it, since a barrier is forgotten as soon as its outcome is
    known.
    """
    if barrier_id not in site.barriers:
        barrier = site.barriers[barrier_id] = Barrier(barrier_id)
        _end_jobs(site, _review_barrier(site, barrier, _wait_for(site, barrier, after, earlier), now), now)


def start_waiting(site: Site, waiter: Job | Barrier, awaited: tuple[Dependency, ...]) -> None:
    waiter.awaited = awaited
    for dependency in awaited:
        site.dependents.setdefault(dependency.id, {})[waiter] = None


def end_job(site: Site, job: Job, state: JobState, note: str, at: int) -> None:
    """Ends a job, and cancels the jobs that waited for it to end differently."""
    _end_jobs(site, [(job, state, note)], at)


def _wait_for(site: Site, waiter: Job | Barrier, after: tuple[Dependency, ...], earlier: Results) -> str | None:
    """Registers the dependencies that are still open.

    Returns why the waiter can never run, if that is known already.
    """
    _stop_waiting(site, waiter)
    awaited = []
    for dependency in after:
        is_live = dependency.id in site.jobs or dependency.id in site.groups
        result = None if is_live else site.plan.results.get(dependency.id) or earlier.get(dependency.id)
        if result is None:
            awaited.append(dependency)
        elif result not in _MEETS[dependency.when]:
            return _unmet(dependency, result)
    start_waiting(site, waiter, tuple(awaited))
    return None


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


def _tell_dependents(site: Site, ended: str, result: JobState, at: int, why: str | None = None) -> list[_Ending]:
    """Returns the dependents that can never run now that this has ended. `why` replaces the usual message."""
    endings: list[_Ending] = []
    for waiter in site.dependents.pop(ended, ()):
        unmet = [each for each in waiter.awaited if each.id == ended and result not in _MEETS[each.when]]
        note = (why or _unmet(unmet[0], result)) if unmet else None
        if not note:
            waiter.awaited = tuple(each for each in waiter.awaited if each.id != ended)
        if isinstance(waiter, Barrier):
            endings += _review_barrier(site, waiter, note, at)
        elif note:
            endings.append((waiter, JobState.CANCELLED, note))
        else:
            site.touch(waiter)
            if not waiter.awaited:
                plan_itinerary(site, waiter, at)
            review_gate(site, waiter, at)
    return endings


def _review_barrier(site: Site, barrier: Barrier, unmet: str | None, at: int) -> list[_Ending]:
    site.plan.changes.barriers[barrier.id] = barrier
    if barrier.awaited and not unmet:
        return []
    _stop_waiting(site, barrier)
    del site.barriers[barrier.id]
    return _tell_dependents(site, barrier.id, JobState.CANCELLED if unmet else JobState.SUCCEEDED, at, unmet)


def _close(site: Site, job: Job, state: JobState, note: str, at: int) -> Results:
    """Takes one job out of the site. Returns its result, and also its group's if it was the last member."""
    if job.promise:
        site.withdraw(job.promise, "it has ended")
    site.dequeue(job)
    _stop_waiting(site, job)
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


def _stop_waiting(site: Site, waiter: Job | Barrier) -> None:
    for dependency in waiter.awaited:
        if (others := site.dependents.get(dependency.id)) is not None:
            others.pop(waiter, None)
            if not others:
                del site.dependents[dependency.id]
    waiter.awaited = ()


def _unmet(dependency: Dependency, result: JobState) -> str:
    wanted = "succeeded" if dependency.when is When.SUCCESS else "failed"
    return f"It was to run once {dependency.subject} had {wanted}, but that has ended as {result}."
