"""Checks that the node's container runtimes can start a container, and give it the GPUs."""

import asyncio
import time
from collections.abc import Collection, Sequence
from typing import Any

from allot_agent.errands.runtimes.registry import run_by
from allot_agent.replicas.launch_record import Host
from allot_core.api.model import CONTAINERS, Cure, Fault, Harm

_WAIT_SECONDS, _SOUND_FOR_SECONDS = 1, 300


class RuntimeCheck:
    """Tries the runtimes only after a container has failed, since a host may have one that no job needs."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._suspect_gpus: list[int] | None = None
        """The GPUs of a container that its runtime may have failed to start."""

    def container_failed(self, gpus: Collection[int]) -> None:
        self._suspect_gpus = [*gpus]

    async def faults(self, seconds: float) -> list[Fault]:
        """Tries a container with the GPUs of the one that failed, at every call until that works again."""
        gpus, self._suspect_gpus = self._suspect_gpus, None
        if gpus is None or not (found := await asyncio.to_thread(trouble, self._host, gpus, seconds)):
            return []
        self._suspect_gpus = gpus
        return [Fault(CONTAINERS, found, Cure.PERSON, Harm.POSSIBLE)]


class RuntimeProbe:
    """Tries the runtimes in the background for `allot doctor`, which asks often and does not wait long."""

    def __init__(self, host: Host) -> None:
        self._host, self._due_at = host, 0.0
        self._running: asyncio.Task[None] | None = None
        self._found: str | None = None

    async def latest(self, seconds: float) -> str | None:
        """Returns the trouble that the last trial found. A new one is begun if that is due, and may take `seconds`."""
        if self._running is None or (self._running.done() and time.monotonic() >= self._due_at):
            self._running = asyncio.create_task(self._try(seconds))
        await asyncio.wait([self._running], timeout=_WAIT_SECONDS)
        return self._found

    async def _try(self, seconds: float) -> None:
        self._found = await asyncio.to_thread(trouble, self._host, range(len(self._host.gpus)), seconds)
        self._due_at = 0 if self._found else time.monotonic() + _SOUND_FOR_SECONDS


def may_be_the_runtimes_fault(launch: dict[str, Any], exit_code: int | None) -> bool:
    """Tells whether a replica has ended with a code that its container runtime uses for failures of its own."""
    program = launch["container"] and launch["container"]["engine"]
    return bool(program) and exit_code in run_by(program).own_exit_codes


def trouble(host: Host, gpus: Sequence[int], seconds: float) -> str | None:
    """Returns why a container with these GPUs could not start.

    It is None if one could, or if the node has no runtime.
    """
    uuids = [] if host.virtual else [host.gpus[gpu].device for gpu in gpus if not host.gpus[gpu].missing]
    installed = dict.fromkeys([host.registry_runtime, host.file_runtime])
    troubles = (run_by(each.program).trouble(uuids, seconds) for each in installed if each)
    return next(filter(None, troubles), None)
