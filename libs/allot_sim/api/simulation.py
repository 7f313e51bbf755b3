"""Exports the simulation and its metrics, for callers that want results in memory."""

from allot_sim.engine.budget_scheduler import BudgetScheduler
from allot_sim.engine.look_ahead import Preemption, predict_preemptions
from allot_sim.engine.world import simulate_with
from allot_sim.reporting.headlines import HEADLINES, headlines_of
from allot_sim.reporting.metrics import job_timelines, wait_statistics

__all__ = [
    "HEADLINES",
    "BudgetScheduler",
    "Preemption",
    "headlines_of",
    "job_timelines",
    "predict_preemptions",
    "simulate_with",
    "wait_statistics",
]
