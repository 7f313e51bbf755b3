"""Checks the state of the host's InfiniBand and RoCE ports."""

import asyncio
import contextlib
from pathlib import Path

from allot_agent.health.history import HealthHistory
from allot_core.api.model import Fault, diagnose_ports

DEVICES = Path("/sys/class/infiniband")


async def faults(history: HealthHistory) -> list[Fault]:
    """Reports the ports that were once active and no longer are. It remembers every port that it finds active."""
    stored = history.stored
    if (active := await asyncio.to_thread(active_ports)).difference(stored.ports):
        stored.ports = sorted(active.union(stored.ports))
        history.save()
    return list(diagnose_ports(active, stored.ports))


def active_ports() -> set[str]:
    """Lists the active ports, each as `mlx5_0/1`. Virtual functions are left out, since they come and go."""
    found = set()
    for state in DEVICES.glob("*/ports/*/state"):
        port, device = state.parent, state.parents[2]
        with contextlib.suppress(OSError):
            if "ACTIVE" in state.read_text() and not (device / "device/physfn").exists():
                found.add(f"{device.name}/{port.name}")
    return found
