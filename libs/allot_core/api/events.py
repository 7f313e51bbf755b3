"""The functions that tell a site what has happened, by the module for each kind of event."""

from allot_core.bookings import reserving
from allot_core.bookings.booked_charges import booked_charge, restore_booked_charges
from allot_core.health import dead_hosts, health_checks, maintenance, repairs, rollouts
from allot_core.health.upkeep import advance_upkeep
from allot_core.lifecycle import attempts, interruptions, node_lifecycle, requests, restore
from allot_core.routing import gates
from allot_core.routing.gates import add_barrier, end_job

__all__ = [
    "add_barrier",
    "advance_upkeep",
    "attempts",
    "booked_charge",
    "dead_hosts",
    "end_job",
    "gates",
    "health_checks",
    "interruptions",
    "maintenance",
    "node_lifecycle",
    "repairs",
    "requests",
    "reserving",
    "restore",
    "restore_booked_charges",
    "rollouts",
]
