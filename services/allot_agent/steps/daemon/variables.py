"""Builds the variables of a step's tasks, from those of its `srun` and those of the job on this node."""

import os

from allot_agent.steps.settings import Settings
from allot_protocol.base.node_ranges import fold_in_order
from allot_protocol.slurm.layout import compressed
from allot_protocol.wire.steps import Launch, Share

_OF_A_TASK = {
    *("SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID", "SLURM_GTIDS", "SLURM_TASK_PID", "SLURM_PRIO_PROCESS"),
    *("SLURM_CPUS_ON_NODE", "SLURM_GPUS_ON_NODE", "SLURM_JOB_GPUS", "SLURM_JOB_UID", "SLURM_JOB_GID", "SLURM_JOB_USER"),
    *("SLURM_TOPOLOGY_ADDR", "SLURM_TOPOLOGY_ADDR_PATTERN", "SLURM_WORKING_CLUSTER"),
}
"""The job's variables that a script has and salloc's command has not, since that runs on none of the nodes."""
_FROM_THE_JOB = ("SLURM_JOB_UID", "SLURM_JOB_GID", "SLURM_JOB_USER", "SLURM_PRIO_PROCESS", "SLURM_WORKING_CLUSTER")
_UNLESS_GIVEN = ("GLOO_SOCKET_IFNAME", "CUDA_DEVICE_ORDER")
"""A task needs these to use its node's devices, whatever `--export` says. srun sends one only if its user set it."""
_GPU_LISTS = ("ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "ZE_AFFINITY_MASK")
_OF_AN_OUTER_STEP = ("PMI_FD", "PMI_PORT", "PMI_ID", "PMI_RANK", "PMI_SIZE", "SLURM_STEP_GPUS", "SLURM_GPUS_ON_NODE")
_DEFAULT_PATH = "/usr/local/bin:/usr/bin:/bin"


def of_the_allocation(settings: Settings) -> dict[bytes, bytes]:
    """Returns the variables that describe the whole job."""
    names = (name for name in settings.env if name.startswith("SLURM_") and name not in _OF_A_TASK)
    return {os.fsencode(name): os.fsencode(settings.env[name]) for name in names}


def of_the_step(settings: Settings, launch: Launch, share: Share) -> dict[str, str]:
    """Returns the variables that all of a step's tasks on this node have."""
    request, counts = launch.request, [len(each.ranks) for each in launch.shares]
    env = _of_srun_on_this_node(settings, request.env)
    tasks, layout = sum(counts), compressed(counts)
    own = {
        **dict.fromkeys(("SLURM_STEP_ID", "SLURM_STEPID"), launch.step),
        **dict.fromkeys(("SLURMD_NODENAME", "SLURM_TOPOLOGY_ADDR"), share.name),
        "SLURM_TOPOLOGY_ADDR_PATTERN": "node",
        "SLURM_STEP_NODELIST": fold_in_order(each.name for each in launch.shares),
        "SLURM_STEP_NUM_NODES": len(counts),
        "SLURM_STEP_NUM_TASKS": tasks,
        "SLURM_STEP_TASKS_PER_NODE": layout,
        "SLURM_NODEID": launch.shares.index(share),
        "SLURM_GTIDS": ",".join(map(str, share.ranks)),
        "SLURM_CPUS_ON_NODE": len(share.cpus),
        "SLURM_UMASK": f"{request.umask:04o}",
        **dict.fromkeys(("SLURM_LAUNCH_NODE_IPADDR", "SLURM_SRUN_COMM_HOST"), settings.lead[0]),
        **dict.fromkeys(("SLURM_SRUN_COMM_PORT", "SLURM_STEP_LAUNCHER_PORT"), settings.lead[1]),
    }
    if request.shape.distribution or "SLURM_JOB_ID" in map(os.fsdecode, request.env):
        own["SLURM_DISTRIBUTION"] = request.shape.distribution or ("block" if tasks > len(counts) else "cyclic")
    if not request.preserves_env:
        own |= {"SLURM_NTASKS": tasks, "SLURM_NPROCS": tasks, "SLURM_NNODES": len(counts)}
        own |= {"SLURM_TASKS_PER_NODE": layout}
    if share.gpus:
        own["SLURM_GPUS_ON_NODE"] = len(share.gpus)
    return env | {name: str(value) for name, value in own.items()}


def of_a_task(settings: Settings, launch: Launch, share: Share, place: int) -> dict[str, str]:
    """Returns the variables in which the tasks on a node differ. `place` is the task's number on this node."""
    gpus = _gpus_of(launch, share, place)
    env = {"SLURM_PROCID": str(share.ranks[place]), "SLURM_LOCALID": str(place)}
    # Where GPUs are not isolated, a task without CUDA_VISIBLE_DEVICES would see those of other jobs.
    for name in ("CUDA_VISIBLE_DEVICES", *_GPU_LISTS):
        if name in settings.env:
            env[name] = _chosen(settings.env[name], gpus)
    if gpus:
        of_the_job = settings.env.get("SLURM_JOB_GPUS") or ",".join(map(str, range(len(settings.gpus))))
        env["SLURM_STEP_GPUS"] = _chosen(of_the_job, gpus)
    return env


def _of_srun_on_this_node(settings: Settings, given: dict[bytes, bytes]) -> dict[str, str]:
    """Returns srun's variables, with this node's in the place of those that hold only where srun runs."""
    job, env = settings.env, {os.fsdecode(name): os.fsdecode(value) for name, value in given.items()}
    if env.get("SLURM_JOB_ID") != settings.job_id:
        of_the_job = {os.fsdecode(name): os.fsdecode(value) for name, value in of_the_allocation(settings).items()}
        env = of_the_job | env | {name: job[name] for name in of_the_job if name not in env or "JOB" in name}
    env = {name: value for name, value in env.items() if name not in _OF_AN_OUTER_STEP}
    env = {name: job[name] for name in _UNLESS_GIVEN if name in job} | env
    if env.pop("SLURM_JOB_GPUS", None) is not None and "SLURM_JOB_GPUS" in job:
        env["SLURM_JOB_GPUS"] = job["SLURM_JOB_GPUS"]
    env |= {name: job[name] for name in job if name.startswith("ALLOT_") or name in _FROM_THE_JOB}
    if "/.allot-slurm/" in env.get("BASH_ENV", "") and "BASH_ENV" in job:
        env["BASH_ENV"] = job["BASH_ENV"]
    if "HOME" in env and not os.access(env["HOME"], os.X_OK):  # That is a laptop's.
        env |= {name: job[name] for name in ("HOME", "USER", "LOGNAME") if name in job}
    if not os.access(env.get("TMPDIR", ""), os.X_OK):
        env["TMPDIR"] = "/tmp"
    folders = [each for each in env.get("PATH", _DEFAULT_PATH).split(":") if "/.allot-slurm/" not in each]
    env["PATH"] = ":".join([settings.commands, *(each for each in folders if each != settings.commands)])
    return env


def _gpus_of(launch: Launch, share: Share, place: int) -> list[int]:
    request, gpus = launch.request, share.gpus
    if not gpus:
        return []
    if request.gpu_masks:
        mask = request.gpu_masks[place % len(request.gpu_masks)]
        return [gpu for bit, gpu in enumerate(gpus) if mask >> bit & 1] or gpus
    if request.tasks_per_gpu:
        return [gpus[place // request.tasks_per_gpu % len(gpus)]]
    if count := min(request.gpus_per_task, len(gpus)):
        return sorted(gpus[(place * count + each) % len(gpus)] for each in range(count))
    return gpus


def _chosen(listed: str, places: list[int]) -> str:
    items = listed.split(",")
    return ",".join(items[place] for place in places if place < len(items))
