import math
from dataclasses import replace

import pytest

from allot_core.base.geography import Geography
from allot_core.base.policy import DAY, HOUR, MINUTE, SECOND
from allot_core.lifecycle import requests
from allot_core.lifecycle.attempts import replica_ended
from allot_core.model.budgets import Budget, BudgetTree
from tests.core.lab import GIB, Lab

EQUAL = {"a": 1, "b": 1}


@pytest.mark.parametrize("age", [0, 7 * DAY])
def test_equal_budgets_without_history_split_the_first_plan(age):
    site = Lab(shares=EQUAL, age=age)
    for budget in "ab":
        for number in range(8):
            site.queue(f"{budget}{number}", budget)
    site.plan()
    assert site.held() == {"a": 4, "b": 4}


def test_equal_budgets_with_equal_history_even_out_as_protections_end():
    site = Lab(shares=EQUAL)
    site.used("a", 600)
    site.used("b", 612)
    for number in range(8):
        site.running(f"a{number}", "a", protected_for=(number + 1) * 5 * MINUTE)
    for number in range(8):
        site.queue(f"b{number}", "b")
    seen = site.run(4 * HOUR)
    assert seen.stops == ["a0", "a1", "a2", "a3"]
    assert site.held() == {"a": 4, "b": 4}


def test_a_tiny_child_takes_from_its_own_program():
    site = Lab(shares={"one": 1, "one/big": 99, "one/tiny": 1, "two": 1})
    site.used("one/big", 600)
    site.used("two", 600)
    for number in range(4):
        site.running(f"big{number}", "one/big")
        site.running(f"two{number}", "two")
    for number in range(8):
        site.queue(f"tiny{number}", "one/tiny")
    seen = site.run(6 * HOUR)
    assert "tiny0" in seen.started
    assert not any(name.startswith("two") for name in seen.stops)


def test_extreme_and_zero_shares_still_use_idle_devices():
    site = Lab(shares={"huge": 10_000_000, "tiny": 1, "none": 0})
    for budget, gpus in (("huge", 2), ("tiny", 3), ("none", 3)):
        site.queue(budget, budget, gpus)
    assert site.decide().started == {"huge", "tiny", "none"}
    assert math.isfinite(site.standing("tiny"))
    assert site.standing("none") == math.inf
    site.queue("more", "tiny", 3)
    assert site.run(2 * HOUR).stops == ["none"]


@pytest.mark.parametrize("window_steps", [7 * 86_400, 2016], ids=["each second", "each 5 minutes"])
def test_a_day_on_one_gpu_is_charged_once(window_steps):
    site = Lab(shares={"a": 1}, window_steps=window_steps)
    site.submit("day", "a", runtime=DAY)
    (attempt,) = site.attempts
    for _ in range(DAY // site.site.policy.step):
        site.now += site.site.policy.step
        site.site.clusters["main"].fair_share.advance(site.now)
        site.standing("a")
    site.run(SECOND)
    replica_ended(site.site, attempt, attempt.replicas[0], attempt.replicas[0].ending, site.now)
    site.decide()
    assert site.gpu_seconds("a") == 86_400
    assert site.standing("a") == 86_400 / (8 * 7 * 86_400)


def test_protection_counts_at_once_and_vanishes_with_the_attempt():
    site = Lab(shares={"a": 1})
    site.submit("brief", "a", gpus=8, min_runtime=8 * HOUR, runtime=HOUR)
    assert site.standing("a") == 8 / 168
    site.run(HOUR)
    assert site.standing("a") == 1 / 168


def test_use_slides_out_of_the_window():
    site = Lab(shares={"a": 1})
    site.submit("job", "a", gpus=8, runtime=2 * DAY)
    site.run(8 * DAY)
    assert site.standing("a") == 1 / 7
    site.run(DAY)
    assert site.standing("a") == 0


def test_an_edit_rewrites_no_history():
    site = Lab(shares={"a": 3, "b": 1})
    site.used("a", 1008)
    site.used("b", 336)
    site.decide()
    site.edit("b", share=9)
    assert site.standing("a") == site.standing("b") == 1


def test_a_job_is_charged_for_its_dominant_resource():
    site = Lab(shares={"cpu": 1, "memory": 1, "modest": 1})
    site.queue("cpu", "cpu", cpus=32)
    site.queue("memory", "memory", memory=128 * GIB)
    site.queue("modest", "modest", cpus=1, memory=GIB)
    site.run(100 * SECOND)
    assert [site.gpu_seconds(budget) for budget in ("cpu", "memory", "modest")] == [400, 200, 100]


def test_cpus_run_out_like_gpus(site):
    site.running("hog", cpus=64)
    assert site.submit("waiting").stops == ["hog"]


def test_a_moved_budget_keeps_its_protections_and_counts_once():
    site = Lab(shares={"old": 1, "old/stays": 1, "old/moves": 1, "new": 1, "new/other": 1})
    site.used("old/moves", 500)
    site.running("busy", "old/moves", gpus=8, protected_for=HOUR)
    site.decide()
    before = site.standing("old/moves")
    site.edit("old/moves", parent="new")
    assert site.standing("old/moves") == before
    assert site.standing("old") == 0
    assert site.standing("new") == 516 / (6 * 168)

    site.queue("waiting", "old/stays", gpus=8)
    assert site.run(HOUR - 1).stops == []
    assert site.run(1).stops == ["busy"]


def test_a_running_job_that_moves_is_charged_to_each_budget_for_its_time_there():
    site = Lab(shares={"team": 1})
    site.submit("busy", "team", gpus=2)
    site.run(100 * SECOND)
    budgets = [*site.site.tree.budgets.values(), Budget("child", "child", "team")]
    requests.set_budgets(site.site, BudgetTree(budgets))
    requests.move_job(site.site, site.jobs["busy"], "child", site.now)
    assert site.run(50 * SECOND).stops == []
    assert (site.gpu_seconds("team"), site.gpu_seconds("child")) == (200, 100)


def test_shares_can_differ_by_cluster():
    tree = BudgetTree([replace(Budget("a", "a"), cluster_shares={"far": 3}), Budget("b", "b")])
    assert [tree.fractions(cluster, Geography())["a"] for cluster in ("near", "far")] == [0.5, 0.75]


def test_inside_a_leaf_priority_then_less_use_then_age(site):
    site.used("under", 5, owner="heavy")
    site.queue("oldest", owner="heavy", gpus=8, runtime=MINUTE)
    site.queue("light", owner="light", gpus=8, runtime=MINUTE)
    site.queue("youngest", owner="heavy", gpus=8, runtime=MINUTE)
    site.queue("urgent", owner="heavy", gpus=8, runtime=MINUTE, priority=1)
    assert site.run(HOUR).starts == ["urgent", "light", "oldest", "youngest"]
