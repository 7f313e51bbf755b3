"""Reads the GPUs' states: real ones through the `nvml` process, and virtual ones from a file of injected faults."""

import asyncio
import contextlib
import json
import subprocess
import sys
from pathlib import Path
from typing import Any, Protocol

from pydantic import TypeAdapter

from allot_agent.devices.gpus import Gpu
from allot_agent.devices.meters import Reading
from allot_core.api.model import Cure, GpuState
from allot_protocol.base.folders import write_private
from allot_protocol.models.nodes import Injection

_INJECTIONS = TypeAdapter(list[Injection])
_VIRTUAL_LINKS = 18


class DriverError(Exception):
    """The GPU driver has failed, or has not answered in time."""


class Probe(Protocol):
    """This is the health checks' source of GPU states, whether the GPUs are real or virtual."""

    async def states(self, seconds: float) -> list[GpuState]:
        """Returns the state of each GPU. Raises `DriverError` if the driver fails, or takes over `seconds`."""

    async def has_news(self, seconds: float) -> bool:
        """Tells cheaply whether something has happened that calls for a full reading."""

    async def release(self) -> None:
        """Closes the driver until the next question, so that the GPUs can be reset."""


class RealGpus:
    """Asks the driver through a child process, which is killed and started afresh if it fails or hangs."""

    def __init__(self, gpus: list[Gpu]) -> None:
        self._devices = [f"{gpu.card}/{gpu.device}" if gpu.instance else gpu.device for gpu in gpus]
        self._one_at_a_time = asyncio.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._answers: asyncio.StreamReader | None = None
        self._pipe: asyncio.BaseTransport | None = None

    async def states(self, seconds: float) -> list[GpuState]:
        return [GpuState(**state) for state in await self._ask(seconds, "states", *self._devices)]

    async def has_news(self, seconds: float) -> bool:
        return bool(await self._ask(seconds, "has_news"))

    async def use(self, seconds: float, gpus: list[int]) -> list[Reading]:
        try:
            return [Reading(*each) for each in await self._ask(seconds, "use", *(self._devices[i] for i in gpus))]
        except DriverError:
            return [Reading(None, None)] * len(gpus)

    async def version(self, seconds: float) -> str | None:
        with contextlib.suppress(DriverError):
            version: str | None = await self._ask(seconds, "version")
            return version
        return None

    async def release(self) -> None:
        async with self._one_at_a_time:
            await self._end_process()

    async def _ask(self, seconds: float, *words: str) -> Any:
        async with self._one_at_a_time:
            said: dict[str, Any] = {}
            try:
                async with asyncio.timeout(seconds):
                    said = json.loads(await self._exchange(" ".join(words)))
            except TimeoutError:
                said = {"error": f"no answer within {seconds:g} s"}
            except (OSError, ValueError):
                said = {"error": "asking it crashed"}
            finally:
                if "answer" not in said:
                    await self._end_process()
        if "answer" not in said:
            raise DriverError(said["error"])
        return said["answer"]

    async def _exchange(self, question: str) -> bytes:
        if self._answers is None:
            if self._process and self._process.poll() is None:
                raise TimeoutError  # The last one is still stuck in the driver, and another would only join it.
            command = [sys.executable, "-P", "-m", "allot_agent.devices.nvml"]
            self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
            self._answers = answers = asyncio.StreamReader(2**22)
            self._pipe, _ = await asyncio.get_running_loop().connect_read_pipe(
                lambda: asyncio.StreamReaderProtocol(answers), self._process.stdout
            )
        assert self._process
        assert self._process.stdin
        self._process.stdin.write(f"{question}\n".encode())
        return await self._answers.readline()

    async def _end_process(self) -> None:
        process, pipe, self._answers, self._pipe = self._process, self._pipe, None, None
        if process and process.stdin and pipe:
            process.kill()
            process.stdin.close()
            pipe.close()
            for _ in range(100):
                if process.poll() is not None:
                    return
                await asyncio.sleep(0.01)


class VirtualGpus:
    """Shows the faults that were injected.

    A fault lasts while it is in the file, which a repair's script may remove.
    """

    def __init__(self, gpus: list[Gpu], path: Path) -> None:
        self._cards, self.path = {number: gpu.card for number, gpu in enumerate(gpus)}, path

    def inject(self, injection: Injection) -> None:
        self._save([] if injection.fault == "none" else [*self._injected(), injection][-100:])

    def cure(self, cure: Cure) -> None:
        beyond = ("nothing", "reboot") if cure is Cure.RESET else ("nothing",)
        self._save([each for each in self._injected() if each.fixed_by in beyond])

    async def states(self, seconds: float) -> list[GpuState]:
        injected = self._injected()
        if any(each.fault == "hang" for each in injected):
            await asyncio.sleep(seconds)
            raise DriverError(f"no answer within {seconds:g} s")
        return [_virtual_state([each for each in injected if self._shows_on(each, gpu)]) for gpu in self._cards]

    async def has_news(self, seconds: float) -> bool:
        return False

    async def release(self) -> None:
        pass

    def _shows_on(self, injection: Injection, gpu: int) -> bool:
        """Tells whether a fault shows on a device. As with a real driver, most show on all MIG instances of a GPU."""
        if injection.fault in ("xid", "foreign_process"):
            return injection.gpu == gpu
        return self._cards.get(injection.gpu) == self._cards[gpu]

    def _injected(self) -> list[Injection]:
        try:
            return _INJECTIONS.validate_json(self.path.read_bytes())
        except (OSError, ValueError):
            return []

    def _save(self, injected: list[Injection]) -> None:
        write_private(self.path, _INJECTIONS.dump_json(injected).decode())


def _virtual_state(injected: list[Injection]) -> GpuState:
    faults = {each.fault for each in injected}
    return GpuState(
        is_present="missing" not in faults,
        xids=(xids := [each.xid for each in injected if each.xid]),
        fatal_xids=xids,
        ecc_errors=int("ecc" in faults),
        is_remap_pending="remap_pending" in faults,
        has_remap_failed="remap_failed" in faults,
        links=_VIRTUAL_LINKS - ("nvlink" in faults),
        is_slowed="throttling" in faults,
        processes=["stranger"] if "foreign_process" in faults else [],
    )
