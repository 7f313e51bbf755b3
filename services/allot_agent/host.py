"""Describes the host that this process runs on, as launches need it."""

import os
import shutil
from pathlib import Path

from allot_agent.devices import device_numbers
from allot_agent.devices.gpus import Gpu
from allot_agent.errands.runtimes import BY_PROGRAM
from allot_agent.replicas import confinement
from allot_agent.replicas.confinement import Confinement
from allot_agent.replicas.launch_record import Host


def describe_host(gpus: list[Gpu], jobs_dir: Path, cache_dir: Path, *, virtual: bool) -> tuple[Host, Confinement]:
    engines = [named] if (named := os.environ.get("ALLOT_CONTAINER_ENGINE", "")) else [*BY_PROGRAM]
    confined = confinement.try_out(gpus, wants_isolation=not os.environ.get("ALLOT_WITHOUT_ISOLATION"))
    if virtual and not confined.why_not_isolated:
        device_numbers.make_virtual(len(gpus))
    host = Host(
        *("", gpus, virtual, jobs_dir, cache_dir),
        engine=next(filter(None, map(shutil.which, engines)), None),
        apptainer=None if named == "none" else shutil.which(named if Path(named).name == "apptainer" else "apptainer"),
        isolates_gpus=not confined.why_not_isolated,
        other_devices=device_numbers.of_every_gpu(),
        refusal=confined.refusal,
    )
    return host, confined
