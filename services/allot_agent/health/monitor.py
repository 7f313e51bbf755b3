"""Decides when each health check runs, and keeps the report of what they last found."""

import asyncio
import contextlib
import functools
import logging
from collections.abc import Awaitable, Callable, Collection
from dataclasses import asdict
from pathlib import Path

from allot_agent.control_plane.api_client import wait_at_most
from allot_agent.devices.probes import DriverError, Probe
from allot_agent.health import infiniband
from allot_agent.health.commands import Script
from allot_agent.health.containers import RuntimeCheck
from allot_agent.health.disks import Disks
from allot_agent.health.gpu_check import GpuCheck
from allot_agent.health.history import HealthHistory
from allot_agent.replicas.launch_record import Host
from allot_agent.supervisor import files
from allot_core.api.model import CONTAINERS, DISK, DRIVER, INFINIBAND, NVLINK, Cure, Explanation, Fault, explain_failure
from allot_core.api.units import as_label
from allot_protocol.wire.messages import CheckOrder, CheckPlan, FaultReport, HealthReport

_NEWS_SECONDS = 2
_MOST_FAULTS = 200
_OF_LINKS = (DRIVER, INFINIBAND)
_log = logging.getLogger(__name__)


class _Check:
    """Runs one check, one run at a time, and holds the faults that it last found."""

    def __init__(self, look: Callable[[], Awaitable[list[Fault]]], *, between_attempts: bool = True) -> None:
        self._look, self.between_attempts = look, between_attempts
        self._one_at_a_time, self._runs = asyncio.Lock(), 0
        self.faults: list[Fault] | None = None

    async def refresh(self) -> None:
        """Updates the faults by a run that begins after this call. Callers that wait together share one run."""
        runs = self._runs
        async with self._one_at_a_time:
            if self._runs == runs:
                self._runs += 1
                self.faults = await self._look()


class Monitor:
    """Runs the checks at intervals and between attempts, and calls `on_change` whenever the report changes."""

    def __init__(
        self,
        host: Host,
        data_dir: Path,
        probe: Probe,
        held: Callable[[], set[int]],
        disks: Disks,
        on_change: Callable[[], None],
    ) -> None:
        self._host, self._probe, self._disks, self._on_change = host, probe, disks, on_change
        self.history, self._is_due = HealthHistory(data_dir), asyncio.Event()
        self._stored = self.history.stored
        self._gpus, self._runtimes = GpuCheck(host, probe, self.history, held), RuntimeCheck(host)
        self._checks: dict[str, _Check] = self._checks_of(self._stored.plan)
        self.env: dict[str, str] = {}
        self.report: HealthReport | None = None
        self.is_paused = False
        """True while a step of a repair, or a burn-in, has the node to itself."""

    @property
    def faults(self) -> list[Fault]:
        return [fault for check in self._checks.values() for fault in check.faults or ()]

    @property
    def patience(self) -> float:
        """How many seconds the driver, the disks and the runtimes get to answer."""
        return self._stored.plan.timeout_ms / 1000 if self._stored.plan else 30

    def follow(self, plan: CheckPlan | None) -> None:
        """Takes up the checks that the scheduler orders.

        Orders without a plan, as for a node that is set aside, change nothing.
        """
        if plan and plan != (before := self._stored.plan):
            if before and plan.slate != before.slate:
                self._stored.gpus, self._stored.ports = {}, []
            self._stored.plan, self._checks, self.report = plan, self._checks_of(plan), None
            self.history.save()
            self.look_soon()

    def look_soon(self) -> None:
        self._is_due.set()

    def cure(self, cure: Cure) -> None:
        """Forgets the faults that this step of a repair has cured."""
        self._gpus.cure(cure)

    async def keep_checking(self) -> None:
        while True:
            self._is_due.clear()
            if not self.is_paused:
                await self.check_all()
            await wait_at_most(self._is_due, self._stored.plan.interval_ms / 1000 if self._stored.plan else 60)

    async def keep_listening(self) -> None:
        """Polls for what should not wait for the next round: an Xid, a disk that fills or empties, or a foreign
        process's end.
        """
        while True:
            await asyncio.sleep(_NEWS_SECONDS)
            disks, plan = self._checks.get(DISK), self._stored.plan
            if disks and plan and (disks.faults or await self._disks.are_being_filled(plan.min_free_disk)):
                await self._refresh(disks)
            if not self.is_paused and (gpus := self._checks.get(DRIVER)):
                with contextlib.suppress(DriverError):
                    if self._gpus.foreign or (not gpus.faults and await self._probe.has_news(self.patience)):
                        await self._refresh(gpus)

    async def check_all(self) -> None:
        checks = None
        while checks is not self._checks:  # The plan may change meanwhile.
            await asyncio.gather(*map(self._refresh, (checks := self._checks).values()))

    async def wait_for_links(self, seconds: float) -> None:
        """Waits for NVLink, its fabric and InfiniBand, which take a while to come up after a reset or a reboot."""
        deadline = files.uptime() + seconds * 1000
        while True:
            await asyncio.gather(*(self._refresh(self._checks[name]) for name in self._checks.keys() & _OF_LINKS))
            if files.uptime() >= deadline or not any(fault.check in (NVLINK, INFINIBAND) for fault in self.faults):
                return
            await asyncio.sleep(_NEWS_SECONDS)

    async def after_attempt(self, gpus: Collection[int], *, has_failed: bool, by_runtime: bool) -> Explanation | None:
        """Runs the checks that are due between attempts.

        Returns what the Xids on its GPUs say about the attempt's failure.
        """
        due = (check for name, check in self._checks.items() if check.between_attempts or (has_failed and name == DISK))
        if has_failed and by_runtime:
            self._runtimes.container_failed(gpus)
        if not self.is_paused:
            with self._gpus.just_vacated(gpus):
                await asyncio.gather(*map(self._refresh, due))
        seen = self._gpus.take_xids_of_job(gpus)
        return explain_failure(seen, self.history.xid_actions) if has_failed else None

    async def _refresh(self, check: _Check) -> None:
        await check.refresh()
        plan = self._stored.plan
        if plan and all(each.faults is not None for each in self._checks.values()):
            found = [
                FaultReport(**asdict(each) | {"detail": as_label(each.detail)}) for each in self.faults[:_MOST_FAULTS]
            ]
            if (report := HealthReport(slate=plan.slate, faults=found, foreign=self._gpus.foreign)) != self.report:
                _log.info("The checks find: %s", "; ".join(each.detail for each in found) or "no fault")
                self.report = report
                self._on_change()

    def _checks_of(self, plan: CheckPlan | None) -> dict[str, _Check]:
        if plan is None:
            return {}
        disks = functools.partial(self._disks.faults, plan.min_free_disk, plan.timeout_ms / 1000)
        checks = {DRIVER: _Check(functools.partial(self._gpus.faults, plan))} if self._host.gpus else {}
        checks[DISK] = _Check(disks, between_attempts=False)
        checks[CONTAINERS] = _Check(lambda: self._runtimes.faults(self.patience))
        if not self._host.virtual:
            checks[INFINIBAND] = _Check(functools.partial(infiniband.faults, self.history))
        for order in plan.checks:
            look = functools.partial(self._run, order, Script(order.command, order.timeout_ms))
            checks[order.name] = _Check(look, between_attempts=order.between_attempts)
        return checks

    async def _run(self, order: CheckOrder, script: Script) -> list[Fault]:
        trouble = await script.trouble(self.env)
        return [Fault(order.name, f"the check {order.name} {trouble}", order.cure, order.harm)] if trouble else []
