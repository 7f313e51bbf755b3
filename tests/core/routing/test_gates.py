"""Retries, dependencies, groups, changes and sessions."""

import itertools

import pytest

from allot_core.base.policy import HOUR, MINUTE, SECOND
from allot_core.lifecycle import attempts as lifecycle
from allot_core.lifecycle import requests
from allot_core.model.dependencies import Dependency, When
from allot_core.model.endings import EndingKind
from allot_core.model.groups import Group
from tests.core.lab import Lab


def after(*pairs):
    return tuple(Dependency(name, When(when)) for name, when in pairs)


def sweep(site, size, limit, **options):
    site.site.groups["g1"] = Group("g1", limit)
    for member in range(size):
        site.queue(f"m{member}", group="g1", member=member, **options)


def test_retries_pause_ever_longer_and_neither_preemption_nor_a_lost_node_uses_one():
    site = Lab(nodes=2, retry_pause=10 * SECOND, max_retry_pause=30 * SECOND)
    site.submit("job", "over", retries=3, min_runtime=SECOND)
    site.exits("job", kind=EndingKind.LOST)
    site.drain(site.jobs["job"].attempt.replicas[0].node)
    site.run(MINUTE)
    for _ in range(4):
        site.exits("job", code=1)
        site.run(MINUTE)
    attempts = site.attempts_of("job")
    assert site.outcomes("job") == ["lost", "drained", *["failed"] * 4]
    pauses = [later.started_at - earlier.ended_at for earlier, later in itertools.pairwise(attempts[2:])]
    assert pauses == [10 * SECOND, 20 * SECOND, 30 * SECOND]


@pytest.mark.parametrize(
    ("ending", "run"), [(0, {"success", "end"}), (1, {"failure", "no_success", "end"}), (None, {"no_success", "end"})]
)
def test_an_ending_lets_some_dependents_run_and_ends_the_others(site, ending, run):
    site.submit("first")
    endings = (When.SUCCESS, When.FAILURE, When.NO_SUCCESS, When.END)
    for when in endings:
        assert not site.submit(when, after=after(("first", when))).starts
    site.cancel("first") if ending is None else site.exits("first", code=ending)
    site.run(MINUTE)
    assert {when: site.jobs[when].state for when in endings} == {
        w: "running" if w in run else "cancelled" for w in endings
    }
    assert site.site.dependents == {}


def test_a_long_chain_ends_with_its_first_link(site):
    for link in range(3000):
        site.queue(str(link), after=after((str(link - 1), "success")) if link else ())
    site.cancel("0")
    assert (site.site.jobs, site.site.dependents) == ({}, {})


def test_a_job_that_waits_for_another_is_no_demand_and_gets_no_promise(site):
    site.running("holder", gpus=8, protected_for=HOUR)
    assert site.submit("next", gpus=8, after=after(("holder", "success"))).promises == []
    assert "under" not in site.site.clusters["main"].demands


def test_a_group_fills_its_places_in_order_and_one_that_is_held_or_pauses_gives_its_place_up(site):
    sweep(site, 5, 2, retries=1)
    requests.set_held(site.site, site.jobs["m1"], True, site.now)
    assert site.decide().started == {"m0", "m2"}
    assert site.exits("m0", code=1).starts == ["m3"]
    requests.set_held(site.site, site.jobs["m1"], False, site.now)
    assert site.run(MINUTE).starts == []
    assert (site.exits("m2").starts, site.exits("m3").starts) == (["m0"], ["m1"])


def test_a_group_has_succeeded_if_its_failed_member_was_tried_again_in_time(site):
    sweep(site, 2, None)
    site.submit("next", after=after(("g1", "success")))
    site.exits("m0", code=1)
    site.submit("again", group="g1", member=0)
    assert (site.exits("m1").starts, site.exits("again").starts) == ([], ["next"])


def test_a_changed_job_keeps_its_place_before_younger_ones(site):
    site.running("holder", "under", gpus=8, protected_for=HOUR)
    site.submit("old", "over", gpus=8)
    site.run(MINUTE)
    site.submit("young", "under", gpus=8)
    requests.change(site.site, old := site.jobs["old"], old.terms._replace(budget="under"), {}, site.now)
    assert site.exits("holder").starts == ["old"]


def test_a_change_that_comes_just_after_the_start_holds_from_the_next_attempt(site):
    site.submit("job", min_runtime=MINUTE)
    requests.change(site.site, job := site.jobs["job"], job.terms._replace(budget=None, min_runtime=0), {}, site.now)
    assert job.attempt.is_protected(site.now)
    site.exits("job", kind=EndingKind.LOST)
    assert [attempt.charge.budget for attempt in site.attempts_of("job")] == ["under", None]


def test_a_preempted_session_is_parked_and_not_charged_until_it_is_woken(site):
    site.running("session", gpus=8, kind="session", wanted_attempts=1)
    site.submit("other", gpus=8, runtime=MINUTE)
    site.run(HOUR)
    charged = site.gpu_seconds("over")
    assert (site.run(HOUR).starts, site.gpu_seconds("over"), site.jobs["session"].gate) == ([], charged, "parked")
    requests.want_attempts(site.site, site.jobs["session"], 2, site.now)
    assert site.decide().starts == ["session"]


@pytest.mark.parametrize(
    ("wanted", "protected_for", "idle_for", "is_parked"),
    [(1, 0, 40 * MINUTE, True), (1, 0, 40 * MINUTE - 1, False), (1, 1, HOUR, False), (None, 0, HOUR, False)],
)
def test_only_an_unprotected_session_is_parked_for_idling(site, wanted, protected_for, idle_for, is_parked):
    attempt = site.running(
        "job", kind="session" if wanted else "batch", wanted_attempts=wanted, protected_for=protected_for
    ).attempt
    lifecycle.replica_idled(site.site, attempt, idle_for, site.now)
    assert bool(attempt.stop) is is_parked
