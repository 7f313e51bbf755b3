"""Backtests the forecasts of run times on a scenario. Each uses only the jobs that had ended before its submission."""

import bisect
from dataclasses import dataclass

import numpy as np

from allot_core.api.units import SECOND
from allot_learning.api import Array, EndedJob, FeatureHistory, JobTraits, Target, build_examples, train
from allot_sim.engine.world import History
from allot_sim.reporting.metrics import job_timelines


@dataclass(frozen=True)
class Backtest:
    """Holds the forecast and the actual run time of each job. All values are logarithms of milliseconds."""

    jobs: list[str]
    actual: Array
    forecast: Array
    """Each row has the low end, the median and the high end."""
    baseline: Array
    """This is the running median of each job's owner."""
    by_model: Array

    @property
    def coverage(self) -> float:
        # Equal run times are common, and must not fall outside an interval by a rounding error.
        low, high = self.forecast[:, 0] - 1e-9, self.forecast[:, 2] + 1e-9
        return float(np.mean((low <= self.actual) & (self.actual <= high)))

    def factor(self, medians: Array) -> float:
        """Returns the factor by which the forecasts are wrong, as a geometric mean."""
        return float(np.exp(np.mean(np.abs(medians - self.actual))))

    def seconds(self, medians: Array) -> float:
        """Returns the mean absolute error in seconds."""
        return float(np.mean(np.abs(np.exp(medians) - np.exp(self.actual)))) / SECOND

    def by_job(self, medians: Array) -> dict[str, int]:
        return dict(zip(self.jobs, np.rint(np.exp(medians)).astype(int).tolist(), strict=True))


def backtest(history: History, retrain_every: int) -> Backtest:
    """Forecasts each job that finished in `history`, and that was submitted after another had finished.

    The models see only who asked for how many GPUs, since a trace's `class` and `min_runtime` may have been made from
    its run times.
    """
    names: dict[int, str] = {}
    records = []
    for timeline in job_timelines(history):
        if timeline.runs and timeline.runs[-1].outcome == "finished":
            job = timeline.job.request
            asked = JobTraits(job.user, job.budget, job.gpus, job.replicas)
            records.append(EndedJob(asked, job.submit, timeline.left_at, timeline.job.runtime))
            names[id(records[-1])] = job.id
    examples = build_examples(records, FeatureHistory(Target.RUN_TIME))
    if not examples.records:
        raise ValueError("No job was submitted after another had finished. Use a longer scenario.")
    ends = [record.ended_at for record in examples.records]
    periods = np.array([record.submitted_at // retrain_every for record in examples.records])
    forecast, by_model = np.zeros((len(ends), 3)), np.zeros(len(ends))
    for period in np.unique(periods):
        predictor = train(Target.RUN_TIME, examples.part(0, bisect.bisect_left(ends, period * retrain_every)))
        within = periods == period
        forecast[within], by_model[within] = predictor.predict(examples.rows[within]), bool(predictor.models)
    jobs = [names[id(record)] for record in examples.records]
    return Backtest(jobs, examples.values, forecast, examples.rows[:, 1], by_model)
