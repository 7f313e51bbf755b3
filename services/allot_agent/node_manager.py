"""Does what the agent does for its node rather than for a job: health checks, repairs, pruning and the API's calls."""

import asyncio
import contextlib
import logging
import os
import pwd
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any

from allot_agent.control_plane.api_client import ApiClient
from allot_agent.devices.probes import RealGpus, VirtualGpus
from allot_agent.health import containers
from allot_agent.health.disks import Disks
from allot_agent.health.monitor import Monitor
from allot_agent.health.repair_steps import RepairSteps
from allot_agent.pruning import Pruner
from allot_agent.replicas.launch_record import Host
from allot_agent.replicas.supervisor_handle import SupervisorHandle
from allot_core.api.units import as_label
from allot_protocol.base import units
from allot_protocol.models.doctor import NodeDiagnostics
from allot_protocol.models.nodes import Injection, JoinResponse
from allot_protocol.wire.messages import Orders

_log = logging.getLogger(__name__)


class NodeManager:
    """Owns the health monitor, the repair steps and the pruner, and passes orders and calls on to them."""

    def __init__(
        self,
        api: ApiClient,
        host: Host,
        data_dir: Path,
        held: Callable[[], set[int]],
        running: Callable[[], list[SupervisorHandle]],
        on_change: Callable[[], None],
    ) -> None:
        disks = Disks([data_dir, host.jobs_dir], host.cache_dir, running)
        self._api, self._host = api, host
        self._pruner = Pruner(api, host.cache_dir, running, lambda: disks.is_cache_short)

        def on_checked() -> None:
            on_change()
            if disks.is_cache_short:
                self._pruner.ask()

        self.real, self._engine = RealGpus(host.gpus), containers.RuntimeProbe(host)
        self._virtual = VirtualGpus(host.gpus, data_dir / "virtual-faults.json") if host.virtual else None
        self.monitor = Monitor(host, data_dir, self._virtual or self.real, held, disks, on_checked)
        self.repair_steps = RepairSteps(host, data_dir, self.monitor, self._virtual or self.real, on_change)

    def background_tasks(self) -> list[Coroutine[Any, Any, None]]:
        monitor = self.monitor
        return [
            monitor.keep_checking(),
            monitor.keep_listening(),
            self.repair_steps.keep_working(),
            self._pruner.keep_pruning(),
        ]

    def joined(self, welcome: JoinResponse) -> None:
        self._pruner.folder = self._host.jobs_dir / welcome.site_id
        self.monitor.env = {"ALLOT_NODE": welcome.node}
        self.monitor.env |= {"ALLOT_VIRTUAL_FAULTS": str(self._virtual.path)} if self._virtual else {}
        self.monitor.look_soon()

    def follow(self, orders: Orders) -> None:
        self.monitor.follow(orders.checks)
        self.repair_steps.follow(orders.task)

    async def handle_call(self, call: dict[str, Any]) -> None:
        """Carries out a call that the API has sent through Redis. One of an unknown kind is passed over."""
        try:
            if "inject" in call and self._virtual:
                self._virtual.inject(Injection.model_validate(call["inject"]))
                self.monitor.look_soon()
            elif "prune" in call:
                self._pruner.ask()
            elif "rotate" in call:
                await self._api.rotate_token()
            elif "examine" in call:
                await self._send_vitals(call["examine"])
        except (OSError, ValueError) as error:
            _log.warning("Could not answer the call %s: %s", min(call), error)

    async def _send_vitals(self, examination: str) -> None:
        missing = await asyncio.to_thread(_missing, await self._api.accounts())
        can_ask = self._host.gpus and not self._virtual and not self.monitor.is_paused
        driver, account = await self.real.version(2) if can_ask else None, None
        if os.geteuid():
            with contextlib.suppress(KeyError):
                account = pwd.getpwuid(os.geteuid()).pw_name
        trouble = await self._engine.latest(self.monitor.patience)
        vitals = NodeDiagnostics(
            clock=units.now(),
            account=account,
            missing_accounts=missing[:100],
            driver=driver,
            unknown_xids=self.monitor.history.unknown_xids[:100],
        )
        vitals.trouble_with_containers = trouble and as_label(trouble)
        await self._api.send_vitals(examination, vitals)


def _missing(accounts: list[str]) -> list[str]:
    def is_missing(name: str) -> bool:
        try:
            return not pwd.getpwnam(name)
        except KeyError:
            return True

    return list(filter(is_missing, accounts))
