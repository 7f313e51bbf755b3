import runpy

import pytest

from allot_sim.engine.world import simulate
from allot_sim.reporting.metrics import summarise
from allot_sim.scenario.files import read_scenario
from tests.harness import REPOSITORY


@pytest.fixture
def parts(tmp_path):
    """The part of the cluster that `bold` and `plain` each got."""
    runpy.run_path(str(REPOSITORY / "examples/gaming_cases.py"))["write"](tmp_path)

    def measure(case, policy):
        scenario = read_scenario(tmp_path / case)
        hours = scenario.capacity * (scenario.period[1] - scenario.period[0]) / 3_600_000
        budgets = summarise(simulate(scenario, policy))["budgets"]
        return tuple(budgets[team]["used_gpu_hours"] / hours for team in ("bold", "plain"))

    return measure


@pytest.mark.parametrize("case", ["squatting", "all-urgent"])
def test_what_pays_under_priority_gains_nothing_under_budgets(parts, case):
    bold, plain = parts(case, "priority")
    assert bold >= 0.7 > 0.1 >= plain
    bold, plain = parts(case, "budget")
    assert bold <= plain * 1.05


@pytest.mark.parametrize(("case", "allowance"), [("split-jobs", 0.025), ("debug-flood", 0.05)])
def test_small_jobs_gain_no_more_than_the_margin_or_the_debug_allowance(parts, case, allowance):
    assert parts(case, "priority") == pytest.approx((0.5, 0.5), abs=0.01)
    assert parts(case, "budget") == pytest.approx((0.5, 0.5), abs=allowance)


def test_a_team_that_was_quiet_for_a_week_may_burst_only_under_budgets(parts):
    assert parts("burst", "priority") == pytest.approx((0.5, 0.5), abs=0.01)
    assert parts("burst", "budget")[0] > 0.95
