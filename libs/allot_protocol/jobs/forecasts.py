"""Defines the `learning` section of site.yaml, which turns on forecasts from the site's own history."""

from datetime import timedelta

from allot_core.api.units import MINUTE
from allot_protocol.base.fields import Input
from allot_protocol.base.units import AtLeastASecond

EARLY = 5 * MINUTE
"""A job that fails before it has run this long fails early."""


class LearningSettings(Input):
    """The settings for forecasts of start times, run times and memory."""

    enabled: bool = False
    """Whether the site makes forecasts."""
    refresh: AtLeastASecond = timedelta(seconds=20)
    """The time between two rounds of forecasts."""
    retrain: AtLeastASecond = timedelta(hours=1)
    """The time between two trainings of the models."""
