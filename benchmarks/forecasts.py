"""Forecasts each scenario's run times from its own past, and replays it with every leaf ordered by them.

python benchmarks/forecasts.py [--retrain 1d] [--no-replay] SCENARIO...
"""

import argparse
import statistics
from dataclasses import replace
from pathlib import Path

from allot_core.base.policy import SECOND
from allot_core.model.budgets import Order
from allot_protocol.base.units import millis, parse_duration
from allot_sim.engine.world import simulate
from allot_sim.reporting.forecast_accuracy import backtest
from allot_sim.reporting.metrics import job_timelines
from support.scenario_folders import named_scenarios
from support.sizes import ARGUMENTS, sized


def shortest_first(scenario, run_times):
    # The first jobs have no past. Left without a forecast, they would be ordered by a min_runtime that leaks.
    jobs = [
        job._replace(request=job.request._replace(forecast=run_times.get(job.request.id, 1))) for job in scenario.jobs
    ]
    budgets = [budget.model_copy(update={"order": Order.SHORTEST_FIRST}) for budget in scenario.site.budgets]
    return simulate(replace(scenario, jobs=jobs, site=scenario.site.model_copy(update={"budgets": budgets})), "budget")


def mean_delay(history):
    first, last = history.scenario.period
    return (
        statistics.fmean(life.delay for life in job_timelines(history) if first <= life.job.request.submit < last)
        / SECOND
    )


def show(name, value):
    print(f"| {name} | {value} |", flush=True)


parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("scenarios", nargs=sized("+", "*"), type=Path, metavar="SCENARIO")
parser.add_argument("--retrain", type=parse_duration, default="1d", help="how often, in the scenario's time")
parser.add_argument("--no-replay", action="store_true", help="measure only the forecasts")
options = parser.parse_args(ARGUMENTS)

for label, scenario in named_scenarios(options.scenarios):
    history = simulate(scenario, "budget")
    cast = backtest(history, millis(options.retrain))
    medians = cast.forecast[:, 1]
    show(label, f"{len(cast.jobs):,} jobs")
    show("Forecast by a model", f"{cast.by_model.mean():.0%}")
    show("Error as a factor; running median's", f"{cast.factor(medians):.2f}; {cast.factor(cast.baseline):.2f}")
    show(
        "Mean absolute error; running median's", f"{cast.seconds(medians):,.0f} s; {cast.seconds(cast.baseline):,.0f} s"
    )
    show("Inside the 80% interval", f"{cast.coverage:.1%}")
    show("Mean delay, fair order", f"{(usual := mean_delay(history)):,.1f} s")
    for name, run_times in () if options.no_replay else (("forecast", medians), ("true run time", cast.actual)):
        delay = mean_delay(shortest_first(scenario, cast.by_job(run_times)))
        show(f"Mean delay, shortest first by {name}", f"{delay:,.1f} s ({delay / usual - 1 if usual else 0:+.1%})")
    print()
