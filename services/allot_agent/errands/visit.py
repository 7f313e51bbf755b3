"""Serves the node's end of a tunnel: it runs a command beside the job, forwards a port, or attaches to a session
or to the steps of a Slurm job.

Running supervisors start this module by its name, so that must stay.
"""

import contextlib
import fcntl
import json
import os
import select
import signal
import socket
import subprocess
import sys
import termios
import threading
import time
from collections.abc import Callable
from typing import Any

from websockets.exceptions import WebSocketException

from allot_agent.errands import terminals
from allot_agent.errands.replica import Replica
from allot_agent.errands.runtimes.registry import runtime_of
from allot_agent.errands.slurm import beside
from allot_agent.errands.workspace import namespace
from allot_agent.supervisor.linux import container, processes
from allot_agent.supervisor.linux.cgroup import Cgroup
from allot_protocol.slurm import step_sockets
from allot_protocol.wire import tunnels
from allot_protocol.wire.tunnels import Tunnel

_LAST_OUTPUT_SECONDS, _STARTING_SECONDS = 2, 15


class TunnelError(Exception):
    """A tunnel's request cannot be served. The message is sent to the client."""


def serve(replica: Replica, tunnel: Tunnel) -> None:
    kind, content = tunnel.receive()
    match json.loads(content) if kind == tunnels.OPEN else None:
        case {"command": [*command], **rest} if command and all(isinstance(word, str) for word in command):
            _Command(replica, tunnel, command, rest).run()
        case {"port": int(port)} if 0 <= port < 2**16:
            _forward(replica, tunnel, port or replica.launch["port"])
        case {"terminal": int(position), **rest} if replica.launch["session"]:
            _attach(replica, tunnel, position, rest.get("size"))
        case {"steps": True} if replica.launch.get("runner"):
            _reach_steps(replica, tunnel)
        case _:
            raise TunnelError("Ask for a command, a port, the terminal of a session, or the steps of a Slurm job.")


def _attach(replica: Replica, tunnel: Tunnel, position: int, size: object) -> None:
    _on_stop(replica, lambda: None)
    with terminals.connect_to_server(replica.folder) as server:

        def pass_in() -> None:
            with contextlib.suppress(OSError):
                while (frame := tunnel.receive())[0]:
                    if frame[0] in (tunnels.DATA, tunnels.RESIZE):
                        server.send(b"".join(frame)[: 2 * tunnels.PIECE])
                server.shutdown(socket.SHUT_RDWR)

        server.send(tunnels.RESIZE + json.dumps(size).encode())
        server.send(tunnels.OPEN + str(position).encode())
        _in_a_thread(pass_in)
        while frame := server.recv(2 * tunnels.PIECE):
            tunnel.send(frame[:1], frame[1:])


def _forward(replica: Replica, tunnel: Tunnel, port: int) -> None:
    for address in socket.getaddrinfo("localhost", port, type=socket.SOCK_STREAM):
        with contextlib.suppress(OSError), replica.as_its_owner():
            connection = socket.create_connection((str(address[4][0]), port), timeout=10)
            break
    else:
        raise TunnelError(f"Nothing listens on port {port} in job {replica.job_id}. Start its server first.")
    connection.settimeout(None)
    _join(tunnel, connection)


def _reach_steps(replica: Replica, tunnel: Tunnel) -> None:
    """Joins the tunnel to the job's step server, whose socket may not be there yet."""
    _on_stop(replica, lambda: None)
    deadline = time.monotonic() + _STARTING_SECONDS
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError):
            name = beside.socket_name(replica)
            with replica.as_its_owner():
                connection = step_sockets.connect(name)
            break
        time.sleep(0.02)
    else:
        raise TunnelError(f"Job {replica.job_id} does not serve steps. See `allot logs {replica.job_id}`.")
    _join(tunnel, connection)


def _join(tunnel: Tunnel, connection: socket.socket) -> None:
    def pass_in() -> None:
        with contextlib.suppress(OSError):
            while (frame := tunnel.receive())[0]:
                connection.shutdown(socket.SHUT_WR) if frame[0] == tunnels.END_OF_INPUT else connection.sendall(
                    frame[1]
                )
            connection.shutdown(socket.SHUT_RDWR)

    tunnel.send(tunnels.READY)
    _in_a_thread(pass_in)
    while (data := connection.recv(tunnels.PIECE)) and tunnel.send(tunnels.DATA, data):
        pass


