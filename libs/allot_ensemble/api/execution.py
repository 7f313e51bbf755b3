"""Exports what it takes to run an ensemble on this machine, or in the replicas of a job."""

from allot_ensemble.processes.hosts import Host, this_machine, this_replica
from allot_ensemble.processes.interpreter import pickled
from allot_ensemble.processes.replica import run_replica
from allot_ensemble.processes.root_runner import RootRunner
from allot_ensemble.processes.signals import Signals
from allot_ensemble.progress import ProgressTracker

__all__ = ["Host", "ProgressTracker", "RootRunner", "Signals", "pickled", "run_replica", "this_machine", "this_replica"]
