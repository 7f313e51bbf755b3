"""Turns a command line of sbatch into the request that it would send, with no site."""

import shlex
from pathlib import Path

from allot.cli.slurm.common.command_line import parse
from allot.cli.slurm.sbatch.command import COMMAND, request_of
from allot_protocol.jobs.slurm import SlurmSubmission


def asked(flags="", *directives, script=None, **variables):
    """Returns the request as the API reads it. The script is job.sh in the current folder."""
    lines = [
        "#!/bin/sh",
        *(line if line.lstrip().startswith("#") else f"#SBATCH {line}" for line in directives),
        "true",
    ]
    Path("job.sh").write_bytes("\n".join(lines).encode() if script is None else script)
    words = shlex.split(flags)
    has_script = "job.sh" in words or "--wrap" in flags
    _, spec, parts = request_of(parse(COMMAND, words if has_script else [*words, "job.sh"], variables))
    return SlurmSubmission(job=spec, **parts)
