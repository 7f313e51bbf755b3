"""Builds the launch record, which tells a supervisor all that it needs: the command, the variables and the limits."""

import signal
import time
from pathlib import Path
from typing import Any, NamedTuple

from allot_agent.control_plane.state import Start
from allot_agent.devices.device_numbers import DeviceNumbers
from allot_agent.devices.gpus import Gpu
from allot_agent.replicas import slurm_job
from allot_agent.replicas.confinement import Confinement
from allot_agent.replicas.gang import rendezvous
from allot_protocol.base.images import is_a_file
from allot_protocol.files.archives import FENCE
from allot_protocol.wire.messages import Launch

_DEFAULTS = {
    "PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
}
_FOR_THE_LOG = {"LANG": "C.UTF-8", "PYTHONUNBUFFERED": "1"}
"""A Slurm job, which writes to files of its own, gets neither."""

_PASSED_ON = {
    *("gpus", "replicas", "command", "account", "workdir", "grace_ms", "kill_timeout_ms", "log_limit", "fence_ms"),
    *("min_runtime_ms", "snapshot", "environment", "has_secrets", "restores", "session", "rhythm", "lease_ms"),
    "processes",
}


class InstalledRuntime(NamedTuple):
    """Describes a container runtime that was found on this host."""

    program: str
    is_engine: bool
    """Whether it gives each container cgroups and processes of its own."""


class Host(NamedTuple):
    """Holds what the agent knows about its host, as far as launching and checking replicas depends on it."""

    site_id: str
    gpus: list[Gpu]
    virtual: bool
    jobs_dir: Path
    cache_dir: Path = Path()
    registry_runtime: InstalledRuntime | None = None
    """The runtime for images in registries."""
    file_runtime: InstalledRuntime | None = None
    """The runtime for images that are files."""
    confinement: Confinement = Confinement("that has not been tried", [])
    other_devices: DeviceNumbers = ()
    """The devices of every GPU in the host, including those that the node does not offer."""

    def runtime_for(self, image: str | None) -> InstalledRuntime | None:
        return self.file_runtime if is_a_file(image or "") else self.registry_runtime


def needs_preparing(launch: Launch) -> bool:
    """Tells whether a replica needs more than its variables before it can start, which takes the `prepare` errand."""
    return any((launch.snapshot, launch.environment != "host", launch.image, launch.restores, launch.session))


def launch_record(host: Host, start: Start, *, has_variables: bool = False) -> dict[str, Any]:
    """Returns the contents of launch.json. Raises `OSError` if this node cannot run the replica."""
    (job_id, attempt, replica), launch, port, fenced_until, _ = start
    if any(index >= len(host.gpus) or host.gpus[index].missing for index in launch.gpus):
        raise OSError("one of its GPUs has gone missing")
    if refusal := host.confinement.refusal:
        raise OSError(refusal)
    uuids = [host.gpus[index].device for index in launch.gpus]
    runtime = host.runtime_for(launch.image) if launch.image else None
    by_an_engine = bool(runtime and runtime.is_engine)
    # CUDA numbers from 0 the GPUs that it can open, and an engine gives a container no others.
    sees_only_its_own = host.confinement.isolates_gpus or (by_an_engine and not host.virtual)
    job_dir = host.jobs_dir / host.site_id / job_id
    name = f"allot-{host.site_id}-{job_id}-{attempt}-{replica}"
    own, launcher_files = _variables_and_files(start, job_dir)
    fixed = {
        "CUDA_VISIBLE_DEVICES": ",".join(map(str, range(len(uuids))) if sees_only_its_own else uuids),
        "ALLOT_GPU_UUIDS": ",".join(uuids),
        "ALLOT_JOB_ID": job_id,
        "ALLOT_ATTEMPT": attempt,
        "ALLOT_REPLICA": replica,
        "ALLOT_REPLICAS": launch.replicas,
        "ALLOT_CPUS": f"{launch.millicpus / 1000:g}",
        "ALLOT_CHECKPOINT_DIR": job_dir / "checkpoint",
        "ALLOT_STOP_SIGNAL": launch.stop_signal,
        "ALLOT_PROTECTED_UNTIL": int(time.time() + launch.min_runtime_ms / 1000),
    }
    env = {name: str(value) for name, value in {**_DEFAULTS, **own, **fixed}.items()}
    if launch.image and "PATH" not in launch.env:
        del env["PATH"]
    # Virtual nodes share one host, so a pretend GPU's part of it is no limit to hold a job to.
    limits = {
        "millicpus": launch.millicpus,
        "cap_cpus": launch.cpus_declared,
        "memory": launch.memory if launch.memory_declared or not host.virtual else None,
    }
    container = launch.image and {
        **launch.model_dump(include={"image", "mounts", "shm_size"}),
        "engine": runtime and runtime.program,
        "is_engine": by_an_engine,
        "devices": [] if host.virtual else uuids,
        "device_numbers": [number for index in launch.gpus for number in host.gpus[index].device_numbers],
        "limits": limits,
    }
    return {
        **launch.model_dump(include=_PASSED_ON),
        "prepares": needs_preparing(launch) or (launch.has_secrets and not has_variables),
        "runner": launch.slurm and slurm_job.runner_of(launch.slurm, start, host.cache_dir, name),
        "fence_folders": _fence_folders(launch, job_dir),
        "container": container,
        "denied_devices": _denied_devices(host, launch) if host.confinement.isolates_gpus and not by_an_engine else [],
        "cache_dir": str(host.cache_dir),
        "stop_signal": signal.Signals[launch.stop_signal].value,
        "replica": [job_id, attempt, replica],
        "port": port,
        "env": env,
        "files": launcher_files,
        "job_dir": str(job_dir),
        "cgroup": name,
        "limits": limits if not by_an_engine and (limits["cap_cpus"] or limits["memory"]) else None,
        "fenced_until": fenced_until,
    }


def _variables_and_files(start: Start, job_dir: Path) -> tuple[dict[str, str], dict[str, str]]:
    """Returns the job's own variables together with those by which its replicas find each other, and their files."""
    (_, attempt, replica), launch = start.replica, start.launch
    if launch.slurm:
        return slurm_job.variables_of(launch.slurm, start), {}
    variables, files = rendezvous(launch, attempt, replica, start.port, job_dir)
    return _FOR_THE_LOG | variables | launch.env, files


def _denied_devices(host: Host, launch: Launch) -> list[tuple[int, int]]:
    if not all(own := [host.gpus[index].device_numbers for index in launch.gpus]):
        raise OSError("the driver does not tell the device of one of its GPUs")
    return sorted(set(host.other_devices).union(*(gpu.device_numbers for gpu in host.gpus)).difference(*own))


def _fence_folders(launch: Launch, job_dir: Path) -> list[str]:
    """Returns the folders for the replica's leases.

    Where nodes share no jobs folder, they may share the one it was submitted from.
    """
    own = None if launch.shares_jobs_folder else launch.workdir or (launch.snapshot and launch.snapshot.origin)
    return [f"{job_dir}/{FENCE}", *([f"{own}/{FENCE}-{job_dir.parent.name}-{job_dir.name}"] if own else [])]
