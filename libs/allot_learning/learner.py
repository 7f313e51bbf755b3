"""Trains a predictor for each target on a site's history, and estimates the jobs that have not ended."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from allot_core.api.units import DAY
from allot_learning.features import FEW, FeatureHistory, build_examples
from allot_learning.models import Predictor, train
from allot_learning.records import EndedJob, JobTraits, Target

_LONGEST, _LARGEST = 365 * DAY, 2**50


class Estimate(NamedTuple):
    """An estimate is the forecast of one target for one job, with the evidence that it rests on."""

    figures: tuple[float, float, float]
    """These are the low end, median and high end in milliseconds or bytes. A probability is repeated three times."""
    basis: str
    """This is `model`, or why no model was used: `beaten` or `untried`. For an owner with few jobs it is `newcomer`."""
    site_jobs: int
    own_jobs: int
    by_model: bool


class Learner:
    """Holds the feature history and the trained predictor of every target."""

    def __init__(self, records: Sequence[EndedJob], on_progress: Callable[[], None] = lambda: None) -> None:
        self._histories = {target: FeatureHistory(target) for target in Target}
        self.predictors: dict[Target, Predictor] = {}
        for target, history in self._histories.items():
            self.predictors[target] = train(target, build_examples(records, history))
            on_progress()

    def add(self, record: EndedJob) -> None:
        """Adds an ended job. It counts in features and baselines at once, and in the models at their next training."""
        for history in self._histories.values():
            history.add(record)

    def estimate(self, target: Target, jobs: Sequence[JobTraits], now: int) -> dict[JobTraits, Estimate]:
        """Estimates the jobs as if they were submitted now. The result is empty while the site has little history."""
        history, predictor = self._histories[target], self.predictors[target]
        if not jobs or history.count() < FEW:
            return {}
        predicted = predictor.predict(np.array([history.row(traits, now) for traits in jobs]))
        basis = "model" if predictor.models else "beaten" if predictor.holdout else "untried"
        estimates = {}
        for traits, figures in zip(jobs, predicted.tolist(), strict=True):
            if target is not Target.EARLY_FAILURE:
                most = _ceiling(target, traits)
                figures = [round(min(math.exp(figure), most)) for figure in figures]
            own = history.count(traits.owner)
            evidence = (basis if own >= FEW else "newcomer", history.count(), own, bool(predictor.models))
            estimates[traits] = Estimate(tuple(figures), *evidence)
        return estimates


def _ceiling(target: Target, traits: JobTraits) -> int:
    """Returns the largest value to forecast. A job's memory limit does not cap it: a need for more is worth knowing."""
    return (traits.timeout or _LONGEST) if target is Target.RUN_TIME else _LARGEST
