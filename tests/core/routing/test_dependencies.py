import pytest
from hypothesis import given
from hypothesis import strategies as st

from allot_core.base.policy import HOUR, MINUTE, SECOND
from allot_core.lifecycle import requests
from allot_core.model.dependencies import Dependency, When
from allot_core.model.groups import Group
from allot_core.routing import gates
from tests.core.histories import seeded
from tests.core.lab import START, Lab

SINGLETON = (Dependency("", When.SINGLETON),)


def sweep(lab, group, members, limit=None, **options):
    lab.site.groups[group] = Group(group, limit)
    return [lab.queue(f"{group}.{member}", group=group, member=member, **options) for member in range(members)]


def test_a_job_that_waits_for_a_start_follows_in_the_same_plan_or_after_its_delay():
    lab = Lab()
    lab.queue("first", held=True)
    lab.queue("at once", after=(Dependency("first", When.START),))
    lab.submit("later", after=(Dependency("first", When.START, delay=10 * MINUTE),))
    assert lab.why("later") == ("dependency", "It waits for job first to start and then 10m to pass.")
    requests.set_held(lab.site, lab.jobs["first"], False, lab.now)
    assert [each.job.id for each in lab.plan().starts] == ["first", "at once"]
    assert "(10m after the start of job first)" in lab.why("later")[1]
    lab.run(HOUR)
    assert lab.attempts_of("later")[0].started_at == START + 10 * MINUTE


def test_a_group_has_started_once_each_member_has_or_is_cancelled():
    lab = Lab()
    sweep(lab, "g1", 3, limit=2)
    assert lab.submit("next", after=(Dependency("g1", When.START),)).started == {"g1.0", "g1.1"}
    assert lab.cancel("g1.2").started == {"next"}


@pytest.mark.parametrize("ending", ["cancelled", "timed out", "failed", "succeeded"])
def test_every_ending_but_success_is_unsuccessful(ending):
    lab = Lab()
    runtime, code = (MINUTE if ending in ("failed", "succeeded") else None), int(ending == "failed")
    lab.queue("first", runtime=runtime, exit_code=code, time_limit=2 * MINUTE)
    lab.submit("next", after=(Dependency("first", When.NO_SUCCESS),))
    if ending == "cancelled":
        lab.cancel("first")
    lab.run(HOUR)
    assert lab.jobs["next"].state == ("cancelled" if ending == "succeeded" else "running")


def test_alternatives_are_explained_and_the_job_is_cancelled_only_when_none_is_left():
    lab = Lab()
    lab.queue("a"), lab.queue("b")
    lab.submit("either", after=(Dependency("a", When.SUCCESS, 1), Dependency("b", When.SUCCESS, 1)))
    assert lab.why("either")[1] == "It waits for job a to succeed or job b to succeed."
    lab.exits("a", code=1)
    assert lab.why("either")[1] == "It waits for job b to succeed."
    lab.exits("b", code=1)
    assert (lab.jobs["either"].state, lab.site.dependents) == ("cancelled", {})


def test_singletons_run_one_at_a_time_even_if_one_between_them_is_cancelled():
    lab = Lab()
    for name in "abc":
        lab.queue(name, called="train", after=SINGLETON, runtime=MINUTE)
    lab.queue("another's", called="train", owner="bob", after=SINGLETON)
    assert lab.submit("other name", called="test", after=SINGLETON).started == {"a", "another's", "other name"}
    assert lab.cancel("b").starts == []
    assert lab.why("c")[1] == "It waits for job a, which has the same name, to end."
    assert lab.run(MINUTE + SECOND).starts == ["c"]


@pytest.mark.parametrize("renamed", ["first", "second"])
@pytest.mark.parametrize("is_replayed", [False, True])
def test_a_new_name_frees_a_singleton(renamed, is_replayed):
    lab = Lab()
    lab.queue("first", called="train")
    lab.submit("second", called="train", after=SINGLETON)
    if is_replayed:  # A rebuilt scheduler has read the new name before it is told of the change.
        lab.site.namesakes.remove(job := lab.jobs[renamed])
        job.name = "other"
        lab.site.namesakes.add(job)
    requests.rename(lab.site, lab.jobs[renamed], "other", lab.now)
    assert lab.decide().starts == ["second"]


def test_the_members_of_a_group_are_one_singleton():
    lab = Lab()
    sweep(lab, "g1", 2, called="train", after=SINGLETON, runtime=MINUTE)
    sweep(lab, "g2", 2, called="train", after=SINGLETON)
    assert lab.decide().started == {"g1.0", "g1.1"}
    assert lab.run(2 * MINUTE).started == {"g2.0", "g2.1"}


def test_a_lower_limit_takes_waiting_members_out_of_line_and_a_higher_one_lets_them_in():
    lab = Lab()
    members = sweep(lab, "g1", 6, limit=4, gpus=4)
    lab.decide()
    gates.set_group_limit(lab.site, lab.site.groups["g1"], 1, lab.now)
    assert [job.gate for job in members] == [None, None, *["group_limit"] * 4]
    assert lab.exits("g1.0").starts == []
    gates.set_group_limit(lab.site, lab.site.groups["g1"], None, lab.now)
    assert (lab.decide().starts, {job.gate for job in members}) == (["g1.2"], {None})


_conditions = st.tuples(st.integers(0, 9), st.sampled_from(list(When)), st.sampled_from([0, 3 * MINUTE]))
_jobs = st.tuples(
    st.lists(st.lists(_conditions, min_size=1, max_size=3), max_size=3),
    st.sampled_from([MINUTE, 4 * MINUTE]),
    st.sampled_from([0, 0, 1]),
    st.sampled_from("xy"),
)


@seeded(60)
@given(st.lists(_jobs, min_size=3, max_size=8))
def test_a_job_starts_as_soon_as_each_of_its_clauses_is_met_and_is_cancelled_if_one_never_is(described):
    lab, never = Lab(), float("inf")
    lab.queue("0", runtime=MINUTE)
    for number, (entries, runtime, code, name) in enumerate(described, 1):
        after = tuple(
            Dependency(str(pick % number), when, clause * (len(entry) > 1), delay * (when is When.START))
            for clause, entry in enumerate(entries, 1)
            for pick, when, delay in entry
        )
        lab.queue(str(number), after=after, runtime=runtime, exit_code=code, called=name, gpus=0)
    lab.run(3 * HOUR)
    assert (lab.site.jobs, lab.site.dependents) == ({}, {})

    def began(job):
        return lab.attempts_of(job.id)[0].started_at if job.attempts else job.ended_at

    def met_at(job, each):
        other = lab.jobs[each.id]
        if each.when is When.START:
            return began(other) + each.delay
        if each.when is When.SINGLETON:
            earlier = (it for it in lab.jobs.values() if it.name == job.name and it.serial < job.serial)
            return max((it.ended_at for it in earlier), default=START)
        states = {"success": ["succeeded"], "failure": ["failed"], "no_success": ["failed", "cancelled"]}
        return other.ended_at if other.state in states.get(each.when, [other.state]) else never

    for job in lab.jobs.values():
        clauses = [[it for it in job.after if it == each or it.clause == each.clause > 0] for each in job.after]
        ready = max((min(met_at(job, each) for each in clause) for clause in clauses), default=START)
        assert job.attempts == (ready < never)
        if ready == never:
            assert job.state == "cancelled"
        elif any(each.when is When.SINGLETON for each in job.after):
            assert began(job) >= ready  # A later namesake that runs delays it too.
        else:
            assert began(job) == ready
