"""Names the variables by which Slurm describes a job to its processes, and gives their values on one of its nodes."""

from collections.abc import Sequence
from typing import NamedTuple

from allot_protocol.base.node_ranges import fold_in_order
from allot_protocol.slurm.fields import SlurmFields
from allot_protocol.slurm.layout import compressed

_OPTIONS_PASSED_ON = (
    *("gpu-bind", "gpu-freq", "gpus-per-socket", "network", "ntasks-per-core", "ntasks-per-socket", "profile"),
    "threads-per-core",
)


class Allocation(NamedTuple):
    """Holds what one attempt was given, as one of its nodes sees it."""

    job_id: str
    name: str
    partition: str | None
    nodes: Sequence[str]
    replica: int
    """This node's place among `nodes`."""
    tasks: Sequence[int]
    """The number of tasks on each node."""
    cpus: Sequence[int]
    """The number of CPUs on each node."""
    gpus: Sequence[int]
    """This node's numbers for the GPUs that the job has on it."""
    megabytes: int
    default_mem_per_cpu: int | None
    """The site's MiB for each CPU, if that is what the job's memory follows from."""
    restarts: int
    started_at: int
    seconds: int | None
    """Its time limit."""


def job_variables(record: SlurmFields, given: Allocation) -> dict[str, str]:
    """Returns the variables that the script and every step of a job have."""
    is_counted = record.ntasks or record.ntasks_per_node or record.ntasks_per_gpu or max(given.tasks) > 1
    tasks = sum(given.tasks) if is_counted else None
    mem_per_cpu = record.mem_per_cpu or given.default_mem_per_cpu
    values = {
        **dict.fromkeys(("JOB_ID", "JOBID"), given.job_id),
        **dict.fromkeys(("JOB_NUM_NODES", "NNODES"), len(given.nodes)),
        **dict.fromkeys(("NTASKS", "NPROCS"), tasks),
        "JOB_NAME": given.name,
        "JOB_PARTITION": given.partition,
        "JOB_START_TIME": given.started_at,
        "JOB_END_TIME": given.seconds and given.started_at + given.seconds,
        "RESTART_COUNT": given.restarts or None,
        "TASKS_PER_NODE": compressed(given.tasks),
        "JOB_CPUS_PER_NODE": compressed(given.cpus),
        "CPUS_ON_NODE": given.cpus[given.replica],
        "GPUS_ON_NODE": len(given.gpus) or None,
        "JOB_GPUS": ",".join(map(str, given.gpus)) or None,
        "MEM_PER_NODE": None if mem_per_cpu or record.mem_per_gpu else record.mem or given.megabytes,
        "MEM_PER_CPU": mem_per_cpu,
        "NODE_ALIASES": "(null)",
        **_as_asked(record),
    }
    named = {f"SLURM_{name}": str(value) for name, value in values.items() if value is not None}
    return named | node_variables(given.nodes, given.replica)


def node_variables(nodes: Sequence[str], index: int) -> dict[str, str]:
    """Returns the variables that name a job's nodes. The first of them runs the script."""
    listed = fold_in_order(nodes)
    return {"SLURM_JOB_NODELIST": listed, "SLURM_NODELIST": listed, "SLURMD_NODENAME": nodes[index]}


def _as_asked(record: SlurmFields) -> dict[str, object]:
    distribution, _, plane_size = (record.distribution or "").partition("=")
    return {
        "CLUSTER_NAME": record.cluster_name,
        "JOB_ACCOUNT": record.account,
        "JOB_QOS": record.qos,
        "JOB_RESERVATION": record.reservation,
        "JOB_DEPENDENCY": record.dependency,
        "SUBMIT_DIR": record.submit_dir,
        "SUBMIT_HOST": record.submit_host,
        "ARRAY_JOB_ID": record.array_job_id,
        "ARRAY_TASK_ID": record.array_index,
        "ARRAY_TASK_MIN": record.array_min,
        "ARRAY_TASK_MAX": record.array_max,
        "ARRAY_TASK_STEP": record.array_step,
        "ARRAY_TASK_COUNT": record.array_count,
        "NTASKS_PER_NODE": record.ntasks_per_node,
        "NTASKS_PER_GPU": record.ntasks_per_gpu,
        "CPUS_PER_TASK": record.cpus_per_task,
        "CPUS_PER_GPU": record.cpus_per_gpu,
        "GPUS": record.gpus,
        "GPUS_PER_NODE": record.gpus_per_node,
        "GPUS_PER_TASK": record.gpus_per_task,
        "MEM_PER_GPU": record.mem_per_gpu or None,
        "DISTRIBUTION": distribution or None,
        "DIST_PLANESIZE": plane_size or None,
        "OVERCOMMIT": 1 if record.overcommit else None,
        "EXPORT_ENV": record.export,
        "OPEN_MODE": record.open_mode and record.open_mode[0],
        **{option.upper().replace("-", "_"): record.options.get(option) for option in _OPTIONS_PASSED_ON},
    }
