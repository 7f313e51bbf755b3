"""Finds out, by trying it, which limits this agent can enforce, and whether it can keep jobs from each other's GPUs."""

import os
import subprocess
from pathlib import Path
from typing import NamedTuple

from allot_agent.devices.gpus import Gpu
from allot_agent.replicas import systemd
from allot_agent.supervisor.linux.cgroup import Cgroup, is_under_systemd, vacate

_TRIED_WITH = "/dev/zero"


class Confinement(NamedTuple):
    """Says how well the agent can confine jobs on this host."""

    why_not_isolated: str | None
    """Why a job could open another's GPUs, or None if it can open only its own."""
    missing_limits: list[str]
    refusal: str | None = None
    """Why the node takes no work, if it takes none."""

    @property
    def isolates_gpus(self) -> bool:
        return not self.why_not_isolated


def try_out(gpus: list[Gpu], *, wants_isolation: bool) -> Confinement:
    """Makes a cgroup, tries the limits and a rule on devices in it, and removes it again."""
    if is_under_systemd():
        systemd.delegate_cgroups()
    else:
        vacate("/sys/fs/cgroup", "agent")  # A container's root holds processes.
    cgroup = Cgroup(f"allot-trial-{os.getpid()}")
    try:
        missing = cgroup.limit(1000, cap_cpus=True, memory=2**30) + cgroup.limit_processes(1000)
        if not wants_isolation:
            return Confinement("its agent runs with --without-isolation", missing)
        if os.geteuid() != 0:
            return Confinement("its agent is not root", missing)
        if not (obstacle := _obstacle(cgroup, gpus)) or all(gpu.is_virtual for gpu in gpus):
            return Confinement(obstacle, missing)
        remedy = "mend that, or start its agent with --without-isolation"
        return Confinement(obstacle, missing, f"it cannot keep jobs from each other's GPUs, since {obstacle}; {remedy}")
    finally:
        cgroup.remove()


def _obstacle(cgroup: Cgroup, gpus: list[Gpu]) -> str | None:
    # A single GPU that does not tell it is sick, which is for the checks to find.
    if (present := [gpu for gpu in gpus if not gpu.missing]) and not any(gpu.device_numbers for gpu in present):
        return f"the driver does not tell the device of {present[0].device}"
    device = Path(_TRIED_WITH).stat().st_rdev
    try:
        cgroup.deny_devices([(os.major(device), os.minor(device))])
        opening = subprocess.run(["/bin/sh", "-c", f": < {_TRIED_WITH}"], preexec_fn=cgroup.enter, capture_output=True)
    except OSError as error:
        return f"its cgroups allow no rule on devices ({error.strerror or error})"
    return None if opening.returncode else "its cgroups do not heed a rule on devices"
