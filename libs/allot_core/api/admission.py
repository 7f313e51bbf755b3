"""Whether a job or a booking is accepted, and in which regions and on which nodes it may run."""

from allot_core.admission import feasibility, protection
from allot_core.admission.booking_rules import (
    BookingLimits,
    BookingRequest,
    TreeTimeline,
    Violation,
    first_violation,
    violation_from_edit,
)
from allot_core.admission.feasibility import InadmissibleError
from allot_core.admission.limits import Limit, Load, refusal
from allot_core.admission.residency import Rule, accepted_clusters, permitted, rules_for
from allot_core.filters.registry import filters_of, passes

__all__ = [
    "BookingLimits",
    "BookingRequest",
    "InadmissibleError",
    "Limit",
    "Load",
    "Rule",
    "TreeTimeline",
    "Violation",
    "accepted_clusters",
    "feasibility",
    "filters_of",
    "first_violation",
    "passes",
    "permitted",
    "protection",
    "refusal",
    "rules_for",
    "violation_from_edit",
]
