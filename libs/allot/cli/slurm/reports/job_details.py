"""Writes the parts of a job's request that both squeue and scontrol show."""

import posixpath

from allot.cli.slurm.reports.cells import NULL, size
from allot.cli.slurm.reports.job_rows import BATCH, JobRow, StepRow
from allot_protocol.slurm.file_patterns import Names, default_output, expand

_NO_FILE = "/dev/null"


def command(row: JobRow) -> str:
    """Write the script with its whole path, and its arguments."""
    words = row.request.command
    if words and words[0] != NULL and row.is_batch and row.slurm.submit_dir:
        words = [posixpath.normpath(posixpath.join(row.slurm.submit_dir, words[0])), *words[1:]]
    return " ".join(words) or NULL


def files(row: JobRow) -> tuple[str, str, str] | None:
    """Return the paths of a batch job's input, output and errors, or None if it has none or they are private."""
    record, folder = row.slurm, row.request.workdir
    if row.request.is_native or not row.is_batch or not folder:
        return None
    output = record.output or default_output(row.job.array_index is not None)
    names = Names(
        job_id=str(row.job.id),
        name=row.job.name,
        user=row.request.user,
        node=row.nodes[0] if row.run else None,
        array_job_id=record.array_job_id,
        array_index=row.job.array_index,
    )
    patterns = (record.input or _NO_FILE, output, record.error or output)
    first, second, third = (posixpath.join(folder, expand(pattern, names)) for pattern in patterns)
    return first, second, third


def least_memory(row: JobRow, unit: str | None = None) -> str:
    """Write the memory for each CPU if the job asked for it that way, or else for each node."""
    of_a_node = row.slurm.mem if row.slurm.mem is not None else row.request.memory // row.request.nodes
    return size(row.slurm.mem_per_cpu or (0 if row.slurm.mem_per_gpu else of_a_node), "M", unit)


def least_cpus(row: JobRow) -> int:
    """Return the fewest CPUs on each node."""
    if row.request.is_native:
        return row.request.cpus // row.request.nodes
    return max(row.slurm.mincpus or 0, (row.slurm.cpus_per_task or 1) * (row.slurm.ntasks_per_node or 1))


def gres_per_node(row: JobRow) -> str | None:
    if row.request.is_native:
        return gpus(row.request.gpus // row.request.nodes)
    generic = [f"gres:{each}" for each in (row.slurm.gres or "").split(",") if each]
    return ",".join(filter(None, [gpus(row.slurm.gpus_per_node), *generic])) or None


def gpus(written: str | int | None) -> str | None:
    return f"gres:gpu:{written}" if written else None


def preempted_at(row: JobRow) -> int | None:
    return row.run.stopped_at if row.run and row.run.state == "PREEMPTED" else None


def highest_exit_code(steps: list[StepRow]) -> str:
    """Write the highest exit code and signal of the steps that `srun` started."""
    codes = ((step.exit_code, step.signal) for step in steps if step.number != BATCH)
    return "{}:{}".format(*max(codes, default=(0, 0)))
