"""A gang that ends with its replica 0."""

import pytest

from allot_core.base.policy import MINUTE, SECOND
from allot_core.model.endings import EndingKind


@pytest.fixture
def gang(site):
    site.submit("gang", gpus=2, replicas=3, has_leader=True, exit_code=143)
    return site.jobs["gang"]


@pytest.mark.parametrize(("code", "state"), [(0, "succeeded"), (7, "failed")])
def test_the_others_are_stopped_and_the_job_ends_as_its_leader_did(site, gang, code, state):
    assert site.exits("gang", replica=0, code=code).stops == ["gang"]
    assert gang.state == "stopping"
    site.run(MINUTE)
    assert (gang.state, gang.exit_code, gang.attempts) == (state, code, 1)


def test_a_worker_that_finishes_stops_nobody(site, gang):
    assert site.exits("gang", replica=1).stops == []


def test_a_worker_that_crashes_fails_the_gang(site, gang):
    site.exits("gang", replica=1, code=9)
    site.run(MINUTE)
    assert (gang.state, gang.exit_code) == ("failed", 9)


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_a_worker_that_fails_as_its_leader_finishes_changes_nothing(site, gang, order):
    for replica in order:
        site.exits("gang", replica=replica, code=replica)
    site.run(MINUTE)
    assert (gang.state, gang.exit_code) == ("succeeded", 0)


def test_a_worker_that_is_lost_after_the_leader_finished_does_not_run_it_again(site, gang):
    site.exits("gang", replica=0)
    site.exits("gang", replica=1, code=None, kind=EndingKind.LOST)
    site.run(MINUTE)
    assert site.outcomes("gang") == ["finished"]


def test_a_leader_that_fails_after_a_worker_gives_the_code_and_both_are_named(site, gang):
    site.exits("gang", replica=2, code=9)
    site.now += SECOND // 2
    site.exits("gang", replica=0, code=1)
    site.run(MINUTE)
    assert gang.exit_code == 1
    assert gang.note == "Replica 2 exited with code 9 on n1. Replica 0 exited with code 1 on n1."


def test_a_leader_that_leaves_because_its_workers_were_preempted_is_requeued(site):
    site.running("gang", gpus=4, replicas=2, has_leader=True)
    site.submit("waiting", gpus=8)
    site.exits("gang", replica=1, kind=EndingKind.STOPPED)
    site.exits("gang", replica=0)
    assert (site.outcomes("gang"), site.jobs["gang"].state) == (["preempted"], "queued")
