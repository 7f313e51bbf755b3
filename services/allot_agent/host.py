"""Finds out what the host that this process runs on offers: its container runtimes, and how it can confine jobs."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from allot_agent.devices import device_numbers
from allot_agent.devices.gpus import Gpu
from allot_agent.errands.runtimes import registry
from allot_agent.replicas import confinement
from allot_agent.replicas.launch_record import Host, InstalledRuntime


def describe_host(gpus: list[Gpu], jobs_dir: Path, cache_dir: Path, *, virtual: bool) -> Host:
    confined = confinement.try_out(gpus, wants_isolation=not os.environ.get("ALLOT_WITHOUT_ISOLATION"))
    if virtual and confined.isolates_gpus:
        device_numbers.make_virtual(len(gpus))
    runtimes = find_runtimes(os.environ.get("ALLOT_CONTAINER_ENGINE", ""))
    return Host("", gpus, virtual, jobs_dir, cache_dir, *runtimes, confined, device_numbers.of_every_gpu())


def find_runtimes(chosen: str) -> tuple[InstalledRuntime | None, InstalledRuntime | None]:
    """Returns this host's runtime for images in registries, and its runtime for images that are files.

    `chosen` is the program that the operator has asked for, or `none`. It is empty to take the first that is there.
    """
    if chosen == "none":
        return None, None
    for_files = [chosen] if registry.run_by(chosen).runs_image_files else registry.programs(for_files=True)
    return _first_installed([chosen] if chosen else registry.RUNTIMES), _first_installed(for_files)


def _first_installed(programs: Iterable[str]) -> InstalledRuntime | None:
    path = next(filter(None, map(shutil.which, programs)), None)
    return InstalledRuntime(path, registry.run_by(path).is_engine) if path else None
