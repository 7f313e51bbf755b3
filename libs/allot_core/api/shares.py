"""Each budget's entitlement and demand over time, and the grants that change its share."""

from allot_core.fairshare.grants import GRANT_TOLERANCE, Grant, keep_grants, with_weights
from allot_core.fairshare.standing_curve import standing_curve
from allot_core.state.demand import LATE, Payers, backdating_demand
from allot_core.state.shares import (
    backdate_entitlements,
    catch_up_with_calendars,
    follow_calendars,
    resume_entitlements,
    rewrite_entitlements,
)

__all__ = [
    "GRANT_TOLERANCE",
    "LATE",
    "Grant",
    "Payers",
    "backdate_entitlements",
    "backdating_demand",
    "catch_up_with_calendars",
    "follow_calendars",
    "keep_grants",
    "resume_entitlements",
    "rewrite_entitlements",
    "standing_curve",
    "with_weights",
]
