"""Fits a model on the older jobs, and keeps it only if it beats the baseline on the latest."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from threadpoolctl import ThreadpoolController

from allot_learning.features import HIGH, LEVELS, LOW, Array, Examples
from allot_learning.records import Target

FEWEST = 200
"""No model is trained on fewer jobs than this."""

_MOST, _HELD_OUT_PART, _MOST_HELD_OUT = 20_000, 0.25, 4_000
_FEWEST_HELD_OUT, _FEWEST_OF_A_CLASS = 40, 10
_TREES = {"max_iter": 60, "learning_rate": 0.1, "max_leaf_nodes": 15, "max_bins": 63, "max_features": 0.3}
_THREADS = ThreadpoolController()
"""This keeps scikit-learn to one thread: the services share their host, and OpenMP crawls when it waits for a core."""


class HoldoutScore(NamedTuple):
    """Compares a model with the baseline on held-out jobs.

    The error is the mean absolute error of logarithms, or the Brier score for a probability.
    """

    jobs: int
    model_error: float
    baseline_error: float


@dataclass(frozen=True)
class Predictor:
    """Predicts one target with gradient-boosted trees, or with the baseline if they did not beat it."""

    target: Target
    holdout: HoldoutScore | None = None
    models: tuple[Any, ...] = ()
    """This is empty where the baseline is used."""
    margins: tuple[float, float] = (0, 0)
    """These shift the interval's two ends so that a tenth of the held-out jobs lay beyond each."""

    def predict(self, rows: Array) -> Array:
        """Returns the low end, the median and the high end for each row. A probability is repeated three times."""
        if not self.models:
            figures = rows[:, :3].copy()
        elif self.target is Target.EARLY_FAILURE:
            with _THREADS.limit(limits=1):
                figures = np.repeat(self.models[0].predict_proba(rows)[:, 1:], 3, axis=1)
        else:
            with _THREADS.limit(limits=1):
                figures = np.column_stack([model.predict(rows) for model in self.models]) + rows[:, 1:2]
        figures[:, 0] = np.minimum(figures[:, 0] + self.margins[0], figures[:, 1])
        figures[:, 2] = np.maximum(figures[:, 2] + self.margins[1], figures[:, 1])
        return figures


def train(target: Target, examples: Examples) -> Predictor:
    """Trains on the jobs that ended first, and validates on those that ended last.

    A split by time of submission would be biased, because only the short ones of the latest submissions have ended yet.
    """
    held = min(_MOST_HELD_OUT, int(len(examples.values) * _HELD_OUT_PART))
    if held < _FEWEST_HELD_OUT:
        return Predictor(target)
    older, latest = examples.part(-held - _MOST, -held), examples.part(-held, None)
    holdout = None
    if models := _fit(target, older) if len(examples.values) >= FEWEST else ():
        holdout = HoldoutScore(held, _error(Predictor(target, None, models), latest), _error(Predictor(target), latest))
        models = models if holdout.model_error < holdout.baseline_error else ()
    if target is Target.EARLY_FAILURE:
        return Predictor(target, holdout, models)
    misses = latest.values[:, None] - Predictor(target, None, models).predict(latest.rows)
    margins = float(np.quantile(misses[:, 0], LOW)), float(np.quantile(misses[:, 2], HIGH))
    return Predictor(target, holdout, models, margins)


def _fit(target: Target, examples: Examples) -> tuple[Any, ...]:
    rows, values = examples.rows, examples.values
    leaf = max(10, round(math.sqrt(len(values))))
    options = _TREES | {"min_samples_leaf": leaf, "early_stopping": False, "random_state": 0}
    with _THREADS.limit(limits=1):
        if target is not Target.EARLY_FAILURE:
            # What is learnt is how a job differs from its owner's median, which carries over to new people.
            regressors = (HistGradientBoostingRegressor(loss="quantile", quantile=at, **options) for at in LEVELS)
            return tuple(each.fit(rows, values - rows[:, 1]) for each in regressors)
        if min(values.sum(), len(values) - values.sum()) < _FEWEST_OF_A_CLASS:
            return ()
        # A yes or no tells less than an amount, so larger trees would learn its noise.
        smaller = options | {"max_leaf_nodes": 4, "learning_rate": 0.05, "l2_regularization": 10}
        return (HistGradientBoostingClassifier(**smaller).fit(rows, values),)


def _error(predictor: Predictor, examples: Examples) -> float:
    misses = np.abs(predictor.predict(examples.rows)[:, 1] - examples.values)
    return float(np.mean(misses**2 if predictor.target is Target.EARLY_FAILURE else misses))
