"""The options and variables of `sbatch`."""

from allot.cli.slurm.allocation.exports import parse_export
from allot.cli.slurm.allocation.options import ALLOCATION_OPTIONS, variables_for
from allot.cli.slurm.allocation.readers import one_of
from allot.cli.slurm.common.options import Command, hint, honoured
from allot_protocol.slurm.limits import parse_limits

_OWN = (
    honoured("-a, --array=INDICES", "Submits a job for each index, as in 0-15, 1,3,7, 0-15:4 or 0-99%10."),
    honoured("-o, --output=PATTERN", "Writes the script's output to this file, and not to slurm-%j.out."),
    honoured("-e, --error=PATTERN", "Writes its standard error to a file of its own."),
    honoured("-i, --input=PATTERN", "Reads its standard input from this file."),
    honoured("--open-mode=MODE", "Opens those files to append or to truncate.", read=one_of("append", "truncate")),
    honoured("--wrap=COMMAND", "Submits a line for /bin/sh in the place of a script."),
    honoured("--parsable", "Prints only the job's id."),
    honoured("-W, --wait", "Waits for the job, and exits with its exit code, or with the highest of an array's."),
    honoured("--test-only", "Says when the job would start, and submits nothing."),
    honoured("--requeue[=expedite]", "Lets the job run again after it is stopped, which is the default."),
    honoured("--no-requeue", "Ends the job when it is stopped. That gains it no protection."),
    honoured(
        "--export=LIST",
        "Passes on ALL variables, or NONE, or those named, as in ALL,SEED=3. Without ALL or NIL, a login's go beneath.",
        read=parse_export,
    ),
    honoured("--export-file=FILE", "Passes on the variables in a file or a descriptor, with a NUL after each."),
    honoured("--get-user-env[=SECONDS]", "Puts the variables of a fresh login on this host beneath the others."),
    honoured(
        "--propagate[=LIMITS]",
        "Passes on these limits of the shell, such as STACK, or all. By default none are.",
        read=parse_limits,
    ),
    honoured("--ignore-pbs", "Leaves the script's #PBS and #BSUB lines unread."),
    hint("--batch=FEATURES", "The nodes of a job are alike, and the first runs the script."),
    hint("--wait-all-nodes=0|1", "The nodes of a job always start together.", read=one_of("0", "1")),
    hint(
        "--kill-on-invalid-dep=yes|no",
        "A job whose dependency can never be met is always cancelled.",
        read=one_of("yes", "no"),
    ),
)
_NAMED_ALIKE = (
    *("batch", "distribution", "error", "export", "get-user-env", "ignore-pbs", "input", "job-name"),
    *("no-requeue", "open-mode", "output", "requeue", "wait", "wait-all-nodes"),
)

COMMAND = Command(
    "sbatch",
    "[OPTIONS] [SCRIPT [ARGUMENTS...]]",
    "Submits a batch script, from a file or from standard input. Flags override variables, and those the script.",
    (*ALLOCATION_OPTIONS, *_OWN),
    variables=variables_for("SBATCH", *_NAMED_ALIKE) | {"SBATCH_ARRAY_INX": "array"},
    stops_at_argument=True,
    usage_status=255,
)
