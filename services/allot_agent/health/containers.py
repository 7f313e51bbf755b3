"""Whether the node's container engine can start a container, and give it the GPUs."""

import asyncio
import time
from collections.abc import Sequence

from allot_agent.errands.runtimes import run_by
from allot_agent.replicas.launch_record import Host

_WAIT_SECONDS, _SOUND_FOR_SECONDS = 1, 300


class RuntimeProbe:
    """For the doctor, who asks often and does not wait long."""

    def __init__(self, host: Host) -> None:
        self._host, self._due_at = host, 0.0
        self._running: asyncio.Task[None] | None = None
        self._found: str | None = None

    async def latest(self, seconds: float) -> str | None:
        """The trouble that the last trial found. A new one is begun if that is due, and may take `seconds`."""
        if self._running is None or (self._running.done() and time.monotonic() >= self._due_at):
            self._running = asyncio.create_task(self._try(seconds))
        await asyncio.wait([self._running], timeout=_WAIT_SECONDS)
        return self._found

    async def _try(self, seconds: float) -> None:
        self._found = await asyncio.to_thread(trouble, self._host, range(len(self._host.gpus)), seconds)
        self._due_at = 0 if self._found else time.monotonic() + _SOUND_FOR_SECONDS


def trouble(host: Host, gpus: Sequence[int], seconds: float) -> str | None:
    """With a container that has these GPUs. None also on a node that has no engine."""
    uuids = [] if host.virtual else [host.gpus[gpu].device for gpu in gpus if not host.gpus[gpu].missing]
    troubles = (run_by(each).trouble(uuids, seconds) for each in dict.fromkeys([host.engine, host.apptainer]) if each)
    return next(filter(None, troubles), None)
