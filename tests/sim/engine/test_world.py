"""Rows are id, submit, user, budget, gpus, replicas, runtime, min_runtime, cancel_at, priority."""

import itertools
from collections import defaultdict

import pytest

from allot_sim.engine.world import SCHEDULERS, simulate
from allot_sim.reporting.metrics import summarise
from allot_sim.scenario.generate import generate


def runs(scenario, policy):
    return [(r.job.request.id, r.start / 1000, r.end / 1000, r.outcome) for r in simulate(scenario, policy).runs]


def test_a_victim_keeps_its_progress_and_pays_for_the_stop_and_the_restart(scenario):
    contest = scenario("long,0,u,a,8,2,5000,1000,,0", "short,100,v,b,8,1,500,1000,,0")
    assert runs(contest, "budget") == [
        ("long", 0, 1010, "preempted"),
        ("short", 1010, 1510, "finished"),
        ("long", 1510, 1510 + 120 + 4000, "finished"),
    ]
    history = simulate(contest, "budget")
    assert history.promises[0] == ("short", 100_000, 1_010_000, ("main-1",))
    figures = summarise(history)
    assert figures["occupancy"] == round((16 * 5130 + 8 * 500) / (16 * 86_400), 4)
    assert figures["goodput"] == round((16 * 5000 + 8 * 500) / (16 * 86_400), 4)
    assert figures["delivered_worst"] == round(500 / 1410, 4)
    assert figures["charged_preemptions"] == 1
    assert [figures["wait_s"]["all charged"][name] for name in ("mean", "mean_delay", "p90")] == [455, 770, 910]


@pytest.mark.parametrize("policy", SCHEDULERS)
def test_cancelling_never_fitting_and_the_end_of_time(scenario, policy):
    jobs = ["huge,0,u,a,9,1,5,60,,0", "running,0,u,a,8,1,999,60,50,0", "queued,1,u,a,8,2,5,60,20,0"]
    mixed = scenario(*jobs, "endless,30,u,b,8,1,999999,60,,0")
    assert runs(mixed, policy) == [("running", 0, 60, "cancelled"), ("endless", 30, 86_400, "running")]
    assert summarise(simulate(mixed, policy))["never_fit"] == 1


@pytest.mark.parametrize("policy", SCHEDULERS)
def test_a_drain_stops_a_job_when_its_protection_ends_unless_it_is_told_to_wait(scenario, policy):
    job, drains = "job,0,u,a,8,1,5000,1000,,0", ["main-1,100,600", "main-2,0,80000"]
    assert runs(scenario(job, drains=drains), policy) == [("job", 0, 1010, "drained"), ("job", 1610, 5730, "finished")]
    waiting = scenario(job, "next,200,u,a,8,1,5,60,,0", drains=drains, overrides=["simulation.drains=wait"])
    assert runs(waiting, policy) == [("job", 0, 5000, "finished"), ("next", 5600, 5605, "finished")]


def test_quota_keeps_strict_order_inside_whole_nodes(scenario):
    queue = scenario("first,0,u,a,6,1,100,60,,0", "second,1,u,a,4,1,100,60,,0", "small,2,u,a,1,1,100,60,,0")
    assert [(job, start) for job, start, *_ in runs(queue, "quota")] == [("first", 0), ("second", 100), ("small", 100)]


def test_fifo_skips_what_does_not_fit_and_stops_only_free_jobs(scenario):
    queue = scenario(
        "free,0,u,a,8,1,999,0,,0", "one,1,u,a,6,1,100,1,,0", "gang,2,u,b,8,2,50,1,,0", "two,3,u,b,8,1,50,1,,0"
    )
    assert runs(queue, "fifo")[:4] == [
        ("free", 0, 13, "preempted"),
        ("one", 1, 101, "finished"),
        ("two", 13, 63, "finished"),
        ("free", 63, 111, "preempted"),
    ]


def test_priority_goes_first_and_a_leaf_at_its_share_waits_beside_idle_gpus(scenario):
    queue = scenario("first,0,u,a,8,1,100,60,,0", "low,1,u,a,8,1,100,60,,0", "high,2,u,a,8,1,100,60,,5")
    assert [(job, start) for job, start, *_ in runs(queue, "priority")] == [("first", 0), ("high", 100), ("low", 200)]


@pytest.mark.parametrize("policy", SCHEDULERS)
def test_a_generated_institute_breaks_no_rule(policy):
    institute = generate(seed=3, nodes=12, days=5)
    history, by_gpu, by_job = simulate(institute, policy), defaultdict(list), defaultdict(list)
    for run in history.runs:
        job = run.job.request
        by_job[job.id].append(run)
        assert [len(gpus) for _, gpus in run.placement] == [job.gpus] * job.replicas
        assert run.start >= job.submit
        assert run.outcome not in ("preempted", "drained") or run.working_until >= run.start + job.min_runtime
        for node, gpus in run.placement:
            for gpu in gpus:
                by_gpu[node, gpu].append(run)
    assert all(one.end <= other.start for held in by_gpu.values() for one, other in itertools.pairwise(held))
    finished = [attempts for attempts in by_job.values() if attempts[-1].outcome == "finished"]
    assert len(finished) > 100
    for attempts in finished:
        assert sum(max(0, run.working_until - run.working_from) for run in attempts) == attempts[0].job.runtime
