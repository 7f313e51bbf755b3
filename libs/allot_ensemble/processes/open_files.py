"""Fits an ensemble to the limit on open files, so that no task fails for the lack of one."""

import resource
from pathlib import Path

from allot_core.api.units import count
from allot_ensemble.errors import EnsembleError
from allot_ensemble.processes.hosts import Host, Node

_FOR_A_TASK = 2
"""A command has its pipe and its log, and a Python process has a pipe each way."""
_FOR_LINKS = 24
"""The files that a process opens for ZeroMQ, and for a moment as it starts a task or writes a file."""
_FOR_ITSELF = 16
"""The files that a worker holds before it has links or tasks."""


def allow_many_files() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 2**16)), hard))


def check_room_for(host: Host) -> None:
    """Raises `EnsembleError` unless there are enough open files for every node to connect, and to run one task."""
    # Every node connects to the root, and a manager also inherits a listener for each node of its host.
    needed = max(_open_now(), _FOR_ITSELF) + _FOR_LINKS + host.all_nodes + len(host.nodes) + _FOR_A_TASK
    if needed > _limit():
        cause = f"An ensemble of {count(host.all_nodes, 'node')} needs {needed:,} open files"
        raise EnsembleError(f"{cause}, and the limit is {_limit():,}. Raise `ulimit -Hn`, or use fewer nodes.")


def room_for_tasks(node: Node) -> int:
    """Returns how many tasks at once this process has open files for."""
    # For each GPU, an idle Python process may have been killed and not yet be gone.
    return max(1, (_limit() - _open_now() - _FOR_LINKS) // _FOR_A_TASK - len(node.gpus))


def describe_shortage(node: Node, most_tasks: int) -> str:
    cause = f"{node.name} runs at most {count(most_tasks, 'task')} at once, since it may open only {_limit():,} files"
    return f"{cause}. Raise `ulimit -Hn` to use all its cores."


def _limit() -> int:
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def _open_now() -> int:
    return len(list(Path("/proc/self/fd").iterdir()))
