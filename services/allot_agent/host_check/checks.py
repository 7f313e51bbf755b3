"""Holds the checks of `allot check-host`. None resets or reboots anything, or uses a GPU that has a process."""

import asyncio
import os
import pwd
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

from allot_agent.control_plane.state import Start
from allot_agent.devices.probes import DriverError, Probe, RealGpus, VirtualGpus
from allot_agent.errands.replica import Replica
from allot_agent.errands.runtimes import registry
from allot_agent.health import containers
from allot_agent.host_check import container_job, gpu_job
from allot_agent.replicas.forkserver import ForkServer
from allot_agent.replicas.launch_record import Host, launch_record
from allot_agent.replicas.supervisor_handle import SupervisorHandle
from allot_agent.supervisor import files
from allot_agent.supervisor.linux import container
from allot_core.api.model import XIDS, GpuHistory, describe_faults, diagnose
from allot_core.api.units import count, listed
from allot_protocol.wire.messages import Launch

_PULL_SECONDS = 900
_PATIENCE_SECONDS = 120
_LAUNCH: dict[str, Any] = {
    "env": {},
    "workdir": None,
    "replicas": 1,
    "master_address": "127.0.0.1",
    "master_port": None,
    "millicpus": 1000,
    "memory": 2**32,
    "cpus_declared": False,
    "memory_declared": False,
    "grace_ms": 30_000,
    "kill_timeout_ms": 30_000,
    "log_limit": 2**20,
}


class FailedError(Exception):
    """A check has found that the host is not fit. The message says why."""


class SkippedError(Exception):
    """A check does not apply to this host. The message says why."""


class Checks:
    """Has one method for each check, which returns what it found or raises. Run `readings` first, to find idle GPUs."""

    def __init__(self, host: Host, forkserver: ForkServer, folder: Path) -> None:
        self._host, self._forkserver, self._folder = host, forkserver, folder
        self._idle: list[int] = []
        (folder / "replicas").mkdir()

    async def readings(self) -> str:
        host = self._host
        probe: Probe = VirtualGpus(host.gpus, self._folder / "faults") if host.virtual else RealGpus(host.gpus)
        try:
            states = await probe.states(_PATIENCE_SECONDS)
        except DriverError as error:
            raise FailedError(f"The driver does not work ({error}).") from None
        finally:
            await probe.release()
        faults = [
            each for number, state in enumerate(states) for each in diagnose(number, state, GpuHistory(), XIDS, 0)
        ]
        sick = {gpu for fault in faults for gpu in fault.gpus}
        self._idle = [number for number, state in enumerate(states) if not state.processes and number not in sick]
        if faults:
            raise FailedError(f"It was found that {describe_faults(faults)}.")
        return f"No GPU has a fault, and {len(self._idle)} of {len(states)} have no process."

    async def limits(self) -> str:
        if missing := self._host.confinement.missing_limits:
            raise FailedError(f"Its cgroups allow no limit on a job's {listed(missing)}.")
        return "A job's CPU, memory and processes can be limited."

    async def isolation(self) -> str:
        if why := self._host.confinement.why_not_isolated:
            raise FailedError(f"A job could open another's GPUs, since {why}.")
        for gpus in ([], [self._idle_gpu()]):
            own = [self._host.gpus[gpu].device.split("-", 1)[-1] for gpu in gpus]
            if (reached := (await self._run(f"isolated{len(gpus)}", 1, gpus, "list")).split()) != own:
                raise FailedError(f"A job with {count(len(gpus), 'GPU')} reached {listed(reached) or 'none'}.")
        return "A job with one GPU reaches that alone, and one without reaches none."

    async def preemption(self) -> str:
        logs = [await self._run("counter", each, [self._idle_gpu()], "count") for each in (1, 2)]
        # The driver may print warnings too.
        first, second = (" ".join(re.findall(r"(?m)^(?:from|until) \d+$", log)).split() for log in logs)
        if not second or first[-2:] != ["until", second[1]]:
            raise FailedError(f"A job counted {' '.join(first)}, and after its preemption {' '.join(second)}.")
        return f"A job was stopped at step {second[1]}, and went on from there."

    async def container(self, image: str | None) -> str:
        if not (runtime := self._host.runtime_for(image)):
            raise SkippedError(f"The host has no {registry.titles()}.")
        host = self._host._replace(registry_runtime=runtime)
        if trouble := containers.trouble(host, range(len(self._host.gpus)), _PATIENCE_SECONDS):
            raise FailedError(f"It was found that {trouble}.")
        if not image:
            raise SkippedError(f"{runtime.program} seems sound. Give --image to run a container with a GPU.")
        own = self._host.gpus[gpu := self._idle_gpu()]
        command = ["sh", "-c", "echo $ALLOT_GPU_UUIDS"] if self._host.virtual else ["nvidia-smi", "--list-gpus"]
        printed = self._run_in_a_container(self._record("container", 1, [gpu], command, image))
        seen = {printed} if self._host.virtual else set(re.findall(r"UUID: ([\w-]+)", printed))
        if not {own.device} <= seen <= {own.device, own.card}:
            raise FailedError(f"A container that was given {own.device} printed: {printed}")
        return "A container sees its own GPU and no other."

    def _idle_gpu(self) -> int:
        if not self._idle:
            raise FailedError("No sound GPU is idle. Drain the node, and check again.")
        return self._idle[-1]

    def _record(self, job: str, attempt: int, gpus: list[int], command: list[str], image: str | None) -> dict[str, Any]:
        account = pwd.getpwuid(os.geteuid()).pw_name
        launch = Launch.model_validate(_LAUNCH | {"command": command, "account": account, "gpus": gpus, "image": image})
        return launch_record(self._host, Start((job, attempt, 0), launch, 0, None))

    async def _run(self, job: str, attempt: int, gpus: list[int], task: str) -> str:
        """Runs a job under a real supervisor, and returns its log. A job that counts is stopped once it has begun."""
        command = [sys.executable, "-I", gpu_job.__file__, "virtual" if self._host.virtual else "real", task]
        record = self._record(job, attempt, gpus, command, None)
        supervised, ending = SupervisorHandle.start(self._forkserver, self._folder / "replicas", record), None
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                async for status in supervised.statuses():
                    ending = status.ending
                    if task == "count" and supervised.log.exists() and b"from " in supervised.log.read_bytes():
                        supervised.tell(files.STOP)
        except TimeoutError:
            raise FailedError(f"A job did not end within {_PATIENCE_SECONDS} s.") from None
        finally:
            supervised.tell(files.KILL)
        printed = supervised.log.read_text().strip()
        if not ending or ending.exit_code != 0:
            raise FailedError(f"A job failed: {(ending and ending.detail) or printed[-300:]}")
        return printed

    def _run_in_a_container(self, record: dict[str, Any]) -> str:
        (folder := self._folder / "replicas/container").mkdir()
        files.write(str(folder / files.LAUNCH), record)
        Replica(str(folder)).workdir.mkdir(parents=True)
        command = [sys.executable, "-P", "-m", container_job.__name__, str(folder)]
        try:
            result = subprocess.run(command, capture_output=True, text=True, cwd=folder, timeout=_PULL_SECONDS)
        except subprocess.TimeoutExpired:
            raise FailedError(f"The container did not end within {_PULL_SECONDS} s, its pull included.") from None
        finally:
            if container.is_by_an_engine(record):
                container.remove(record)
        if result.returncode:
            raise FailedError(f"The container failed: {(result.stderr or result.stdout).strip()[-300:]}")
        return result.stdout.strip()
