"""Sends one request to a job's step server, as `scancel` does for a step."""

import contextlib
from signal import SIGKILL
from typing import TYPE_CHECKING

from allot.cli.slurm.steps.connection import on_this_node, through_a_tunnel
from allot.errors import AllotError
from allot_protocol.wire import steps as wire

if TYPE_CHECKING:
    from allot.client import Client

_ANSWER_SECONDS = 30


def signal_step(client: "Client", job_id: str, step: int, signal: int | None) -> None:
    """Signal the tasks of a step in one of the caller's jobs, or with None kill them. Raises `AllotError`."""
    is_fatal = signal is None or signal == SIGKILL
    ask(client, job_id, wire.Cancel(SIGKILL, step) if is_fatal else wire.Signal(signal or 0, step))


def ask(client: "Client", job_id: str, request: wire.Message) -> None:
    with contextlib.closing(on_this_node(job_id) or through_a_tunnel(client.credentials, job_id)) as connection:
        connection.send(request)
        match connection.receive(_ANSWER_SECONDS):
            case wire.Refused(reason):
                raise AllotError(reason)
            case None:
                raise AllotError(f"Job {job_id} did not answer. Try again once all its nodes run.")
