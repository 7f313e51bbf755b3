import math
import random
import statistics
import subprocess
import sys

import numpy as np
import pytest

from allot_core.base.policy import DAY, HOUR, MINUTE, SECOND
from allot_learning.features import FeatureHistory, build_examples
from allot_learning.learner import Learner
from allot_learning.records import EndedJob, JobTraits, Target
from allot_learning.remaining import remaining_time
from allot_protocol.settings.site import SiteFile
from allot_sim.engine.world import simulate
from allot_sim.reporting.forecast_accuracy import backtest
from allot_sim.scenario.files import write_scenario
from allot_sim.scenario.model import JobRequest
from allot_sim.scenario.traces import scenario_from_trace
from tests.harness import REPOSITORY

GIB = 2**30
SMALL, LARGE = JobTraits("ada", "lab", 1, 1), JobTraits("ada", "lab", 8, 1)


def history(jobs, seed=1):
    """Small jobs are short, lean and often crash. Large ones are long and hungry."""
    dice, records = random.Random(seed), []
    for number in range(jobs):
        asked = dice.choice([SMALL, SMALL, LARGE])
        run_time = round((2 * MINUTE if asked is SMALL else 3 * HOUR) * dice.lognormvariate(0, 0.4))
        memory = round(asked.gpus * GIB * dice.lognormvariate(0, 0.1))
        crashes = asked is SMALL and dice.random() < 0.4
        records.append(EndedJob(asked, number * HOUR, number * HOUR + run_time, run_time, memory, crashes))
    return records


@pytest.mark.slow
def test_what_a_job_asks_for_tells_its_run_time_memory_and_chance_of_failing():
    learner = Learner(history(800))
    time, memory, failure = (learner.estimate(target, [SMALL, LARGE], 800 * HOUR) for target in Target)
    assert {each[SMALL].basis for each in (time, memory, failure)} == {"model"}
    assert [time[each].figures[1] for each in (SMALL, LARGE)] == pytest.approx([2 * MINUTE, 3 * HOUR], rel=0.3)
    assert [memory[each].figures[1] for each in (SMALL, LARGE)] == pytest.approx([GIB, 8 * GIB], rel=0.2)
    assert failure[LARGE].figures[1] < 0.1 < 0.25 < failure[SMALL].figures[1]

    stranger, hurried = SMALL._replace(owner="new"), LARGE._replace(timeout=HOUR)
    others = learner.estimate(Target.RUN_TIME, [stranger, hurried], 800 * HOUR)
    assert (others[stranger].basis, others[stranger].own_jobs) == ("newcomer", 0)
    assert others[hurried].figures[2] == HOUR


def test_a_model_that_loses_on_the_latest_jobs_is_not_used():
    records = [each._replace(peak_memory=None, failed_early=None) for each in history(400)]
    # What size meant for three quarters of the history no longer holds.
    records[300:] = [each._replace(run_time=2 * MINUTE) for each in records[300:]]
    learner = Learner(records)
    trial = learner.predictors[Target.RUN_TIME].holdout
    estimate = learner.estimate(Target.RUN_TIME, [LARGE], 400 * HOUR)[LARGE]
    assert trial.model_error > trial.baseline_error
    assert (estimate.basis, estimate.by_model) == ("beaten", False)
    assert estimate.figures[1] == pytest.approx(statistics.median(each.run_time for each in records), rel=0.01)
    assert learner.estimate(Target.PEAK_MEMORY, [LARGE], 400 * HOUR) == {}


def test_little_history_gives_nothing_and_then_the_running_median():
    records = history(31)
    assert Learner(records[:9]).estimate(Target.RUN_TIME, [SMALL], 2 * DAY) == {}
    learner = Learner(records[:9])
    for record in records[9:]:
        learner.add(record)
    estimate = learner.estimate(Target.RUN_TIME, [SMALL], 2 * DAY)[SMALL]
    assert (estimate.basis, estimate.figures[1]) == ("untried", statistics.median(r.run_time for r in records))


def test_a_job_knows_nothing_of_those_that_had_not_ended_when_it_was_submitted():
    records = history(200)
    moment = next(each for each in records[100:] if each.run_time > 2 * HOUR).submitted_at + HOUR
    altered = [each if each.ended_at < moment else each._replace(run_time=each.run_time * 50) for each in records]
    first, second = (build_examples(each, FeatureHistory(Target.RUN_TIME)) for each in (records, altered))
    by_then = np.array([record.submitted_at <= moment for record in first.records])
    assert np.array_equal(first.rows[by_then], second.rows[by_then])
    assert not np.array_equal(first.rows[~by_then], second.rows[~by_then])


def scenario_of(records, min_runtime=lambda record: HOUR):
    site = SiteFile(clusters=[{"name": "main", "nodes": 2}], budgets=[{"name": "lab"}]).model_dump(
        mode="json", include={"clusters", "budgets"}, exclude_defaults=True
    )
    jobs = [
        (
            JobRequest(f"j{n}", each.submitted_at, "ada", "lab", each.traits.gpus, 1, min_runtime(each), True, 0),
            each.run_time,
        )
        for n, each in enumerate(records)
    ]
    return scenario_from_trace(site, jobs)


@pytest.mark.slow
def test_a_rolling_evaluation_beats_the_running_median_and_covers_eight_in_ten():
    cast = backtest(simulate(scenario_of(history(1500)), "fifo"), 15 * DAY)
    assert cast.factor(cast.forecast[:, 1]) < cast.factor(cast.baseline) / 1.5
    assert 0.75 <= cast.coverage <= 0.85
    assert not cast.by_model[:300].any()
    assert cast.by_model[-300:].all()


@pytest.mark.slow
def test_an_evaluation_is_blind_to_a_min_runtime_that_was_made_from_the_run_time():
    scenarios = (scenario_of(history(400)), scenario_of(history(400), lambda record: record.run_time))
    blind, told = (backtest(simulate(scenario, "fifo"), 12 * DAY) for scenario in scenarios)
    assert blind.by_model.any()
    assert np.array_equal(blind.forecast, told.forecast)


@pytest.mark.slow
def test_the_benchmark_runs_on_a_scenario_folder(tmp_path):
    write_scenario(tmp_path, scenario_of(history(300)))
    command = [sys.executable, REPOSITORY / "benchmarks/forecasts.py", "--retrain", "5d", tmp_path]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "| 299 jobs |" in printed
    assert "Mean delay, shortest first by forecast" in printed


def test_a_job_that_has_run_long_is_expected_to_run_longer():
    figures = (HOUR, 2 * HOUR, 8 * HOUR)
    ages = (0, MINUTE, HOUR, 2 * HOUR, 8 * HOUR, 300 * DAY)
    totals = [ran + remaining_time(figures, ran) for ran in ages]
    assert totals[:2] == pytest.approx([2 * HOUR] * 2, abs=SECOND)
    assert totals == sorted(totals)
    # Of those that outlast the median, half outlast the upper quartile.
    assert totals[3] == pytest.approx(2 * HOUR * math.exp(math.log(4) * 0.6745 / 1.2816), rel=0.001)
    assert remaining_time((HOUR, HOUR, HOUR), 2 * HOUR) == HOUR / 2
