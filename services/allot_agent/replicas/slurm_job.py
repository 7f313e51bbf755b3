"""Builds the parts of a launch record that only a job from sbatch, salloc or srun has."""

import functools
import os
import time
from pathlib import Path
from typing import Any

from allot_agent.control_plane.state import Start
from allot_agent.replicas.gang import interface_variables
from allot_protocol.slurm.fields import SlurmFields
from allot_protocol.slurm.file_patterns import default_output
from allot_protocol.slurm.layout import cpus_on_nodes, tasks_on_nodes
from allot_protocol.slurm.nested_jobs import NODE_VARIABLES, without_another_job
from allot_protocol.slurm.variables import Allocation, job_variables

_USUAL_LEAD_SECONDS = 60


def variables_of(record: SlurmFields, start: Start) -> dict[str, str]:
    """Returns the job's own variables and Slurm's. It has none of those that a native job has for its launcher."""
    (job_id, attempt, replica), launch = start.replica, start.launch
    assert launch.allocation
    given = Allocation(
        job_id,
        launch.allocation.name,
        launch.allocation.partition,
        launch.allocation.nodes,
        replica,
        tasks_on_nodes(record, launch.replicas),
        cpus_on_nodes(record, launch.replicas, len(launch.gpus), launch.millicpus),
        launch.gpus,
        megabytes=launch.memory >> 20,
        default_mem_per_cpu=launch.allocation.default_mem_per_cpu,
        restarts=attempt - 1 if launch.restores else 0,
        started_at=int(time.time()),
        seconds=start.time_limit_ms and start.time_limit_ms // 1000,
    )
    defaults = {"TMPDIR": "/tmp"} | (local := interface_variables(launch, replica))
    if listed := " ".join(f"{name}={value}" for name, value in local.items() if name not in launch.env):
        defaults[NODE_VARIABLES] = listed
    return defaults | without_another_job(launch.env) | job_variables(record, given)


@functools.cache
def _place_in_memory() -> str:
    """Returns where to keep sign-ins. /run comes first, since logind empties /dev/shm of a user who logs out."""
    mounted = (line.split()[1:3] for line in Path("/proc/self/mounts").read_bytes().splitlines())
    return "/run" if [b"/run", b"tmpfs"] in mounted and os.access("/run", os.W_OK) else "/dev/shm"


def runner_of(record: SlurmFields, start: Start, cache_dir: Path, name: str) -> dict[str, Any]:
    """Returns what `allot_agent.errands.slurm` needs in order to run the replica, whose unique name is given."""
    launch = start.launch
    assert launch.allocation
    lead = _USUAL_LEAD_SECONDS if record.signal_seconds is None else record.signal_seconds
    warning = {"signal": record.signal, "lead_ms": lead * 1000, "to": "main" if record.signal_batch else "steps"}
    output = record.output or default_output(record.array_job_id is not None)
    return {
        "errand": "slurm",
        "folder": str(cache_dir / ".allot-slurm" / name),
        "memory_folder": f"{_place_in_memory()}/{name}-{os.urandom(8).hex()}",
        "nodes": launch.allocation.nodes,
        "addresses": launch.allocation.addresses,
        "master_address": launch.master_address,
        "megabytes": launch.memory >> 20,
        "waits_for_client": not record.no_shell,
        "streams": [record.input or "none", output, record.error or output],
        # Slurm would empty the files at each requeue, which is rare there and routine here.
        "appends": record.open_mode == "append" if record.open_mode else launch.restores,
        "limits": record.limits,
        "umask": 0o022 if record.umask is None else record.umask,
        "warning": record.signal and warning,
    }
