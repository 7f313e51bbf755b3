"""Works out which of the dependencies of a job or a barrier are met, which are open, and which can never be met."""

from collections.abc import Iterable, Mapping
from types import MappingProxyType

from allot_core.model.dependencies import Dependency, When
from allot_core.model.groups import Barrier
from allot_core.model.job_states import JobState
from allot_core.model.jobs import Job
from allot_core.state.site import Site

Results = Mapping[str, JobState]
"""Maps the id of each job or group that has ended to its final state."""
Starts = Mapping[str, int]
"""Maps the id of each job or group that has started to the time at which it did."""
NO_STARTS: Starts = MappingProxyType({})
Waiter = Job | Barrier

_Verdict = Dependency | str | None
"""What is left to wait for, or why the dependency can never be met, or None if it is met."""
_MEETS = {
    When.SUCCESS: {JobState.SUCCEEDED},
    When.FAILURE: {JobState.FAILED, JobState.PREEMPTED},
    When.NO_SUCCESS: set(JobState) - {JobState.SUCCEEDED},
    When.END: set(JobState),
}
_WANTED = {When.SUCCESS: "succeeded", When.FAILURE: "failed", When.NO_SUCCESS: "failed or been cancelled"}


def wait_for(
    site: Site, waiter: Waiter, after: tuple[Dependency, ...], earlier: Results, starts: Starts, now: int
) -> str | None:
    """Has a waiter wait for those of the dependencies that are open. Returns why it can never run, if that is so."""

    def verdict(each: Dependency) -> _Verdict:
        is_live = each.id in site.jobs or each.id in site.groups
        result = None if is_live else site.plan.results.get(each.id) or earlier.get(each.id)
        return _judge(site, waiter, each, result, starts.get(each.id, now), now)

    stop_waiting(site, waiter)
    if not after:
        return None
    awaited, unmet = _apply(after, {each: verdict(each) for each in after})
    start_waiting(site, waiter, () if unmet else awaited)
    return unmet


def tell(site: Site, waiter: Waiter, subject: str, result: JobState | None, now: int) -> str | None:
    """Judges a waiter's dependencies on a job or group that has just started or, with a `result`, ended.

    The caller has taken the subject's entry out of `site.dependents`. Returns why the waiter can never run, if so.
    """
    verdicts = {each: _judge(site, waiter, each, result, now, now) for each in waiter.awaited if each.id == subject}
    if any(each.clause or each.delay for each in verdicts):
        return _update(site, waiter, verdicts)
    # A list may be long, so the entries of its other dependencies are left as they are.
    waiter.awaited, unmet = _apply(waiter.awaited, verdicts)
    _register(site, waiter, (each for each in verdicts.values() if isinstance(each, Dependency)))
    return unmet


def look_again(site: Site, waiter: Waiter, now: int) -> bool:
    """Judges the dependencies that time or a new name can meet. Returns whether that changed what it waits for."""
    before = waiter.awaited
    if changeable := [each for each in before if each.due is not None or each.when is When.SINGLETON]:
        _update(site, waiter, {each: _judge(site, waiter, each, None, now, now) for each in changeable})
    return waiter.awaited != before


def start_waiting(site: Site, waiter: Waiter, awaited: tuple[Dependency, ...]) -> None:
    waiter.awaited = awaited
    _register(site, waiter, awaited)
    if dues := [each.due for each in awaited if each.due is not None]:
        site.timers.set(waiter, min(dues))


def stop_waiting(site: Site, waiter: Waiter) -> None:
    for dependency in waiter.awaited:
        if (others := site.dependents.get(dependency.id)) is not None:
            others.pop(waiter, None)
            if not others:
                del site.dependents[dependency.id]
    waiter.awaited = ()


def _register(site: Site, waiter: Waiter, dependencies: Iterable[Dependency]) -> None:
    for each in dependencies:
        if each.due is None:
            site.dependents.setdefault(each.id, {})[waiter] = None


def _update(site: Site, waiter: Waiter, verdicts: Mapping[Dependency, _Verdict]) -> str | None:
    awaited, unmet = _apply(waiter.awaited, verdicts)
    stop_waiting(site, waiter)
    start_waiting(site, waiter, awaited)
    return unmet


def _apply(
    dependencies: tuple[Dependency, ...], verdicts: Mapping[Dependency, _Verdict]
) -> tuple[tuple[Dependency, ...], str | None]:
    """Returns the dependencies that stay open after these verdicts, and why they can never all be met, if so."""
    met = {each.clause for each, verdict in verdicts.items() if verdict is None and each.clause}
    judged = {each.id for each in verdicts}
    left = (verdicts.get(each, each) if each.id in judged else each for each in dependencies if each.clause not in met)
    awaited = tuple([each for each in left if isinstance(each, Dependency)])
    for each, verdict in verdicts.items():
        if isinstance(verdict, str) and not each.clause:
            return awaited, verdict
        if isinstance(verdict, str) and each.clause not in met and all(it.clause != each.clause for it in awaited):
            return awaited, f"{verdict} None of its alternatives can be met either."
    return awaited, None


def _judge(
    site: Site, waiter: Waiter, dependency: Dependency, result: JobState | None, started_at: int, now: int
) -> _Verdict:
    """`result` is the final state of the subject if it has ended, and `started_at` counts only if it has started."""
    if dependency.when is When.SINGLETON:
        assert isinstance(waiter, Job)
        return None if (ahead := site.namesakes.ahead_of(waiter)) is None else dependency._replace(id=ahead)
    if dependency.when is When.START:
        if dependency.due is None and result is None and not _has_started(site, dependency.id):
            return dependency
        due = min(started_at, now) + dependency.delay if dependency.due is None else dependency.due
        return dependency._replace(due=due) if due > now else None
    if result is None:
        return dependency
    if result in _MEETS[dependency.when]:
        return None
    return f"It was to run once {dependency.subject} had {_WANTED[dependency.when]}, but that has ended as {result}."


def _has_started(site: Site, subject: str) -> bool:
    if group := site.groups.get(subject):
        return not group.unstarted
    return subject in site.jobs and site.jobs[subject].attempts > 0
