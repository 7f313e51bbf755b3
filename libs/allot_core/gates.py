"""What keeps a queued job out of line: other jobs, its group's limit, a pause, its itinerary, or being parked."""

from collections import deque
from collections.abc import Mapping

from allot_core.groups import Group
from allot_core.itineraries import end_itinerary, follow_itinerary, gate_of, plan_itinerary
from allot_core.jobs import Dependency, Gate, Job, JobState, When
from allot_core.site import Site

Results = Mapping[str, JobState]
"""How jobs and groups have ended, by id."""

_MEETS = {
    When.SUCCESS: {JobState.SUCCEEDED},
    When.FAILURE: {JobState.FAILED, JobState.PREEMPTED},
    When.END: set(JobState),
}


def review_gate(site: Site, job: Job, now: int) -> None:
    if job.state is not JobState.QUEUED:
        return
    if job.itinerary:
        follow_itinerary(site, job.itinerary, now)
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
    _stop_waiting(site, job)
    awaited = []
    for dependency in job.after:
        is_live = dependency.id in site.jobs or dependency.id in site.groups
        result = None if is_live else site.plan.results.get(dependency.id) or earlier.get(dependency.id)
        if result is None:
            awaited.append(dependency)
        elif result not in _MEETS[dependency.when]:
            return end_job(site, job, JobState.CANCELLED, _unmet(dependency, result), now)
    start_waiting(site, job, tuple(awaited))
    plan_itinerary(site, job, now)
    return review_gate(site, job, now)


def start_waiting(site: Site, job: Job, awaited: tuple[Dependency, ...]) -> None:
    job.awaited = awaited
    for dependency in awaited:
        site.dependents.setdefault(dependency.id, {})[job] = None


def end_job(site: Site, job: Job, state: JobState, note: str, at: int) -> None:
    """Those that waited for another outcome end too. A chain of them may be long, so this does not recurse."""
    endings = deque([(job, state, note)])
    while endings:
        job, state, note = endings.popleft()
        if job.id not in site.jobs:
            continue
        for ended, result in _close(site, job, state, note, at).items():
            site.plan.results[ended] = result
            for other in site.dependents.pop(ended, ()):
                if unmet := [each for each in other.awaited if each.id == ended and result not in _MEETS[each.when]]:
                    endings.append((other, JobState.CANCELLED, _unmet(unmet[0], result)))
                else:
                    other.awaited = tuple(each for each in other.awaited if each.id != ended)
                    site.touch(other)
                    if not other.awaited:
                        plan_itinerary(site, other, at)
                    review_gate(site, other, at)


def _close(site: Site, job: Job, state: JobState, note: str, at: int) -> Results:
    """Returns its result, and its group's if it was the last."""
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
    if job.wanted_attempts is not None and job.attempts >= job.wanted_attempts:
        return Gate.PARKED
    if now < job.retry_at:
        return Gate.RETRY
    return gate_of(job) or (Gate.SERVICE if job.is_service else None)


def _set_gate(site: Site, job: Job, gate: Gate | None, now: int) -> None:
    if gate is not job.gate:
        if job.promise:
            site.withdraw(job.promise, "its owner changed it")
        site.dequeue(job)
        job.gate, job.queued_at = gate, max(now, job.queued_at)
        site.enqueue(job)
        if job.itinerary:
            follow_itinerary(site, job.itinerary, now)


def _fill_places(site: Site, group: Group, now: int) -> None:
    while job := group.admit_next():
        _set_gate(site, job, None, now)


def _stop_waiting(site: Site, job: Job) -> None:
    for dependency in job.awaited:
        if (others := site.dependents.get(dependency.id)) is not None:
            others.pop(job, None)
            if not others:
                del site.dependents[dependency.id]
    job.awaited = ()


def _unmet(dependency: Dependency, result: JobState) -> str:
    wanted = "succeeded" if dependency.when is When.SUCCESS else "failed"
    return f"It was to run once {dependency.subject} had {wanted}, but that has ended as {result}."
