"""`salloc`, which gets an allocation, and runs a shell or a command here in which `srun` uses it."""

import contextlib
import signal
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from allot.cli.slurm.allocation import submission
from allot.cli.slurm.allocation.exports import without_values
from allot.cli.slurm.allocation.options import ALLOCATION_OPTIONS, variables_for
from allot.cli.slurm.allocation.request import job_spec, notify
from allot.cli.slurm.common.command_line import Given
from allot.cli.slurm.common.options import Command, hint, honoured, refused
from allot.cli.slurm.common.session import SlurmError, connect, environment, tell
from allot.cli.slurm.steps import holding, shepherd
from allot.cli.slurm.steps.connection import ConnectionLostError
from allot.cli.slurm.steps.options import IMMEDIATE, X11, refuse_components
from allot.cli.slurm.steps.request import without_a_job
from allot.cli.slurm.values.signals import parse_signal
from allot_protocol.wire import steps as wire

if TYPE_CHECKING:
    from allot.client import Client

COMMAND = Command(
    "salloc",
    "[OPTIONS] [COMMAND [ARGUMENTS]]",
    "Gets nodes, and runs a shell or a command here in which srun uses them.",
    (
        *ALLOCATION_OPTIONS,
        IMMEDIATE,
        honoured("--no-shell", "Exits at once, and leaves the job running until its time limit or scancel."),
        honoured("-K, --kill-command[=SIGNAL]", "Signals the command if the job is stopped.", read=parse_signal),
        honoured("--bell", "Rings the terminal's bell when the job starts."),
        honoured("--no-bell", "Rings no bell."),
        hint("--wait-all-nodes=0|1", "A job starts only when all its nodes are ready."),
        refused("--get-user-env[=HOW]", "The command has your present variables. Start it with `bash -l`."),
        X11,
    ),
    variables=variables_for("SALLOC", "bell", "immediate", "no-bell", "wait-all-nodes")
    | {"SALLOC_KILL_CMD": "kill-command"},
    stops_at_argument=True,
    usage_status=255,
)
_LOOK_AGAIN_SECONDS = 0.05
_USUAL_ENDS = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGKILL)
"""Slurm's salloc exits with 0 if its command has died of one of these."""


def main(given: Given) -> int:
    refuse_components(given.arguments)
    environ = without_a_job(environment())
    command = given.arguments or [environ.get("SHELL") or "/bin/sh"]
    spec = job_spec(given, "no-shell" if given["no-shell"] else "interactive")
    spec |= {"command": without_values(command), "resumable": False}
    with connect() as client:
        if given["no-shell"]:
            return _leave_running(client, spec, given)
        try:
            with holding.allocated(client, spec, given) as allocation:
                _announce(allocation.job_id, given)
                status = _run(command, environ | allocation.variables, allocation, given)
                if not allocation.is_over:
                    notify(given, f"Relinquishing job allocation {allocation.job_id}")
                    allocation.release(status if status >= 0 else 128 - status)
        except ConnectionLostError as error:
            raise SlurmError(f"The connection to the job was lost: {error}") from None
    return status if status >= 0 else int(-status not in _USUAL_ENDS)


def _leave_running(client: "Client", spec: dict[str, Any], given: Given) -> int:
    spec["slurm"]["no_shell"] = True
    job = submission.submit(client, spec, given)
    with shepherd.on_death(lambda own: own.cancel(job.id)):
        try:
            holding.wait_for(client, job, given)
        except BaseException:
            holding.cancel(client, job.id)
            raise
    _announce(job.id, given)
    return 0


def _announce(job_id: str, given: Given) -> None:
    notify(given, f"Granted job allocation {job_id}")
    if given.last_of("bell", "no-bell") == "bell":
        with contextlib.suppress(OSError):
            Path("/dev/tty").write_text("\a")


def _run(command: list[str], env: Mapping[str, str], allocation: holding.Allocation, given: Given) -> int:
    """Run the command to its end, and return its exit code, or minus the signal that killed it."""
    try:
        process = subprocess.Popen(command, env=env, cwd=given["chdir"], close_fds=False)
    except OSError as error:
        is_missing = isinstance(error, FileNotFoundError) and error.filename == command[0]
        cause = f'Unable to find command "{command[0]}"' if is_missing else f"{error.filename}: {error.strerror}"
        tell(f"error: _fork_command: {cause}")
        return 1
    # The terminal gives these to the command itself.
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGTTOU):
        signal.signal(number, signal.SIG_IGN)
    for number in (signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, lambda caught, _: process.send_signal(caught))
    ending = signal.SIGTERM if given.arguments else signal.SIGHUP  # An interactive shell ignores the first.
    signal.signal(signal.SIGTERM, lambda *_: process.send_signal(ending))
    while process.poll() is None and not allocation.is_over:
        try:
            message = allocation.connection.receive(_LOOK_AGAIN_SECONDS)
        except ConnectionLostError:
            message = wire.Revoked("")
        if isinstance(message, wire.Revoked):
            allocation.is_over = True
            allocation.connection.close()
            _tell_of_the_end(allocation.job_id, message.why)
            if chosen := given["kill-command"]:
                process.send_signal(ending if chosen is True else chosen)
    return process.wait()


def _tell_of_the_end(job_id: str, why: str) -> None:
    if why == "TIME LIMIT":
        tell(f"Job {job_id} has exceeded its time limit and its allocation has been revoked.")
    else:
        tell(f"Job allocation {job_id} has been revoked{' by a preemption' * (why == 'PREEMPTION')}.")
