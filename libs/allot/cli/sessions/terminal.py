"""Connects this terminal to a program on a node."""

import contextlib
import os
import signal
import sys
from collections.abc import Iterator

from allot.cli.terminals import in_a_thread, raw_mode, size, writer
from allot.client import Client
from allot.transport import tunnel as tunnelling
from allot_protocol.wire import tunnels

_PATIENT_INTERRUPTS = 2


def is_interactive() -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty()


def typed() -> Iterator[bytes]:
    return iter(lambda: os.read(0, tunnels.PIECE), b"")


def run_inside(client: Client, job_id: str, replica: int, command: list[str], *, tty: bool) -> int:
    """Run a command in a replica with this process's input and output, and return its exit code."""
    request = {"command": command, **({"size": size(), "term": os.environ.get("TERM")} if tty else {})}
    interrupts = iter(range(_PATIENT_INTERRUPTS))

    def interrupt(*_: object) -> None:
        if next(interrupts, None) is None:
            raise KeyboardInterrupt
        in_a_thread(lambda: tunnel.send(tunnels.INTERRUPT))

    with tunnelling.open_tunnel(client.credentials, job_id, replica, request)[0] as tunnel:
        signal.signal(signal.SIGINT, interrupt)
        with raw_mode(lambda: tunnel.send(tunnels.RESIZE, size())) if tty else contextlib.nullcontext():
            tunnelling.send_input(tunnel, typed())
            exit_code = tunnelling.receive_output(tunnel, writer(1), writer(2))
    if exit_code is None:
        raise tunnelling.broken(job_id)
    return exit_code
