"""Forwards ports of this machine into a running job."""

import contextlib
import re
import socket
import threading
from collections.abc import Iterator

from allot.cli.common.options import tell
from allot.cli.jobs.following import headline
from allot.client import Client
from allot.errors import AllotError
from allot.transport import tunnel


def forward_ports(client: Client, job_id: str, replica: int, written: list[str]) -> None:
    """Forward ports across the job's attempts, until it ends."""
    job = client.job(job_id)
    if job.owner != client.me().name:
        raise AllotError(f"Job {job.id} belongs to {job.owner}. Only they may enter it.")
    with contextlib.ExitStack() as stack, contextlib.suppress(KeyboardInterrupt):
        for local, remote in [] if job.ended else [_ports(each) for each in written]:
            port = stack.enter_context(listening(client, job.id, replica, remote, local))
            print(f"127.0.0.1:{port} leads to port {remote} of job {job.id}.", flush=True)
        job = client.wait(job.id)
        raise AllotError(headline(job))


@contextlib.contextmanager
def listening(
    client: Client, job_id: str, replica: int, remote: int, local: int, *, or_any: bool = False
) -> Iterator[int]:
    """Listen on a local port, or with `or_any` on a free one if that is taken, and give the port that is used."""

    def pass_on(connection: socket.socket) -> None:
        try:
            tunnel.forward(client.credentials, job_id, replica, remote, connection)
        except AllotError as error:
            tell(f"allot: {error}")

    def accept() -> None:
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=pass_on, args=[listener.accept()[0]], daemon=True).start()

    try:
        listener = socket.create_server(("127.0.0.1", local))
    except OSError as error:
        if not or_any:
            raise AllotError(
                f"Cannot listen on port {local}: {error.strerror}. Write 0:{remote} for any free one."
            ) from None
        listener = socket.create_server(("127.0.0.1", 0))
    with listener:
        threading.Thread(target=accept, daemon=True).start()
        yield listener.getsockname()[1]


def _ports(written: str) -> tuple[int, int]:
    found = re.fullmatch(r"(?:([0-9]{1,5}):)?([1-9][0-9]{0,4})", written)
    if not found or max(ports := (int(found[1] or found[2]), int(found[2]))) >= 2**16:
        raise AllotError(f"{written!r} is not a port. Write 6006, or 7000:6006 for another port on this machine.")
    return ports
