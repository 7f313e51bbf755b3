"""The options of srun, and the variables that stand for them."""

import itertools
import re

from allot.cli.slurm.allocation import readers
from allot.cli.slurm.allocation.exports import parse_export
from allot.cli.slurm.allocation.options import ALLOCATION_OPTIONS, variables_for
from allot.cli.slurm.common.options import hint, honoured, refused
from allot.cli.slurm.common.session import SlurmError
from allot.cli.slurm.values.numbers import whole
from allot.cli.slurm.values.signals import parse_signal
from allot_protocol.slurm.limits import parse_limits

_NO_BROADCAST = "Put the program where all nodes see it, or copy it with `srun --ntasks-per-node=1 tee FILE < FILE`."
_NO_COMPONENTS = "A job has one kind of node. Start several steps with `&`, or several programs with --multi-prog."

IMMEDIATE = honoured("-I, --immediate[=SECONDS]", "Gives up if there is no room now, or by then.", read=whole)
X11 = refused("--x11[=NODES]", "Forward a port with `allot forward`, or set up ssh with `allot ssh-config`.")


def _mpi(text: str) -> str:
    if not (found := re.fullmatch("(none|list|pmi2|pmix)(?:(?<=x)_v[0-9])?", text.lower())):
        raise ValueError("write pmix, pmi2, none or list")
    return found[1]


def _open_mode(text: str) -> str:
    if not text or not ("append".startswith(text.lower()) or "truncate".startswith(text.lower())):
        raise ValueError("write append or truncate")
    return "append" if text[0] in "aA" else "truncate"


def _signals(text: str) -> list[int]:
    return [parse_signal(name) for name in text.split(",")]


_OF_A_STEP = (
    honoured("--jobid=JOB", "Starts the step in this running job of yours."),
    honoured("--exact", "Takes only the CPUs that the tasks need, and leaves the rest to other steps."),
    honoured("--whole", "Takes all of the job's CPUs on the step's nodes, even with --cpus-per-task."),
    honoured(
        "--exclusive[=WHO]",
        "In a job it stands for --exact. Outside one it takes whole nodes, and is charged for them.",
        read=readers.exclusiveness,
    ),
    honoured("--overlap", "Shares CPUs, GPUs and memory with other steps, and so waits for none."),
    honoured("--external-launcher", "Overlaps, with all that the job has on each node.", since="23.11"),
    honoured("-r, --relative=N", "Begins at this node of the job, counted from 0.", read=whole),
    IMMEDIATE,
    honoured("--test-only", "Says when a new job would start, and submits nothing."),
    honoured("--multi-prog", "Takes the command for a file that gives each range of tasks a program."),
    honoured("--mpi=KIND", "With none, keeps MPI programs apart. Otherwise PMIx and PMI are both served.", read=_mpi),
    honoured("--export=LIST", "Says which variables the tasks get, as in ALL,SEED=3.", read=parse_export),
    honoured("-E, --preserve-env", "Leaves SLURM_NTASKS and SLURM_NNODES as they are."),
    honoured(
        "--propagate[=LIMITS]", "Passes on these limits of the shell. In a job all are passed on.", read=parse_limits
    ),
    honoured("--prolog=PROGRAM", "Runs this here before the step."),
    honoured("--epilog=PROGRAM", "Runs this here after the step."),
    honoured("--task-prolog=PROGRAM", "Runs this before each task, and obeys its lines export, unset and print."),
    honoured("--task-epilog=PROGRAM", "Runs this after each task."),
    honoured("-K, --kill-on-bad-exit[=0|1]", "Ends the step when a task fails.", read=whole),
    honoured("-W, --wait=SECONDS", "Kills the other tasks this long after the first has ended.", read=whole),
    honoured("--quit-on-interrupt", "Ends the step at the first Ctrl-C, and not at the second within a second."),
    honoured("-X, --disable-status", "Passes Ctrl-C on to the tasks."),
    honoured("--ignore-signals=SIGNALS", "Keeps these signals from the tasks.", read=_signals, since="26.05"),
)
_STREAMS = (
    honoured("-i, --input=FROM", "Gives standard input to all tasks, to none or to one rank, or names a file."),
    honoured("-o, --output=PATTERN", "Writes to this file, or with %t or %N to one for each task or node."),
    honoured("-e, --error=PATTERN", "Writes errors there, and not with the output."),
    honoured("--open-mode=HOW", "Says whether to append to those files or to truncate them.", read=_open_mode),
    honoured("-l, --label", "Puts each task's rank before its lines."),
    honoured("-u, --unbuffered", "Passes output on without waiting for the end of a line."),
    honoured("--pty", "Runs the first task in a terminal, and closes the streams of the others."),
)
_OTHERS = (
    hint("--cpu-bind, --cpu_bind=HOW", "A step is pinned only if its job has all the node's cores, and not with none."),
    hint("--accel-bind=HOW", "Use --gpu-bind to say which GPUs each task sees."),
    hint("-T, --threads=N", "One connection reaches all nodes."),
    hint("--msg-timeout=SECONDS", "No message to a job's steps times out."),
    hint("--slurmd-debug=LEVEL", "A step's daemons print only errors."),
    hint("--compress[=TYPE]", "No file is broadcast."),
    hint("--bcast-exclude=PATHS", "No file is broadcast."),
    refused("--bcast[=PATH]", _NO_BROADCAST),
    refused("--send-libs[=yes|no]", _NO_BROADCAST, unless=("no", "n")),
    refused("--het-group, --pack-group=GROUPS", _NO_COMPONENTS),
    refused("-Z, --no-allocate", "Tasks run only in a job. Leave it out, and name the nodes with --nodelist."),
    refused("--async", "Start srun with `&`, and `wait` for it.", since="26.05"),
    refused("--wait-for-children", "End the task's script with `wait`.", since="25.05"),
    X11,
)
SRUN_OPTIONS = (*ALLOCATION_OPTIONS, *_OF_A_STEP, *_STREAMS, *_OTHERS)

