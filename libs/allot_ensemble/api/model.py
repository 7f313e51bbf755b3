"""Exports the types that describe tasks, their results and an ensemble's settings. It does not load ZeroMQ."""

from allot_ensemble.task_specs import TaskOptions, TaskSpecError, parse_task
from allot_ensemble.tasks import Allocation, Call, Ending, Outcome, Result, Task, pack_body
from allot_ensemble.tree.branch import Branch
from allot_ensemble.tree.settings import FAN_OUT, Settings

__all__ = [
    "FAN_OUT",
    "Allocation",
    "Branch",
    "Call",
    "Ending",
    "Outcome",
    "Result",
    "Settings",
    "Task",
    "TaskOptions",
    "TaskSpecError",
    "pack_body",
    "parse_task",
]
