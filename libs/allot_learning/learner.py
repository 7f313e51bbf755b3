"""All that has been learnt from a site's history, and what it says of jobs that have not ended."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from allot_core.base.policy import DAY
from allot_learning.experience import FEW, Experience, relive
from allot_learning.models import Predictor, train
from allot_learning.records import Asked, Record, Target

_LONGEST, _LARGEST = 365 * DAY, 2**50


class Estimate(NamedTuple):
    figures: tuple[float, float, float]
    """The low end, median and high end in milliseconds or bytes; or else a chance, three times."""
    basis: str
    """`model`, or why there is none: `beaten` or `untried`. For an owner with few jobs, `newcomer`."""
    site_jobs: int
    own_jobs: int
    by_model: bool


class Learner:
    def __init__(self, records: Sequence[Record], on_progress: Callable[[], None] = lambda: None) -> None:
        self._experiences = {target: Experience(target) for target in Target}
        self.predictors: dict[Target, Predictor] = {}
        for target, experience in self._experiences.items():
            self.predictors[target] = train(target, relive(records, experience))
            on_progress()

    def add(self, record: Record) -> None:
        """It counts in the next job's features and baseline at once, and in the models once they are trained anew."""
        for experience in self._experiences.values():
            experience.add(record)

    def estimate(self, target: Target, jobs: Sequence[Asked], now: int) -> dict[Asked, Estimate]:
        """As if they were submitted now. Nothing, while the whole site has little history."""
        experience, predictor = self._experiences[target], self.predictors[target]
        if not jobs or experience.count() < FEW:
            return {}
        predicted = predictor.predict(np.array([experience.row(asked, now) for asked in jobs]))
        basis = "model" if predictor.models else "beaten" if predictor.trial else "untried"
        estimates = {}
        for asked, figures in zip(jobs, predicted.tolist(), strict=True):
            if target is not Target.EARLY_FAILURE:
                most = _ceiling(target, asked)
                figures = [round(min(math.exp(figure), most)) for figure in figures]
            own = experience.count(asked.owner)
            grounds = (basis if own >= FEW else "newcomer", experience.count(), own, bool(predictor.models))
            estimates[asked] = Estimate(tuple(figures), *grounds)
        return estimates


def _ceiling(target: Target, asked: Asked) -> int:
    """A job's memory limit is none: that it needs more is worth knowing."""
    return (asked.timeout or _LONGEST) if target is Target.RUN_TIME else _LARGEST
