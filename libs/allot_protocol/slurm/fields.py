"""The one declaration of each field of the `slurm` record, which a job has if it came by sbatch, salloc or srun.

The checks on a submission, the stored record, its view and its part in a launch order all follow from it.
"""

from typing import Any

from allot_protocol.job_fields.declarations import field
from allot_protocol.job_fields.kinds import Kind, declared_in

LARGEST_SCRIPT = 4 * 2**20
MOST_NODES = 4096
MOST_TASKS = 2**22
MOST_STEPS, MOST_STEPS_IN_A_REPORT = 40_000, 200
_LONGEST_SECONDS = 3650 * 86_400
_LARGEST_MIB = 2**40


def _number(meaning: str, least: int = 1, most: int = MOST_TASKS) -> Any:
    return field(Kind.INTEGER, meaning, limits={"ge": least, "le": most})


def _path(meaning: str) -> Any:
    return field(Kind.TEXT, meaning, checked_as="Folder", private=True)


class BatchFields:
    """How the job came, and what its script finds on the node."""

    kind: str = field(
        Kind.TEXT, "The command that asked for the job.", default="batch", choices=("batch", "salloc", "srun")
    )
    no_shell: bool = field(Kind.SWITCH, "The allocation is kept after salloc has exited.")
    script: str | None = field(
        Kind.TEXT, "The id under which its script is stored. Its arguments follow its name in `command`.", private=True
    )
    output: str | None = _path("The pattern of its output file's name.")
    error: str | None = _path("The pattern of its error file's name.")
    input: str | None = _path("The pattern of its input file's name.")
    open_mode: str | None = field(Kind.TEXT, "How its output files are opened.", choices=("append", "truncate"))
    export: str | None = field(Kind.TEXT, "Its --export, without the values.", checked_as="Argument", private=True)
    submit_dir: str | None = _path("The folder in which it was submitted.")
    submit_host: str | None = field(Kind.TEXT, "The host on which it was submitted.", private=True)
    submit_line: str | None = field(Kind.TEXT, "The command that submitted it.", checked_as="Argument", private=True)
    umask: int | None = _number("The umask with which it was submitted.", 0, 0o777)
    limits: dict[str, str] = field(
        Kind.PAIRS, "The soft limits of its script, such as STACK. -1 is none.", limits={"max_length": 20}
    )
    comment: str | None = _path("Its owner's comment on it.")
    signal: int | None = _number("The number of the signal that warns it of its end.", 1, 64)
    signal_seconds: int | None = _number("How long before its end that signal is sent.", 0, 65_535)
    signal_batch: bool = field(Kind.SWITCH, "That signal goes to the script alone, and not to the steps.")
    mail_type: list[str] = field(Kind.LIST, "The events to send mail about.", limits={"max_length": 20}, private=True)
    mail_user: str | None = field(Kind.TEXT, "The users or addresses to send that mail to.", private=True)
    options: dict[str, str] = field(
        Kind.PAIRS, "Its other options, by their long names.", limits={"max_length": 200}, private=True
    )


class NameFields:
    """Where, when and on whose account it was to run. Admission fills in the names that were left out."""

    partition: str | None = field(Kind.TEXT, "Its partitions, with commas between them.")
    account: str | None = field(Kind.TEXT, "The account that pays for it.")
    qos: str | None = field(Kind.TEXT, "Its quality of service.")
    constraint: str | None = field(Kind.TEXT, "The features that its nodes must have, as in a100|h100.")
    reservation: str | None = field(Kind.TEXT, "The reservation that it was to run in.")
    dependency: str | None = field(Kind.TEXT, "Its dependencies, as they were written.", checked_as="Argument")
    time_seconds: int | None = _number("The limit on each of its attempts. 0 is no limit.", 0, _LONGEST_SECONDS)
    time_min_seconds: int | None = _number("The shortest time limit that it accepts.", 0, _LONGEST_SECONDS)


class GeometryFields:
    """The nodes, tasks, CPUs, GPUs and memory as they were asked for."""

    nodes: int | None = _number("The number of its nodes, or the fewest of a range.", most=MOST_NODES)
    max_nodes: int | None = _number("The most nodes of a range.")
    ntasks: int | None = _number("The number of its tasks.")
    ntasks_per_node: int | None = _number("The number of tasks on each node, or with `ntasks` the most.")
    ntasks_per_gpu: int | None = _number("The number of tasks for each GPU.")
    cpus_per_task: int | None = _number("The number of CPUs for each task.", most=10_000)
    cpus_per_gpu: int | None = _number("The number of CPUs for each GPU.", most=10_000)
    mincpus: int | None = _number("The fewest CPUs on each node.", most=10_000)
    gres: str | None = field(Kind.TEXT, "The generic resources on each node, as in gpu:a100:4.")
    gpus: str | None = field(Kind.TEXT, "The GPUs of the whole job, as in a100:4.")
    gpus_per_node: str | None = field(Kind.TEXT, "The GPUs on each node, as in a100:4.")
    gpus_per_task: str | None = field(Kind.TEXT, "The GPUs for each task, as in a100:1.")
    mem: int | None = _number("The MiB of memory on each node. 0 is all of it.", 0, _LARGEST_MIB)
    mem_per_cpu: int | None = _number("The MiB of memory for each CPU.", 0, _LARGEST_MIB)
    mem_per_gpu: int | None = _number("The MiB of memory for each GPU.", 0, _LARGEST_MIB)
    exclusive: bool = field(Kind.SWITCH, "It shares its nodes with no other job.")
    overcommit: bool = field(Kind.SWITCH, "Its tasks on a node share the CPUs of one.")
    distribution: str | None = field(Kind.TEXT, "How its tasks are dealt out to its nodes, as in cyclic.")


class SettledFields:
    """What admission has worked out. It replaces any value that a submission gives."""

    cluster_name: str | None = field(Kind.TEXT, "The name by which Slurm's commands know the site.")
    task_layout: str | None = field(Kind.TEXT, "The number of tasks on each node, as in 2(x3),1.")
    array_job_id: str | None = field(Kind.TEXT, "The id of its array, which is that of the array's first member.")
    array_index: int | None = _number("Its index in its array.", 0)
    array_min: int | None = _number("The lowest index of its array.", 0)
    array_max: int | None = _number("The highest index of its array.", 0)
    array_step: int | None = _number("The step between the indices of its array, or 1 if they are uneven.")
    array_count: int | None = _number("The number of its array's members.")
    array_limit: int | None = _number("The most members of its array that were to run at once.")
    notices: list[str] = field(
        Kind.LIST,
        "What its owner was told at submission.",
        limits={"max_length": 50},
        checked_as="Folder",
        private=True,
    )


class SlurmFields(BatchFields, NameFields, GeometryFields, SettledFields):
    """All fields of the record. Type checkers take it for a base of the models that are built from `SLURM_FIELDS`."""


SLURM_FIELDS = {name: each for topic in SlurmFields.__bases__ for name, each in declared_in(topic).items()}
SETTLED_FIELDS = declared_in(SettledFields)
