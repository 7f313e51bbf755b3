"""The state of a site, the function that decides on it, and the plan that comes of that."""

from allot_core.controllers.service import ServiceController
from allot_core.controllers.session import SessionController
from allot_core.schedule import next_wake, schedule
from allot_core.state.plan import Changes, Plan
from allot_core.state.queue import Line, LineKey, line_key
from allot_core.state.site import Site

__all__ = [
    "Changes",
    "Line",
    "LineKey",
    "Plan",
    "ServiceController",
    "SessionController",
    "Site",
    "line_key",
    "next_wake",
    "schedule",
]