_NAMED_ALIKE = (
    *("bcast", "cpu-bind", "dependency", "disable-status", "distribution", "epilog", "exact", "immediate", "job-name"),
    *("ntasks-per-gpu", "ntasks-per-node", "open-mode", "overlap", "prolog", "task-epilog", "task-prolog", "wait"),
)
SRUN_VARIABLES = variables_for("SLURM", *_NAMED_ALIKE) | {
    **dict.fromkeys(("SLURM_JOBID", "SLURM_JOB_ID"), "jobid"),
    **dict.fromkeys(("SLURM_NNODES", "SLURM_JOB_NUM_NODES"), "nodes"),
    **dict.fromkeys(("SLURM_NPROCS", "SLURM_NTASKS"), "ntasks"),
    **dict.fromkeys(("SLURM_EXPORT_ENV", "SRUN_EXPORT_ENV"), "export"),
    **dict.fromkeys(("SLURM_WORKING_DIR", "SLURM_REMOTE_CWD"), "chdir"),
    **dict.fromkeys(("SLURM_STDINMODE", "SRUN_INPUT"), "input"),
    **dict.fromkeys(("SLURM_STDOUTMODE", "SRUN_OUTPUT"), "output"),
    **dict.fromkeys(("SLURM_STDERRMODE", "SRUN_ERROR"), "error"),
    "SLURM_KILL_BAD_EXIT": "kill-on-bad-exit",
    "SLURM_LABELIO": "label",
    "SLURM_MPI_TYPE": "mpi",
    "SLURM_STEP_GRES": "gres",
    "SLURM_UNBUFFEREDIO": "unbuffered",
    "SRUN_CPUS_PER_TASK": "cpus-per-task",
}


def refuse_components(words: list[str]) -> None:
    """Refuse a command line with the `:` that parts the components of a heterogeneous job."""
    if words[:1] == [":"] or any(word == ":" and after.startswith("-") for word, after in itertools.pairwise(words)):
        raise SlurmError(f"A lone `:` asks for a heterogeneous job. {_NO_COMPONENTS}")
