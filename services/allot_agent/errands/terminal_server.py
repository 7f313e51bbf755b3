"""Holds a session's terminal, as tmux does, so that clients can come and go. Its output is the session's log too."""

import contextlib
import json
import math
import os
import select
import signal
import socket
import time
from collections.abc import Callable
from typing import NoReturn

from allot_agent.errands import terminals
from allot_agent.errands.replica import Replica
from allot_agent.supervisor import child
from allot_agent.supervisor.linux import container, processes
from allot_core.api.units import duration
from allot_protocol.wire import tunnels

_SCROLLBACK = 2**17
_STALLED_SECONDS = 10
_UNREAD_INPUT = 2**20


class TerminalServer:
    """Runs a session's program in a pseudo-terminal, and serves that to clients on a Unix socket."""

    def __init__(self, replica: Replica, exec_job: Callable[[], NoReturn]) -> None:
        self._launch, self._job_id = replica.launch, replica.job_id
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with terminals.address_in(replica.folder) as address:
            self._listener.bind(address)
        self._listener.listen()
        processes.adopt_orphans()
        self._pid, self._terminal = _fork_in_a_terminal(exec_job)
        os.set_blocking(self._terminal, False)
        self._signals, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wake)
        for number in (signal.SIGCHLD, signal.SIGTERM):
            signal.signal(number, lambda *_: None)
        self._clients: dict[socket.socket, bool] = {}
        """The connected clients, and for each whether it has asked for the output."""
        self._shown, self._position, self._typed = bytearray(), 0, bytearray()
        self._is_stopping, self._is_open = False, True
        protected, early = self._launch["min_runtime_ms"], self._launch["rhythm"]["protection_warning_ms"]
        self._alarms = {self._warn_of_protection: time.monotonic() + (protected - early) / 1000} if early else {}

    def run(self) -> int:
        """Serves the terminal until its program exits, and returns the exit code."""
        while (exit_code := self._reap()) is None:
            left = min(self._alarms.values(), default=math.inf) - time.monotonic()
            sources: list[socket.socket | int] = [self._listener, self._signals]
            sources += self._clients if len(self._typed) < _UNREAD_INPUT else []
            terminal = [self._terminal] if self._is_open else []
            readable, writable, _ = select.select(
                sources + terminal, terminal if self._typed else [], [], min(max(0, left), 60)
            )
            for each in readable:
                self._handle_readable(each)
            if writable:
                with contextlib.suppress(OSError):
                    del self._typed[: os.write(self._terminal, self._typed)]
            for alarm in [alarm for alarm, at in self._alarms.items() if at <= time.monotonic()]:
                del self._alarms[alarm]
                alarm()
        while self._read_terminal():
            pass
        self._send_to_all(tunnels.EXIT + str(exit_code).encode())
        return exit_code

    def _reap(self) -> int | None:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == self._pid:
                return processes.exit_code_of(ended[1])
        return None

    def _handle_readable(self, source: socket.socket | int) -> None:
        if source is self._listener:
            client = self._listener.accept()[0]
            client.settimeout(_STALLED_SECONDS)
            self._clients[client] = False
        elif isinstance(source, socket.socket):
            if source in self._clients:
                self._read_client(source)
        elif source == self._terminal:
            self._read_terminal()
        elif signal.SIGTERM in os.read(self._signals, 256) and not self._is_stopping:
            self._warn_of_stop()

    def _read_client(self, client: socket.socket) -> None:
        frame = b""
        with contextlib.suppress(OSError):
            frame = client.recv(2 * tunnels.PIECE)
        match frame[:1]:
            case tunnels.OPEN:
                start = min(self._position, max(int(frame[1:]), self._position - len(self._shown)))
                self._clients[client] = self._send(client, tunnels.READY + str(start).encode())
                missed = self._shown[len(self._shown) - (self._position - start) :]
                for offset in range(0, len(missed), tunnels.PIECE):
                    self._send(client, tunnels.DATA + missed[offset : offset + tunnels.PIECE])
            case tunnels.DATA:
                self._typed += frame[1:]
            case tunnels.RESIZE:
                with contextlib.suppress(ValueError):
                    terminals.resize(self._terminal, json.loads(frame[1:]))
            case tunnels.NOTICE:
                self._announce(frame[1:].decode(errors="replace"))
            case b"":
                del self._clients[client]
                client.close()

    def _read_terminal(self) -> bool:
        try:
            data = os.read(self._terminal, tunnels.PIECE)
        except BlockingIOError:
            return False
        except OSError:
            data = b""
        self._is_open = bool(data)
        self._show(data)
        return self._is_open

    def _show(self, data: bytes) -> None:
        self._shown += data
        del self._shown[:-_SCROLLBACK]
        self._position += len(data)
        os.write(1, data)
        self._send_to_all(tunnels.DATA + data)

    def _announce(self, text: str) -> None:
        self._show(f"\r\n\a[allot] {text}\r\n".encode())

    def _send_to_all(self, frame: bytes) -> None:
        for client in [client for client, is_watching in self._clients.items() if is_watching]:
            self._send(client, frame)

    def _send(self, client: socket.socket, frame: bytes) -> bool:
        """Sends a frame. A client that has stopped reading is hung up on, so that it cannot hold up the session."""
        try:
            client.send(frame)
        except OSError:
            with contextlib.suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)
            return False
        return True

    def _warn_of_protection(self) -> None:
        left = duration(self._launch["rhythm"]["protection_warning_ms"])
        self._announce(
            f"This session is protected for {left} more. After that it may have to give way at short notice."
        )

    def _warn_of_stop(self) -> None:
        """Announces the stop. Someone who is attached gets half of the grace, and the programs get the rest."""
        self._is_stopping, wait = True, self._launch["grace_ms"] // 2 * any(self._clients.values())
        kept = f"Files and packages are kept, but not what is in memory. `allot attach {self._job_id}` brings it back."
        self._announce(f"This session stops {f'in {duration(wait)}: save your work' if wait else 'now'}. {kept}")
        self._alarms = {self._stop: time.monotonic() + wait / 1000}

    def _stop(self) -> None:
        container.signal_job(self._launch, self._pid, self._launch["stop_signal"])


def _fork_in_a_terminal(exec_job: Callable[[], NoReturn]) -> tuple[int, int]:
    pid, terminal = os.forkpty()
    if pid == 0:
        try:
            exec_job()
        except Exception as error:
            child.report_launch_error(error, 2)
    terminals.resize(terminal, (24, 80))
    return pid, terminal