class _Command:
    """Runs a command for `allot exec`.

    If the connection drops, one in a terminal is hung up on, and any other runs on.
    """

    def __init__(self, replica: Replica, tunnel: Tunnel, command: list[str], options: dict[Any, Any]) -> None:
        self._tunnel, self._terminal = tunnel, None
        streams: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        term = str(options.get("term") or "xterm") if options.get("size") else None
        if term:
            self._terminal, theirs = os.openpty()
            terminals.resize(self._terminal, options["size"])
            os.fchown(theirs, replica.account.pw_uid, -1)
            streams = dict.fromkeys(streams, theirs) | {"preexec_fn": lambda: fcntl.ioctl(0, termios.TIOCSCTTY)}
        command, streams = replica.command_in_job(command), streams | {"start_new_session": True, "bufsize": 0}
        start = beside.start if replica.launch.get("runner") else runtime_of(replica.launch).start_in_job
        self._process = start(replica, command, lambda: _environment(replica), term, **streams)
        if term:
            os.close(theirs)
        _on_stop(replica, self._hang_up)

    def run(self) -> None:
        process = self._process
        self._tunnel.send(tunnels.READY)
        outputs = {tunnels.DATA: process.stdout, tunnels.ERRORS: process.stderr}
        readers = [_in_a_thread(self._pass_out, kind, pipe.fileno()) for kind, pipe in outputs.items() if pipe]
        readers += [] if self._terminal is None else [_in_a_thread(self._pass_out, tunnels.DATA, self._terminal)]
        _in_a_thread(self._pass_in)
        exit_code = process.wait()
        for reader in readers:
            reader.join(None if self._terminal is None else _LAST_OUTPUT_SECONDS)
        self._tunnel.send(tunnels.EXIT, exit_code if exit_code >= 0 else 128 - exit_code)

    def _pass_out(self, kind: bytes, descriptor: int) -> None:
        """Copies one output to the tunnel.

        It does not wait for the end of the file, which a background process may hold open for ever.
        """
        with contextlib.suppress(OSError):
            while True:
                has_ended = self._process.returncode is not None
                if select.select([descriptor], [], [], _LAST_OUTPUT_SECONDS / 2)[0]:
                    if not (data := os.read(descriptor, tunnels.PIECE)):
                        return
                    self._tunnel.send(kind, data)
                elif has_ended:
                    return

    def _pass_in(self) -> None:
        stdin = self._process.stdin
        while True:
            kind, content = self._tunnel.receive()
            with contextlib.suppress(OSError, ValueError):
                while kind == tunnels.DATA and content:
                    content = content[os.write(stdin.fileno() if stdin else self._terminal or -1, content) :]
                if kind == tunnels.RESIZE and self._terminal is not None:
                    terminals.resize(self._terminal, json.loads(content))
                elif kind == tunnels.INTERRUPT:
                    processes.send(-self._process.pid, signal.SIGINT)
                elif kind in (tunnels.END_OF_INPUT, b"") and stdin:
                    stdin.close()
            if not kind:
                return self._hang_up()

    def _hang_up(self) -> None:
        if self._terminal is not None:
            processes.send(-self._process.pid, signal.SIGHUP)


def _environment(replica: Replica) -> dict[str, str]:
    """Returns the same variables that the job itself was given."""
    if not (replica.launch["has_secrets"] or replica.launch["snapshot"]):
        return replica.environment({})
    # These are slow to import.
    from allot_agent.errands.replica_api import RefusedError, ReplicaApi
    from allot_agent.errands.workspace import imports
    from allot_agent.errands.workspace.snapshots import snapshot_of
    from allot_protocol.wire.replicas import Variables

    try:
        given = (api := ReplicaApi(replica)).ask(Variables, "GET", "/variables")
        if replica.launch.get("runner"):
            return beside.variables(replica, given.model_dump())
        env = replica.environment(given.env, given.inherited)
        if not runtime_of(replica.launch).sees_host_files:
            return env
        with snapshot_of(replica, api) as snapshot, replica.as_its_owner():
            return env | (imports.from_the_snapshot(replica, snapshot.manifest, env) if snapshot else {})
    except RefusedError as error:
        raise TunnelError(f"Its variables could not be had: {error}.") from None


def _on_stop(replica: Replica, act: Callable[[], None]) -> None:
    """Calls `act` on the job's stop signal instead of exiting, since this process must pass on what the others print
    last.
    """
    for number in {signal.SIGTERM, replica.launch["stop_signal"]}:
        signal.signal(number, lambda *_: act())


def _in_a_thread(work: Callable[..., None], *arguments: object) -> threading.Thread:
    (thread := threading.Thread(target=work, args=arguments, daemon=True)).start()
    return thread


def main(folder: str, tunnel_id: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    replica = Replica(folder)
    if not container.is_by_an_engine(replica.launch):
        is_confined = Cgroup(replica.launch["cgroup"]).enter()
        if not is_confined and replica.launch.get("denied_devices"):
            sys.exit(f"A call to job {replica.job_id} was not answered, since its cgroup cannot be entered.")
        if not replica.launch.get("runner"):
            namespace.join(replica)
    try:
        known = replica.credentials
        tunnel = Tunnel(known["url"], known["token"], f"/agent/tunnels/{tunnel_id}", authority=known.get("authority"))
    except (OSError, WebSocketException) as error:
        sys.exit(f"A call to job {replica.job_id} could not be answered: {error}")
    with tunnel:
        try:
            serve(replica, tunnel)
        except (TunnelError, OSError, ValueError, RecursionError) as error:
            tunnel.send(tunnels.FAILURE, str(error).encode(errors="replace"))


if __name__ == "__main__":
    main(*sys.argv[1:])
