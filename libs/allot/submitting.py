"""Completes a job's spec with the environment variables of the submitting machine."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from allot.errors import AllotError
from allot_protocol.runtime.inherited_env import check_is_passable, inheritable, is_a_key
from allot_protocol.views.jobs import Job
from allot_protocol.views.users import Me


def environment_of_this_shell() -> dict[str, str]:
    """Return the variables that a job may inherit from this process, with its umask."""
    try:
        return check_is_passable(inheritable(os.environ)) | {"ALLOT_UMASK": f"{current_umask():03o}"}
    except ValueError as error:
        cause, _, remedy = str(error).rpartition(": ")
        raise AllotError(f"Your environment cannot be passed on: {cause}. {remedy[0].upper()}{remedy[1:]}.") from None


def current_umask() -> int:
    """Read the umask, which can only be done by setting it. The value in between is safe for any other thread."""
    os.umask(mask := os.umask(0o077))
    return mask


def environment_of_this_python() -> dict[str, str]:
    """Return this process's variables as if its virtual or conda environment were activated.

    In a notebook or a cron job it never was.
    """
    variables, programs = environment_of_this_shell(), str(Path(sys.executable).parent)
    path = variables.get("PATH", os.defpath).split(os.pathsep)
    is_virtual, is_conda = sys.prefix != sys.base_prefix, Path(sys.prefix, "conda-meta").is_dir()
    if (is_virtual or is_conda) and path[0] != programs:
        variables["PATH"] = os.pathsep.join([programs, *path])
    return variables | ({"VIRTUAL_ENV": sys.prefix} if is_virtual else {})


def with_environment_for(spec: dict[str, Any], me: Me, tell: Callable[[str], None]) -> dict[str, Any]:
    """Drop the inherited environment if the site would not keep it.

    Otherwise move API keys from `env`, which is shown, into the inherited environment, which is not.
    """
    if me.why_clean_env:
        remedy = "Name the variables that the job needs, and store keys with `allot secrets set`."
        tell(f"Your environment is not passed on, since {me.why_clean_env}. {remedy}")
        return {name: value for name, value in spec.items() if name != "inherited_env"}
    env = spec.get("env") or {}
    given = inheritable({name: value for name, value in env.items() if isinstance(value, str)})
    # A sweep fills in what is in braces.
    keys = {name: value for name, value in given.items() if is_a_key(name, value) and "{" not in value}
    shown = {name: value for name, value in env.items() if name not in keys}
    return spec | {"env": shown, "inherited_env": spec["inherited_env"] | keys}


def for_retry(old: Job, folder: Path | None, variables: dict[str, str] | None) -> dict[str, Any]:
    """Return as much of a spec as it takes to renew a job's snapshot or environment."""
    program = {"command": old.command or [], "env": old.env or {}, "environment": old.environment}
    return program | {"snapshot": folder, "inherited_env": None if old.image else variables}
