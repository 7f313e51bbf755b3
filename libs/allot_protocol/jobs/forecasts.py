"""The settings for forecasts, which are learnt from the site's own history."""

from datetime import timedelta

from allot_core.base.policy import MINUTE
from allot_protocol.base.fields import Input
from allot_protocol.base.units import AtLeastASecond

EARLY = 5 * MINUTE
"""A job that fails before it has run this long fails early."""


class LearningSettings(Input):
    enabled: bool = False
    refresh: AtLeastASecond = timedelta(seconds=20)
    """Between two rounds of forecasts."""
    retrain: AtLeastASecond = timedelta(hours=1)
