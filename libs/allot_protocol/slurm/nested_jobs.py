"""Keeps a job that is submitted from inside another from taking that job's variables for its own."""

import re
from collections.abc import Mapping

_OF_A_JOB = re.compile(
    "SLURMD_.*|SLURM_("
    "(JOB|ARRAY|STEP|SUBMIT|TASK|NTASKS|GPU|CPU|MEM|DIST|TOPOLOGY|SRUN_COMM|PTY|PMIX?|HET|TRES|LAUNCH).*"
    "|NNODES|NODE.*|NPROCS|PROCID|LOCALID|GTIDS|UMASK|RESTART_COUNT|(WORKING_)?CLUSTER(_NAME)?|PRIO_PROCESS"
    "|EXPORT_ENV|GET_USER_ENV|OPEN_MODE|OVERCOMMIT|THREADS_PER_CORE|PROFILE|NETWORK|SCRIPT_CONTEXT"
    ")"
)
_FOLDERS_OF_A_JOB = ("/.allot-slurm/", "/.allot-hooks")
NODE_VARIABLES = "ALLOT_NODE_VARIABLES"
"""The variable that lists, as NAME=VALUE between spaces, what the agent has set to suit one node alone."""


def without_node_variables(variables: Mapping[str, str]) -> dict[str, str]:
    """Drops the variables that suit only the node on which they were set, unless the user has changed them."""
    listed = variables.get(NODE_VARIABLES, "").split()
    unchanged = {name for name, _, value in (pair.partition("=") for pair in listed) if variables.get(name) == value}
    return {name: value for name, value in variables.items() if name not in unchanged and name != NODE_VARIABLES}


def describes_a_job(name: str) -> bool:
    """Tells whether a variable describes one job or step, so that a job which is submitted from there must drop it."""
    return bool(_OF_A_JOB.fullmatch(name))


def without_another_job(variables: Mapping[str, str]) -> dict[str, str]:
    """Drops what describes the job in which this one was submitted, and that job's folders from the search paths."""
    is_nested = "SLURM_JOB_ID" in variables
    kept = {name: value for name, value in variables.items() if not (is_nested and describes_a_job(name))}
    for name in kept.keys() & {"PATH", "PYTHONPATH", "BASH_ENV"}:
        paths = kept.pop(name).split(":")
        if own := [path for path in paths if not any(mark in path for mark in _FOLDERS_OF_A_JOB)]:
            kept[name] = ":".join(own)
    return kept
