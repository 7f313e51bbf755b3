"""Forecasts a scenario's run times as a live site would have: each from what had ended before its submission."""

import bisect
from dataclasses import dataclass

import numpy as np

from allot_core.base.policy import SECOND
from allot_learning.experience import Array, Experience, relive
from allot_learning.models import train
from allot_learning.records import Asked, Record, Target
from allot_sim.engine.world import History
from allot_sim.reporting.figures import lives_of


@dataclass(frozen=True)
class Hindcast:
    """A line for each job. All are logarithms of milliseconds."""

    jobs: list[str]
    actual: Array
    forecast: Array
    """The low end, the median and the high end."""
    baseline: Array
    """Its owner's running median."""
    by_model: Array

    @property
    def coverage(self) -> float:
        # Equal run times are common, and must not fall outside an interval by a rounding error.
        low, high = self.forecast[:, 0] - 1e-9, self.forecast[:, 2] + 1e-9
        return float(np.mean((low <= self.actual) & (self.actual <= high)))

    def factor(self, medians: Array) -> float:
        """By how much they are wrong, as a geometric mean."""
        return float(np.exp(np.mean(np.abs(medians - self.actual))))

    def seconds(self, medians: Array) -> float:
        """The mean absolute error."""
        return float(np.mean(np.abs(np.exp(medians) - np.exp(self.actual)))) / SECOND

    def by_job(self, medians: Array) -> dict[str, int]:
        return dict(zip(self.jobs, np.rint(np.exp(medians)).astype(int).tolist(), strict=True))


def hindcast(history: History, retrain_every: int) -> Hindcast:
    """Of the jobs that finished, and before which another had. `history` says when.

    It sees who asked for how many GPUs. A trace's `class` and `min_runtime` may have been made from its run times.
    """
    names: dict[int, str] = {}
    records = []
    for life in lives_of(history):
        if life.runs and life.runs[-1].outcome == "finished":
            job = life.job.request
            asked = Asked(job.user, job.budget, job.gpus, job.replicas)
            records.append(Record(asked, job.submit, life.left_at, life.job.runtime))
            names[id(records[-1])] = job.id
    examples = relive(records, Experience(Target.RUN_TIME))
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
    return Hindcast(jobs, examples.values, forecast, examples.rows[:, 1], by_model)
