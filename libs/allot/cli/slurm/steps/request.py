"""Turns srun's options into the request for a step."""

import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from allot.cli.slurm.allocation.exports import exported
from allot.cli.slurm.allocation.request import umask
from allot.cli.slurm.common.command_line import Given
from allot.cli.slurm.common.session import SlurmError
from allot.cli.slurm.steps.streams import Streams
from allot_protocol.slurm.limits import LIMITS, own_limits
from allot_protocol.slurm.nested_jobs import describes_a_job, without_node_variables
from allot_protocol.wire.steps import Program, Shape, StartStep

_LARGEST_FILE, _LONGEST_NAME, _MOST_GPUS = 2**22, 200, 62
_RANKS = re.compile(r"[0-9]{1,9}(-[0-9]{1,9})?(,[0-9]{1,9}(-[0-9]{1,9})?)*")
_SHOWN_TO_TASKS = {
    "job-name": "SLURM_JOB_NAME",
    "label": "SLURM_LABELIO",
    "mpi": "SLURM_MPI_TYPE",
    "ntasks-per-node": "SLURM_NTASKS_PER_NODE",
    "overcommit": "SLURM_OVERCOMMIT",
}


def step_name(given: Given) -> str:
    """Return the name of the step's program, in characters that can be shown."""
    return _printable(given.arguments[0].rstrip("/").rpartition("/")[2])


def step_request(
    given: Given, shape: Shape, streams: Streams, environ: Mapping[str, str], *, is_in_the_job: bool
) -> StartStep:
    """Return the request. `is_in_the_job` says that srun runs on one of the job's nodes."""
    words, propagate = [os.fsencode(word) for word in given.arguments], given["propagate"]
    # The limits of a laptop or a login node, such as that on locked memory, seldom suit a node.
    limits = LIMITS if propagate is True or (propagate is None and is_in_the_job) else propagate or ()
    is_named = "job-name" in given and not given.is_from_variable("job-name")
    return StartStep(
        name=_printable(given["job-name"]) if is_named else step_name(given),
        shape=shape,
        programs=read_programs(Path(given.arguments[0]), words[1:]) if given["multi-prog"] else [Program(words)],
        is_multi_prog=bool(given["multi-prog"]),
        env=_variables(given, shape, environ, is_in_the_job),
        folder=os.fsencode(Path.cwd() / (given["chdir"] or "")),
        umask=umask(),
        limits=own_limits(limits),
        labels=bool(given["label"]),
        is_unbuffered=bool(given["unbuffered"]),
        pins_cpus=not {"no", "none"} & set((given.text("cpu-bind") or "").split(",")),
        mpi=given["mpi"],
        task_prolog=program_of(given, "task-prolog"),
        task_epilog=program_of(given, "task-epilog"),
        preserves_env=bool(given["preserve-env"]),
        time_limit=given["time"] or None,
        patience=int(given["immediate"]) if "immediate" in given else None,
        **streams.request_fields,
        **_gpu_binding(given, shape),
    )


def program_of(given: Given, name: str) -> bytes | None:
    return None if (given[name] or "none").lower() == "none" else os.fsencode(given[name])


def read_programs(path: Path, more: list[bytes]) -> list[Program]:
    """Read a --multi-prog file, each line of which has ranks and a command. `more` is added to each command."""
    from allot_protocol.files.text_files import FileError, read_text

    try:
        lines = read_text(path, _LARGEST_FILE).splitlines()
    except FileError as error:
        raise SlurmError(f"Unable to read configuration file: {error}") from None
    programs, begun = [], ""
    for number, line in enumerate([*lines, ""], 1):
        if line.endswith("\\"):
            begun += line[:-1]
            continue
        line, begun = (begun + line).strip(), ""
        if line and not line.startswith("#"):
            try:
                programs.append(_program(line, more))
            except ValueError as error:
                raise SlurmError(f"Line {number} of configuration file {path} invalid: {error}") from None
    if not programs:
        raise SlurmError(f"Configuration file {path} names no program. Write lines such as `0-3 ./worker %t`.")
    return programs


def _program(line: str, more: list[bytes]) -> Program:
    lexer = shlex.shlex(line, posix=True)
    lexer.quotes, lexer.commenters, lexer.whitespace_split = "'", "", True
    ranks, *words = list(lexer)
    if not words or "\0" in line or not (ranks == "*" or _RANKS.fullmatch(ranks)):
        raise ValueError("write ranks and a command, as in `0-3,7 ./worker %t` or `* ./worker`")
    runs = [] if ranks == "*" else [run.split("-") for run in ranks.split(",")]
    if any(int(run[0]) > int(run[-1]) for run in runs):
        raise ValueError("write the lower rank first")
    return Program([*map(os.fsencode, words), *more], [(int(run[0]), int(run[-1])) for run in runs])


def _variables(given: Given, shape: Shape, environ: Mapping[str, str], is_in_the_job: bool) -> dict[bytes, bytes]:
    env = exported(export := given["export"], environ)
    if export and export.everything:  # With ALL, Slurm's srun changes no variable that is set. Its sbatch does.
        env |= without_node_variables(environ)
    if not is_in_the_job:  # The tasks have the job's own sign-in.
        assigned = export.named if export else {}
        env = {name: value for name, value in env.items() if not name.startswith("ALLOT_") or assigned.get(name)}
    env["SRUN_DEBUG"] = "3"
    env |= {name: given.text(option) or "1" for option, name in _SHOWN_TO_TASKS.items() if option in given}
    env |= {"SLURM_CPUS_PER_TASK": str(shape.cpus_per_task)} if shape.cpus_per_task else {}
    return {os.fsencode(name): os.fsencode(value) for name, value in env.items()}


def without_a_job(environ: Mapping[str, str]) -> dict[str, str]:
    """Return the variables without those that describe the job in which this command runs."""
    is_in_one = "SLURM_JOB_ID" in environ
    return {name: value for name, value in environ.items() if not (is_in_one and describes_a_job(name))}


def _gpu_binding(given: Given, shape: Shape) -> dict[str, Any]:
    option = given.last_of("gpu-bind", "tres-bind")
    written = ",".join(word for word in (given[option] if option else "").split(",") if word != "verbose")
    try:
        match written.lower().partition(":"):
            case ("", _, _):
                return {"gpus_per_task": shape.gpus_per_task or 0, "tasks_per_gpu": shape.ntasks_per_gpu or 0}
            case ("none" | "closest", "", _):
                return {}
            case ("single" | "per_task" as kind, ":", number) if 0 < int(number) < 2**31:
                return {"tasks_per_gpu" if kind == "single" else "gpus_per_task": int(number)}
            case ("map_gpu", ":", listed):
                return {"gpu_masks": [1 << min(each, _MOST_GPUS) for each in _repeated(listed, 10)]}
            case ("mask_gpu", ":", listed):
                return {"gpu_masks": [each % 2**_MOST_GPUS for each in _repeated(listed, 16)]}
    except ValueError:
        pass
    assert option
    raise given.error(option, "write none, closest, single:N, per_task:N, map_gpu:0,1 or mask_gpu:0x3,0xc")


def _repeated(listed: str, base: int) -> list[int]:
    """Read numbers such as `0*2,1`, in which a star gives how often one is repeated."""
    pairs = (item.partition("*")[::2] for item in listed.split(","))
    runs = (
        [int(number, 16 if number.startswith("0x") else base)] * min(int(times or 1), 512) for number, times in pairs
    )
    return [number for run in runs for number in run]


def _printable(name: str) -> str:
    return "".join(each if each.isprintable() else "?" for each in name[:_LONGEST_NAME]) or "?"
