"""The client's end of a WebSocket tunnel into a running job."""

import contextlib
import socket
import threading
from collections.abc import Callable, Iterable
from typing import Any

from pydantic import ValidationError
from websockets.exceptions import InvalidStatus, WebSocketException

from allot.errors import RefusedError, UnreachableError
from allot.transport.credentials import Credentials
from allot.transport.encoding import segment
from allot_protocol.base.problems import Problem
from allot_protocol.wire import tunnels
from allot_protocol.wire.tunnels import Tunnel

Writer = Callable[[bytes], object]


def open_tunnel(
    site: Credentials, job_id: str, replica: int, request: dict[str, Any], answers_within: float | None = None
) -> tuple[Tunnel, bytes]:
    """Connect to a replica, and return the tunnel with the content of the node's READY frame."""
    try:
        path = f"/jobs/{segment(job_id)}/tunnel?replica={replica}"
        tunnel = Tunnel(site.url, site.token, path, authority=site.ca_file, answers_within=answers_within)
    except InvalidStatus as refusal:
        with contextlib.suppress(ValidationError):
            if (problem := Problem.model_validate_json(bytes(refusal.response.body))).status < 500:
                raise RefusedError(problem.detail, problem.status, problem.field) from None
        remedy = "Try again. A proxy in front of it must pass WebSockets on."
        raise UnreachableError(f"{site.url} answered {refusal.response.status_code}. {remedy}") from None
    except (OSError, WebSocketException) as error:
        raise UnreachableError(f"Cannot reach Allot at {site.url} ({error}). Check that it is running.") from None
    tunnel.send(tunnels.OPEN, request)
    kind, content = tunnel.receive()
    if kind != tunnels.READY:
        tunnel.close()
        raise UnreachableError(content.decode(errors="replace") or f"The connection to job {job_id} broke. Try again.")
    return tunnel, content


def send_input(tunnel: Tunnel, pieces: Iterable[bytes]) -> None:
    """Send input through the tunnel from a new thread, and then signal its end."""

    def send() -> None:
        with contextlib.suppress(OSError):
            for piece in pieces:
                for start in range(0, len(piece), tunnels.PIECE):
                    if not tunnel.send(tunnels.DATA, piece[start : start + tunnels.PIECE]):
                        return
        tunnel.send(tunnels.END_OF_INPUT)

    threading.Thread(target=send, daemon=True).start()


def receive_output(tunnel: Tunnel, output: Writer, errors: Writer) -> int | None:
    """Pass output on until the command ends, and return its exit code, or None if the connection ended first."""
    while (frame := tunnel.receive())[0]:
        if frame[0] == tunnels.EXIT:
            return int(frame[1])
        if frame[0] == tunnels.FAILURE:
            raise UnreachableError(frame[1].decode(errors="replace"))
        (output if frame[0] == tunnels.DATA else errors)(frame[1])
    return None


def broken(job_id: str) -> UnreachableError:
    """Return the error for a tunnel that closed too early."""
    return UnreachableError(f"The connection to job {job_id} broke before the command ended. See `allot why {job_id}`.")


def run_in_job(
    site: Credentials, job_id: str, replica: int, command: list[str], given: bytes
) -> tuple[int, bytes, bytes]:
    """Run a command in a replica with the given input, and return its exit code, output and errors."""
    output, errors = bytearray(), bytearray()
    with open_tunnel(site, job_id, replica, {"command": command})[0] as tunnel:
        send_input(tunnel, [given])
        if (exit_code := receive_output(tunnel, output.extend, errors.extend)) is None:
            raise broken(job_id)
    return exit_code, bytes(output), bytes(errors)


def forward(site: Credentials, job_id: str, replica: int, port: int, local: socket.socket) -> None:
    """Join a local socket to a port of the replica, until either side closes."""
    with local, contextlib.suppress(OSError), open_tunnel(site, job_id, replica, {"port": port})[0] as tunnel:
        send_input(tunnel, iter(lambda: local.recv(tunnels.PIECE), b""))
        receive_output(tunnel, local.sendall, lambda _: None)
        local.shutdown(socket.SHUT_RDWR)
