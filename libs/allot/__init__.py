"""Submit and follow jobs on an Allot site.

>>> with allot.Client() as client:
...     job = client.submit(["python", "train.py"], gpus=8, min_runtime="2h")
...     client.wait(job.id).exit_code
"""

import importlib
from typing import TYPE_CHECKING, Any

from allot.errors import AllotError, RefusedError, TaskError, UnreachableError

if TYPE_CHECKING:
    from allot.client import AsyncClient, Client, DryRun, Group, Job
    from allot.executor import Branch, Executor, Task
    from allot.this_job import ThisJob

__all__ = [
    "AllotError",
    "AsyncClient",
    "Branch",
    "Client",
    "DryRun",
    "Executor",
    "Group",
    "Job",
    "RefusedError",
    "Task",
    "TaskError",
    "ThisJob",
    "UnreachableError",
]
_MODULES = {"Branch": "executor", "Executor": "executor", "Task": "executor", "ThisJob": "this_job"}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that a training loop and each command load only what they need.
    if name in __all__:
        return getattr(importlib.import_module(f"allot.{_MODULES.get(name, 'client')}"), name)
    raise AttributeError(f"module 'allot' has no attribute {name!r}")
