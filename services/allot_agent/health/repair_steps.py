"""Carries out the step of a repair or a rollout that the scheduler has ordered: at most once, whatever restarts."""

import asyncio
import contextlib
import fcntl
import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from allot_agent.devices.probes import Probe, VirtualGpus
from allot_agent.health import commands, dcgm
from allot_agent.health.monitor import Monitor
from allot_agent.replicas.launch_record import Host
from allot_agent.supervisor import files
from allot_core.api.model import Action, Cure, Result, describe_faults
from allot_core.api.units import as_label, duration
from allot_protocol.wire.messages import TaskOrder, TaskReport

# The node is empty, so all its GPUs are reset: on some hosts, those that NVLink joins cannot be reset alone.
_USUAL = {Action.RESET_GPU: ["nvidia-smi", "--gpu-reset"], Action.REBOOT: ["systemctl", "reboot"]}
_CURES = {Action.RESET_GPU: Cure.RESET, Action.REBOOT: Cure.REBOOT}
_LINKS_COME_UP_SECONDS = 300
_Verdict = tuple[Result, str]
_log = logging.getLogger(__name__)


class RepairSteps:
    """Runs one step at a time, and keeps its progress and its result on disk.

    Both files have their room from the start, so that a full disk can still be repaired.
    """

    def __init__(
        self, host: Host, data_dir: Path, monitor: Monitor, probe: Probe, on_change: Callable[[], None]
    ) -> None:
        self._host, self._monitor, self._probe, self._on_change = host, monitor, probe, on_change
        self._progress, self._result = str(data_dir / "task.json"), str(data_dir / "task-result.json")
        for path in (self._progress, self._result):
            with contextlib.suppress(OSError):
                files.make_room(path) if not Path(path).exists() else None
        self._order: TaskOrder | None = None
        self._was_ordered = asyncio.Event()
        self.report: TaskReport | None = None

    def follow(self, order: TaskOrder | None) -> None:
        if order != self._order:
            self._order = order
            self._was_ordered.set()

    async def keep_working(self) -> None:
        while True:
            await self._was_ordered.wait()
            self._was_ordered.clear()
            if order := self._order:
                try:
                    verdict = await self._verdict_on(order)
                except OSError as error:
                    verdict = Result.FAILED, f"the agent could not carry it out: {error}"
                result, detail = verdict or (None, "")
                self._tell(TaskReport(id=order.id, result=result, detail=as_label(detail)))
            else:
                self._tell(None)

    def _tell(self, report: TaskReport | None) -> None:
        self.report = report
        self._on_change()

    async def _verdict_on(self, order: TaskOrder) -> _Verdict | None:
        """Carries a step out and returns how it went, or None if it is accepted and may not begin yet."""
        progress = files.read(self._progress) or {}
        if progress.get("task") != order.id:
            if order.may_begin:
                return _after_restart(order, "the node has no record of it")
            self._record(progress := {"task": order.id})
        if not order.may_begin:
            return None
        if "verdict" not in progress:
            self._monitor.is_paused = True
            try:
                result, detail = await (self._verify if order.action is Action.VERIFY else self._take)(order, progress)
            finally:
                self._monitor.is_paused = False
                self._monitor.look_soon()
            _log.info("The step %s %s. %s", order.action, result, detail)
            self._record(progress := progress | {"verdict": [result, as_label(detail)[:400]]})
        return Result(progress["verdict"][0]), progress["verdict"][1]

    async def _verify(self, order: TaskOrder, progress: dict[str, Any]) -> _Verdict:
        if command := order.command or await asyncio.to_thread(dcgm.diagnostics, self._host, self._monitor.patience):
            if "boot" not in progress and (verdict := await self._check())[0] is Result.FAILED:
                return verdict
            result, detail = await self._run(order, command, order.burn_in_ms, progress)
            if result is not Result.SUCCEEDED:
                return Result.FAILED, f"{'the burn-in' if order.command else 'DCGM'}: {detail}"
        return await self._check()

    async def _check(self) -> _Verdict:
        await self._monitor.check_all()
        return (Result.FAILED, describe_faults(faults)) if (faults := self._monitor.faults) else (Result.SUCCEEDED, "")

    async def _take(self, order: TaskOrder, progress: dict[str, Any]) -> _Verdict:
        # Virtual GPUs are on somebody's real machine, so they never get the usual commands.
        virtual = self._probe if isinstance(self._probe, VirtualGpus) else None
        command = order.command or ([] if virtual else _USUAL[order.action])
        await self._probe.release()
        verdict = await self._run(order, command, order.timeout_ms, progress) if command else (Result.SUCCEEDED, "")
        if order.action is Action.REBOOT and not virtual and progress.get("boot") == files.boot_id():
            if verdict[0] is not Result.FAILED:
                await asyncio.sleep(max(0, progress["at"] + order.timeout_ms - files.uptime()) / 1000)
                return Result.FAILED, f"the host did not restart within {duration(order.timeout_ms)}"
        elif verdict[0] is Result.SUCCEEDED and (cure := _CURES.get(order.action)):
            self._monitor.cure(cure)
            if virtual:
                virtual.cure(cure)
            else:
                await self._monitor.wait_for_links(min(_LINKS_COME_UP_SECONDS, order.timeout_ms / 4000))
        return verdict

    async def _run(self, order: TaskOrder, command: list[str], timeout: int, progress: dict[str, Any]) -> _Verdict:
        """Runs a step's command, or waits for the run that began before the agent restarted.

        Its runner holds the lock while it lives.
        """
        runner = None
        if "boot" not in progress:
            with Path(self._result).open("rb") as lock:
                if not _try_to_lock(lock.fileno()):
                    return Result.FAILED, "an earlier step is still running"
                progress |= {"boot": files.boot_id(), "at": files.uptime()}
                self._record(progress)
                env = self._monitor.env | order.env
                runner = commands.start(self._result, order.id, timeout, command, env, pass_fds=[lock.fileno()])
        if progress["boot"] != files.boot_id():
            return _after_restart(order, "the host restarted")
        while True:
            with Path(self._result).open("rb") as lock:
                is_gone = _try_to_lock(lock.fileno())
            if (record := files.read(self._result)) and record["task"] == order.id:
                if runner and record["exit_code"] is not None:
                    await asyncio.to_thread(runner.wait)
                trouble = commands.failure_in(record, timeout)
                # A shutdown ends the very command that asked for it.
                was_signalled = order.action is Action.REBOOT and (record["exit_code"] or 0) < 0
                return (Result.FAILED, f"it {trouble}") if trouble and not was_signalled else (Result.SUCCEEDED, "")
            if is_gone:
                return Result.INTERRUPTED, "it was killed"
            await asyncio.sleep(0.1)

    def _record(self, progress: dict[str, Any]) -> None:
        files.overwrite(self._progress, progress)
        with Path(self._progress).open("rb") as file:
            os.fsync(file)


def _after_restart(order: TaskOrder, why: str) -> _Verdict:
    if order.action is Action.REBOOT:
        return Result.SUCCEEDED, ""
    return Result.FAILED if order.action is Action.VERIFY else Result.INTERRUPTED, why


def _try_to_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
