"""Runs the checks, at intervals and between attempts, and keeps what they last found."""

import asyncio
import contextlib
import functools
import logging
from collections.abc import Awaitable, Callable, Collection
from dataclasses import asdict
from pathlib import Path
from typing import Self

from pydantic import BaseModel, model_validator

from allot_agent.control_plane.api_client import wait_at_most
from allot_agent.devices.gpus import by_card
from allot_agent.devices.probes import DriverError, Probe
from allot_agent.health import containers, infiniband
from allot_agent.health.commands import Script
from allot_agent.health.disks import Disks
from allot_agent.health.kernel_log import KernelLog, with_logged
from allot_agent.health.mig_faults import faults_of_instances, state_of_card
from allot_agent.replicas.launch_record import Host
from allot_agent.supervisor import files
from allot_core.base.formatting import as_label
from allot_core.model.faults import (
    CONTAINERS,
    DISK,
    DRIVER,
    INFINIBAND,
    NVLINK,
    Cure,
    Explanation,
    Fault,
    GpuHistory,
    GpuState,
    Harm,
    diagnose,
    diagnose_ports,
    explain_failure,
)
from allot_core.model.xids import XIDS, XidAction
from allot_protocol.base.folders import write_private
from allot_protocol.wire.messages import CheckOrder, CheckPlan, Found, HealthReport

_NEWS_SECONDS = 2
_MOST_FAULTS = 200
_OF_LINKS = (DRIVER, INFINIBAND)
_log = logging.getLogger(__name__)


class _Memory(BaseModel):
    """health.json"""

    version: int = 2
    boot: str = ""
    plan: CheckPlan | None = None
    gpus: dict[str, GpuHistory] = {}
    ports: list[str] = []
    """The InfiniBand ports that have been active."""
    kernel_log_read_up_to: int | None = None

    @model_validator(mode="after")
    def _migrated(self) -> Self:
        """Version 1 also kept the Xids that it ignored, which may be weeks old and must not stop a job now."""
        if self.version == 1:
            heeded = {48, 62, 64, 74, 79, 95, 119, 120, 140, *(self.plan.xids if self.plan else ())}
            for history in self.gpus.values():
                history.xids = [xid for xid in history.xids if xid in heeded]
            self.version = 2
        return self


class _Check:
    def __init__(self, look: Callable[[], Awaitable[list[Fault]]], *, between_attempts: bool = True) -> None:
        self._look, self.between_attempts = look, between_attempts
        self._one_at_a_time, self._runs = asyncio.Lock(), 0
        self.faults: list[Fault] | None = None

    async def refresh(self) -> None:
        """By a run that begins after this call. Those who wait together share one."""
        runs = self._runs
        async with self._one_at_a_time:
            if self._runs == runs:
                self._runs += 1
                self.faults = await self._look()


