"""Starts a command of `allot exec` beside a Slurm job, with the variables and the namespaces of the job's runner."""

import contextlib
import subprocess
from collections.abc import Callable
from typing import Any

from allot_agent.errands import mounts
from allot_agent.errands.replica import Replica
from allot_agent.errands.slurm.environment import environment
from allot_agent.errands.slurm.folder import RunnerFolder
from allot_agent.errands.workspace import namespace
from allot_agent.supervisor import child
from allot_protocol.slurm import step_sockets


def variables(replica: Replica, given: dict[str, Any]) -> dict[str, str]:
    """Returns the job's variables, given those that come from the API."""
    launch, account = replica.launch, replica.account
    env = environment(launch, given, account, RunnerFolder(launch["runner"], account))
    # Only the first node notes its socket. On the others, srun goes through a tunnel.
    with contextlib.suppress(OSError):
        env[step_sockets.SOCKET] = socket_name(replica)
    return {name: value for name, value in env.items() if name != step_sockets.KEY}


def socket_name(replica: Replica) -> str:
    """Returns the name of the step server's socket. Raises `OSError` if that has not been noted."""
    with (
        replica.as_its_owner(),
        step_sockets.note_path(replica.job_dir, replica.attempt, replica.number).open() as file,
    ):
        return file.readline(100).strip()


def start(
    replica: Replica,
    command: list[str],
    env: Callable[[], dict[str, str]],
    term: str | None,
    preexec_fn: Callable[[], object] = lambda: None,
    **streams: Any,
) -> "subprocess.Popen[bytes]":
    """Starts the command. Only that enters the namespaces, since their mounts may hide the agent's own files."""
    if (noted := namespace.noted(replica)) is None:
        raise ProcessLookupError(f"Job {replica.job_id} is still starting. Try again.")
    whole = env() | noted["env"] | ({"TERM": term} if term else {})
    with contextlib.ExitStack() as stack:
        namespaces = namespace.opened(noted, stack)

        def enter() -> None:
            mounts.enter(namespaces)
            child.switch_to(replica.account, 1)
            preexec_fn()

        try:
            return subprocess.Popen(replica.in_its_folder(command), env=whole, preexec_fn=enter, **streams)
        except subprocess.SubprocessError:
            raise OSError(f"The namespaces of job {replica.job_id} cannot be entered.") from None
