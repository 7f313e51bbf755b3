"""Puts together the variables of a Slurm job from those of its submitter, its node and its owner."""

import pwd
from typing import Any

from allot_agent.errands.slurm.folder import RunnerFolder
from allot_agent.supervisor import child, variables
from allot_protocol.slurm.variables import without_another_job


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