class Monitor:
    def __init__(
        self,
        host: Host,
        data_dir: Path,
        probe: Probe,
        held: Callable[[], set[int]],
        disks: Disks,
        on_change: Callable[[], None],
    ) -> None:
        self._host, self._probe, self._held, self._on_change = host, probe, held, on_change
        self._path, self._disks = data_dir / "health.json", disks
        self._memory, self._is_due = _Memory(), asyncio.Event()
        with contextlib.suppress(OSError, ValueError):
            self._memory = _Memory.model_validate_json(self._path.read_bytes())
        if self._memory.boot != files.boot_id():
            # A new agent passes over the Xids that came before it, which someone may have cured.
            self._memory.kernel_log_read_up_to = -1 if self._memory.boot else None
            self._memory.boot = files.boot_id()
            self._forget_what_is_cured_by(Cure.REBOOT)
        self._kernel_log = KernelLog(self._memory.kernel_log_read_up_to)
        if not host.virtual and self._kernel_log.read_up_to is None:
            self._with_kernel_log([])  # Before any job can start.
        self._checks: dict[str, _Check] = self._checks_of(self._memory.plan)
        self._foreign: list[int] = []
        self._failed_container: list[int] | None = None
        """The GPUs of one that the engine may have failed to start."""
        self._xids_of_jobs: dict[int, list[int]] = {}
        """By GPU, those that came while its job ran."""
        self._just_vacated: list[Collection[int]] = []
        self.env: dict[str, str] = {}
        self.report: HealthReport | None = None
        self.is_paused = False
        """A step of a repair, or a burn-in, has the node to itself."""

    @property
    def faults(self) -> list[Fault]:
        return [fault for check in self._checks.values() for fault in check.faults or ()]

    @property
    def unknown_xids(self) -> list[int]:
        return sorted({xid for history in self._memory.gpus.values() for xid in history.xids} - self._xids.keys())

    @property
    def patience(self) -> float:
        """In seconds, for the driver and the disks."""
        return self._memory.plan.timeout_ms / 1000 if self._memory.plan else 30

    def follow(self, plan: CheckPlan | None) -> None:
        """Orders without a plan, as for a node that is set aside, leave the last one in force."""
        if plan and plan != (before := self._memory.plan):
            if before and plan.slate != before.slate:
                self._memory.gpus, self._memory.ports = {}, []
            self._memory.plan, self._checks, self.report = plan, self._checks_of(plan), None
            self._remember()
            self.look_soon()

    def look_soon(self) -> None:
        self._is_due.set()

    def cure(self, cure: Cure) -> None:
        """The Xids that were logged while a reset ran are cured with the earlier ones."""
        if not self._host.virtual and cure is Cure.RESET:
            self._with_kernel_log([])
        self._forget_what_is_cured_by(cure)

    def _forget_what_is_cured_by(self, cure: Cure) -> None:
        for history in self._memory.gpus.values():
            history.cure(cure, self._xids)
        self._remember()

    async def keep_checking(self) -> None:
        while True:
            self._is_due.clear()
            if not self.is_paused:
                await self.check_all()
            await wait_at_most(self._is_due, self._memory.plan.interval_ms / 1000 if self._memory.plan else 60)

    async def keep_listening(self) -> None:
        """An Xid does not wait for the next round, nor does a full disk, its end, or that of a foreign process."""
        while True:
            await asyncio.sleep(_NEWS_SECONDS)
            disks, plan = self._checks.get(DISK), self._memory.plan
            if disks and plan and (disks.faults or await self._disks.are_being_filled(plan.min_free_disk)):
                await self._refresh(disks)
            if not self.is_paused and (gpus := self._checks.get(DRIVER)):
                with contextlib.suppress(DriverError):
                    if self._foreign or (not gpus.faults and await self._probe.has_news(self.patience)):
                        await self._refresh(gpus)

    async def check_all(self) -> None:
        checks = None
        while checks is not self._checks:  # The plan may change meanwhile.
            await asyncio.gather(*map(self._refresh, (checks := self._checks).values()))

    async def wait_for_links(self, seconds: float) -> None:
        """NVLink, its fabric and InfiniBand take a while to come up after a reset or a reboot."""
        deadline = files.uptime() + seconds * 1000
        while True:
            await asyncio.gather(*(self._refresh(self._checks[name]) for name in self._checks.keys() & _OF_LINKS))
            if files.uptime() >= deadline or not any(fault.check in (NVLINK, INFINIBAND) for fault in self.faults):
                return
            await asyncio.sleep(_NEWS_SECONDS)

    async def after_attempt(self, gpus: Collection[int], *, has_failed: bool, by_engine: bool) -> Explanation | None:
        """Returns what the Xids on its GPUs say about its failure."""
        due = (check for name, check in self._checks.items() if check.between_attempts or (has_failed and name == DISK))
        if has_failed and by_engine:
            self._failed_container = [*gpus]
        self._just_vacated.append(gpus)
        try:
            if not self.is_paused:
                await asyncio.gather(*map(self._refresh, due))
        finally:
            self._just_vacated.remove(gpus)
        seen = [(gpu, xid) for gpu in gpus for xid in self._xids_of_jobs.pop(gpu, ())]
        return explain_failure(seen, self._xids) if has_failed else None

    async def _refresh(self, check: _Check) -> None:
        await check.refresh()
        plan = self._memory.plan
        if plan and all(each.faults is not None for each in self._checks.values()):
            found = [Found(**asdict(each) | {"detail": as_label(each.detail)}) for each in self.faults[:_MOST_FAULTS]]
            if (report := HealthReport(slate=plan.slate, faults=found, foreign=self._foreign)) != self.report:
                _log.info("The checks find: %s", "; ".join(each.detail for each in found) or "no fault")
                self.report = report
                self._on_change()

    def _checks_of(self, plan: CheckPlan | None) -> dict[str, _Check]:
        if plan is None:
            return {}
        disks = functools.partial(self._disks.faults, plan.min_free_disk, plan.timeout_ms / 1000)
        checks = {DRIVER: _Check(functools.partial(self._look_at_gpus, plan))} if self._host.gpus else {}
        checks[DISK] = _Check(disks, between_attempts=False)
        checks[CONTAINERS] = _Check(self._look_at_engine)
        if not self._host.virtual:
            checks[INFINIBAND] = _Check(self._look_at_ports)
        for order in plan.checks:
            look = functools.partial(self._run, order, Script(order.command, order.timeout_ms))
            checks[order.name] = _Check(look, between_attempts=order.between_attempts)
        return checks

    async def _run(self, order: CheckOrder, script: Script) -> list[Fault]:
        trouble = await script.trouble(self.env)
        return [Fault(order.name, f"the check {order.name} {trouble}", order.cure, order.harm)] if trouble else []

    async def _look_at_engine(self) -> list[Fault]:
        """Only once a container has failed, since a host may have an engine that no job needs."""
        gpus, self._failed_container = self._failed_container, None
        if gpus is None or not (
            trouble := await asyncio.to_thread(containers.trouble, self._host, gpus, self.patience)
        ):
            return []
        self._failed_container = gpus
        return [Fault(CONTAINERS, trouble, Cure.PERSON, Harm.POSSIBLE)]

    async def _look_at_ports(self) -> list[Fault]:
        if (active := await asyncio.to_thread(infiniband.active_ports)).difference(self._memory.ports):
            self._memory.ports = sorted(active.union(self._memory.ports))
            self._remember()
        return list(diagnose_ports(active, self._memory.ports))

    async def _look_at_gpus(self, plan: CheckPlan) -> list[Fault]:
        held = self._held()
        try:
            states = await self._probe.states(plan.timeout_ms / 1000)
        except DriverError as error:
            return [Fault(DRIVER, f"the GPUs' driver does not work ({error})", harm=Harm.POSSIBLE)]
        held, now, xids, faults = held | self._held(), files.uptime(), self._xids, list[Fault]()
        before = repr(self._memory)
        states = states if self._host.virtual else self._with_kernel_log(states)
        of_jobs = held.union(*self._just_vacated)
        for card, numbers in by_card(self._host.gpus).items():
            instances = {number: states[number] for number in numbers if self._host.gpus[number].instance}
            state = state_of_card(instances) if instances else states[numbers[0]]
            (history := self._memory.gpus.setdefault(card, GpuHistory())).add(state, now)
            found = list(diagnose(numbers[0], state, history, xids, now - 2 * plan.interval_ms))
            faults += faults_of_instances(found, instances) if instances else found
        for index, (gpu, state) in enumerate(zip(self._host.gpus, states, strict=True)):
            # A GPU that was missing at the start tells its devices only now.
            devices = tuple((major, minor) for major, minor in state.device_numbers) or gpu.device_numbers
            self._host.gpus[index] = gpu._replace(missing=not state.is_present, device_numbers=devices)
            if index in of_jobs and state.xids:
                self._xids_of_jobs[index] = [*dict.fromkeys([*self._xids_of_jobs.get(index, ()), *state.xids])]
        strangers = [set(state.processes).difference(plan.tolerated_processes) for state in states]
        self._foreign = [index for index, names in enumerate(strangers) if names and index not in held]
        if repr(self._memory) != before:
            self._remember()
            if unknown := self.unknown_xids:
                _log.warning("The GPUs have reported Xids whose meaning is not known: %s", unknown)
        return faults

    def _with_kernel_log(self, states: list[GpuState]) -> list[GpuState]:
        logged = self._kernel_log.new_xids()
        self._memory.kernel_log_read_up_to = self._kernel_log.read_up_to
        return [with_logged(state, logged) for state in states]

    @property
    def _xids(self) -> dict[int, XidAction]:
        return XIDS | (self._memory.plan.xids if self._memory.plan else {})

    def _remember(self) -> None:
        with contextlib.suppress(OSError):  # A full disk is a fault like another.
            write_private(self._path, self._memory.model_dump_json())
