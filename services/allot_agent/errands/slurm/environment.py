"""Puts together the variables of a Slurm job from those of its submitter, its node and its owner."""

import pwd
from typing import Any

from allot_agent.errands.slurm.folder import RunnerFolder
from allot_agent.supervisor import child, variables
from allot_protocol.slurm.nested_jobs import without_another_job


def environment(
    launch: dict[str, Any], given: dict[str, Any], account: pwd.struct_passwd, folder: RunnerFolder
) -> dict[str, str]:
    """Returns the job's variables. Its token is not one, since scripts print them into files that others read."""
    env = child.identity_of(account) | {"SHELL": account.pw_shell or "/bin/sh"}
    env |= variables.environment(launch, without_another_job(given["inherited"])) | given["env"]
    env |= {"SLURM_JOB_USER": account.pw_name, "SLURM_JOB_UID": str(account.pw_uid)}
    env |= {"SLURM_JOB_GID": str(account.pw_gid), "PATH": f"{folder.commands}:{env['PATH']}"}
    env.setdefault("BASH_ENV", str(folder.bash_env))
    if env.pop("ALLOT_TOKEN", None):
        env["ALLOT_CREDENTIALS"] = str(folder.credentials)
    return env


def script_variables(job: dict[str, str], pid: int) -> dict[str, str]:
    """Returns the variables that only the batch script has, given those of its job."""
    node = job["SLURMD_NODENAME"]
    zeroes = dict.fromkeys(("SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID", "SLURM_GTIDS", "SLURM_PRIO_PROCESS"), "0")
    place = {"HOSTNAME": node, "SLURM_TOPOLOGY_ADDR": node, "SLURM_TOPOLOGY_ADDR_PATTERN": "node"}
    return zeroes | place | {"ENVIRONMENT": "BATCH", "SLURM_TASK_PID": str(pid)}
