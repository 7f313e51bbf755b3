"""Submit and follow jobs on an Allot site.

>>> with allot.Client() as client:
...     job = client.submit(["python", "train.py"], gpus=8, min_runtime="2h")
...     client.wait(job.id).exit_code
"""

import importlib
from typing import TYPE_CHECKING, Any

from allot.errors import AllotError, RefusedError, TaskError, UnreachableError
from allot.this_job import ThisJob

if TYPE_CHECKING:
    from allot.client import AsyncClient, Client, DryRun, Group, Job
    from allot.executor import Branch, Executor, Task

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


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `ThisJob` and `allot --help` load no HTTP library.
    if name in __all__:
        module = "allot.executor" if name in ("Branch", "Executor", "Task") else "allot.client"
        return getattr(importlib.import_module(module), name)
    raise AttributeError(f"module 'allot' has no attribute {name!r}")
