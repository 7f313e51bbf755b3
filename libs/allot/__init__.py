"""Submit and follow jobs on an Allot site.

>>> with allot.Client() as client:
...     job = client.submit(["python", "train.py"], gpus=8, min_runtime="2h")
...     client.wait(job.id).exit_code
"""

import importlib
from typing import TYPE_CHECKING, Any

from allot.errors import AllotError, RefusedError, UnreachableError
from allot.this_job import ThisJob

if TYPE_CHECKING:
    from allot.client import AsyncClient, Client, DryRun, Group, Job

__all__ = [
    "AllotError",
    "AsyncClient",
    "Client",
    "DryRun",
    "Group",
    "Job",
    "RefusedError",
    "ThisJob",
    "UnreachableError",
]


def __getattr__(name: str) -> Any:
    # httpx and pydantic take longer to import than `allot --help` may take in all.
    if name in __all__:
        return getattr(importlib.import_module("allot.client"), name)
    raise AttributeError(f"module 'allot' has no attribute {name!r}")
