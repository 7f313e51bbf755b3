"""Says how many tasks and CPUs a Slurm job has on each of its nodes, and reads and writes Slurm's notation for that."""

import itertools
import re
from collections.abc import Iterable

from allot_protocol.slurm.fields import MOST_NODES, SlurmFields


def compressed(counts: Iterable[int]) -> str:
    """Writes a number for each node as Slurm does, so that 2, 2, 2 and 1 become `2(x3),1`."""
    runs = ((count, len(list(run))) for count, run in itertools.groupby(counts))
    return ",".join(f"{count}(x{nodes})" if nodes > 1 else str(count) for count, nodes in runs)


def expanded(written: str) -> list[int]:
    """Reads what `compressed` has written."""
    runs = re.findall(r"([0-9]+)(?:\(x([0-9]+)\))?", written)
    return [int(count) for count, nodes in runs for _ in range(min(int(nodes or 1), MOST_NODES))]


def tasks_on_nodes(record: SlurmFields, replicas: int) -> list[int]:
    """Returns the number of tasks on each node of an attempt, which may have fewer nodes than the job's most."""
    return [*expanded(record.task_layout or ""), *[1] * replicas][:replicas]


def cpus_for(record: SlurmFields, tasks: int, gpus: int) -> int:
    """Returns the CPUs that Slurm gives a job on a node with this many of its tasks and GPUs."""
    of_tasks = (record.cpus_per_task or 1) * (1 if record.overcommit else tasks)
    return max(of_tasks, (record.cpus_per_gpu or 0) * gpus, record.mincpus or 0)


def cpus_on_nodes(record: SlurmFields, replicas: int, gpus: int, millicpus: int) -> list[int]:
    """Returns the number of CPUs that Slurm would show on each node. `gpus` and `millicpus` are one replica's."""
    asked = [cpus_for(record, tasks, gpus) for tasks in tasks_on_nodes(record, replicas)]
    return [max(cpus, millicpus // 1000) for cpus in asked] if record.exclusive else asked
