"""Gets an allocation for `salloc` or `srun`, holds it while they run, and gives it back."""

import contextlib
import os
import signal
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from allot.cli.slurm.allocation import submission
from allot.cli.slurm.allocation.request import notify
from allot.cli.slurm.common.command_line import Given
from allot.cli.slurm.common.session import SlurmError, tell
from allot.cli.slurm.steps import shepherd
from allot.cli.slurm.steps.connection import Connection, ConnectionLostError, through_a_tunnel
from allot.errors import AllotError
from allot_protocol.wire import steps as wire

if TYPE_CHECKING:
    from allot.client import Client
    from allot_protocol.views.jobs import Job

_RELEASE_SECONDS = 10
_ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


class Allocation:
    """A job of this command's own that runs, with the variables that describe it."""

    def __init__(self, job_id: str, connection: Connection) -> None:
        self.job_id, self.connection, self.is_over = job_id, connection, False
        connection.send(wire.Hold())
        if not isinstance(answer := connection.receive(), wire.Allocated):
            raise ConnectionLostError(answer.reason if isinstance(answer, wire.Refused) else "the job has ended")
        self.variables = {os.fsdecode(name): os.fsdecode(value) for name, value in answer.variables.items()}

    def release(self, exit_code: int) -> None:
        """End the job with this exit code."""
        self.connection.send(wire.Release(exit_code))
        with contextlib.suppress(ConnectionLostError):
            while not self.is_over and (answer := self.connection.receive(_RELEASE_SECONDS)):
                self.is_over = isinstance(answer, wire.Done)


@contextlib.contextmanager
def allocated(client: "Client", spec: dict[str, Any], given: Given) -> Iterator[Allocation]:
    """Submit a job and wait until it runs. Unless released, it is cancelled when the block or process ends."""
    job, allocation = submission.submit(client, spec, given), None
    with shepherd.on_death(lambda own: own.cancel(job.id)):
        try:
            wait_for(client, job, given)
            with contextlib.closing(through_a_tunnel(client.credentials, job.id, os.urandom(8).hex())) as connection:
                yield (allocation := Allocation(job.id, connection))
        except KeyboardInterrupt:
            tell(f"Job allocation {job.id} has been revoked{'.' * (given.command.name == 'salloc')}")
            raise
        finally:
            if not (allocation and allocation.is_over):
                cancel(client, job.id)


def cancel(client: "Client", job_id: str) -> None:
    try:
        if not client.job(job_id).ended:
            client.cancel(job_id)
    except AllotError as error:
        tell(f"error: Job {job_id} could not be cancelled: {error}")


def wait_for(client: "Client", job: "Job", given: Given) -> None:
    """Wait until a job runs, with Slurm's messages. A signal that would end this process raises `KeyboardInterrupt`."""
    for number in (each for each in _ENDING_SIGNALS if signal.getsignal(each) != signal.SIG_IGN):
        signal.signal(number, signal.default_int_handler)
    is_salloc, began, has_waited = given.command.name == "salloc", time.monotonic(), False
    if given["hold"]:
        notify(given, "Job is in held state, pending scheduler release")
    for now in client.watch(job.id, longest_pause=0.5 if given["immediate"] else 1):
        if now.state == "running":
            break
        if now.ended:
            if now.state == "cancelled":
                notify(given, "Job has been cancelled")
            raise submission.failure(given, "Job/step already completing or completed", _trouble(now))
        if not now.waiting or now.waiting.reason == "new":
            continue
        if "immediate" in given and time.monotonic() - began >= patience(given):
            raise gave_up(f"Unable to allocate resources: Requested nodes are busy\n{now.waiting.message}")
        if not has_waited:
            if is_salloc:
                notify(given, f"Pending job allocation {job.id}")
            notify(given, f"job {job.id} queued and waiting for resources")
            has_waited = True
    if has_waited:
        notify(given, f"job {job.id} has been allocated resources")


def patience(given: Given) -> int:
    """Return the seconds that --immediate allows. Slurm takes 1 for none."""
    return 0 if given["immediate"] == 1 else given["immediate"]


def gave_up(message: str) -> SlurmError:
    """Return the error of a command that --immediate has kept from waiting."""
    chosen = os.environ.get("SLURM_EXIT_IMMEDIATE", "")
    return SlurmError(message, (chosen.isdecimal() and int(chosen[:3])) or 1)


def _trouble(job: "Job") -> str:
    return "" if job.state == "cancelled" else job.message or ""
