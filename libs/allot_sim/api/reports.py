"""Exports the trials that write their results and an HTML report to a folder. Importing it loads Matplotlib."""

from allot_sim.reporting.region_comparison import region_trials
from allot_sim.reporting.results import Trial, compare_trials, run_trial

__all__ = ["Trial", "compare_trials", "region_trials", "run_trial"]
