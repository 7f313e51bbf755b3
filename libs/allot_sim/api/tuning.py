"""Exports the search for better policy settings, and the ways to report its result. Importing it loads Optuna."""

from allot_sim.tuning.findings import as_json, cautions, describe_period, label, policy_block, write_files
from allot_sim.tuning.goals import GOALS, RULE
from allot_sim.tuning.periods import search_period, validation_period
from allot_sim.tuning.tuner import CHECK, SEARCH, TuningResult, Validation, plan_tuning, tune

__all__ = [
    "CHECK",
    "GOALS",
    "RULE",
    "SEARCH",
    "TuningResult",
    "Validation",
    "as_json",
    "cautions",
    "describe_period",
    "label",
    "plan_tuning",
    "policy_block",
    "search_period",
    "tune",
    "validation_period",
    "write_files",
]
