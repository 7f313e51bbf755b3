"""Estimates how much longer a job will run, given that it has not ended yet."""

import math
from collections.abc import Sequence
from statistics import NormalDist

_NORMAL = NormalDist()
_DECILE = _NORMAL.inv_cdf(0.9)
_NARROWEST = 0.01
_OVERDUE = 1.25
"""A job that has outrun its whole interval was misjudged, so the interval says little about its end."""


def remaining_time(figures: Sequence[float], ran: int) -> int:
    """Returns the median remaining time of a job that has run for `ran` milliseconds.

    `figures` are its forecast's low end, median and high end, and each half of the distribution is taken as log-normal
    through them.
    """
    if ran <= 0:
        return round(figures[1])
    low, median, high = (math.log(max(1, figure)) for figure in figures)
    below, above = (max(_NARROWEST, width / _DECILE) for width in (median - low, high - median))
    past = math.log(ran) - median
    beyond = 1 - _NORMAL.cdf(past / (above if past > 0 else below))
    total = math.exp(median - above * _NORMAL.inv_cdf(max(beyond, 1e-9) / 2))
    return max(1, round(max(total, ran * _OVERDUE if ran > figures[2] else ran) - ran))
