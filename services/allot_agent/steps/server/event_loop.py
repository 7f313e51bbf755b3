"""Joins one node's clients and daemons to the lead, and passes the job's signals on to the tasks."""

import abc
import json
import math
import socket
import time
from typing import Any

import zmq

from allot_agent.steps.server.channels import Channel, Clients
from allot_agent.steps.server.spawner import Spawner
from allot_agent.steps.settings import Settings
from allot_ensemble.api.links import Network
from allot_protocol.wire import steps as wire
from allot_protocol.wire.step_frames import framed
from allot_protocol.wire.steps import Message, OfClient, OfStep

_LAST_OUTPUT_SECONDS = 10
"""How long a server that has nothing left to run waits for its clients to read the rest."""
_ECHO_SECONDS = 2
"""For so long after the job has had a signal, the same one from an srun is taken to be that one, passed on."""


class Server(abc.ABC):
    """Serves one node. `control` carries the requests of its `StepServerHandle`."""

    def __init__(self, settings: Settings, listener: socket.socket, control: socket.socket) -> None:
        self._spawner = Spawner(settings, (listener, control))
        self._network = Network(f"steps {settings.env['ALLOT_ATTEMPT']} {settings.key}")
        self._control, self._now = control, time.monotonic()
        control.setblocking(False)
        self._network.poller.register(control.fileno(), zmq.POLLIN)
        self._clients = Clients(listener, self._network.poller, self._from_client)
        self._daemons: dict[int, Channel] = {}
        self._info = wire.NodeInfo(
            settings.replica, settings.node, settings.cpus, len(settings.gpus), settings.memory_mb
        )
        self._stop: wire.Cancel | None = None
        self._signalled_at: dict[int, float] = {}
        self._is_waiting = self._is_closed = False

    def run(self) -> int:
        """Serves until the job ends, and returns its exit code."""
        leave_at = math.inf
        while True:
            ready = self._network.wait(1)
            self._now = time.monotonic()
            self._obey()
            self._clients.serve(ready, self._now)
            self._read_daemons(ready)
            self._exchange(ready)
            if (exit_code := self._exit_code()) is not None and not self._daemons:
                leave_at = min(leave_at, self._now + _LAST_OUTPUT_SECONDS)
                if not self._clients.connected or self._now >= leave_at:
                    self._leave()
                    return exit_code

    @abc.abstractmethod
    def _to_lead(self, message: Message) -> None: ...

    @abc.abstractmethod
    def _exchange(self, ready: dict[Any, int]) -> None:
        """Exchanges messages with the other nodes."""

    def _exit_code(self) -> int | None:
        return 0 if self._is_closed or (self._stop and self._is_waiting) else None

    def _wait(self, for_client: bool) -> None:
        self._is_waiting = True

    def _leave(self) -> None:
        self._network.close()

    def _obey(self) -> None:
        while True:
            try:
                request = self._control.recv(4096)
            except BlockingIOError:
                return
            except OSError:
                request = b""
            match json.loads(request or b"[]"):
                case ["signal", number, step]:
                    if step is None:
                        self._signalled_at[number] = self._now
                    self._to_daemons(wire.Signal(number), step)
                case ["stop", number, why] if not self._stop:
                    self._stop, self._signalled_at[number] = wire.Cancel(number, why=why), math.inf
                    self._to_lead(wire.Stopping(why))
                    self._to_daemons(self._stop)
                case ["wait", for_client]:
                    self._wait(for_client)
                case ["close"]:
                    self._is_closed = True
                case []:
                    self._is_closed = True
                    self._network.poller.register(self._control.fileno(), 0)
                    return

    def _to_daemons(self, message: Message, only: int | None = None) -> None:
        for step, daemon in self._daemons.items():
            if only in (None, step):
                daemon.send(framed(message))

    def _from_client(self, name: str, message: Message | None) -> None:
        if isinstance(message, wire.Signal) and message.step is None:
            self._obey()
            if self._now < self._signalled_at.get(message.number, -math.inf) + _ECHO_SECONDS:
                return
        elif isinstance(message, wire.Cancel):
            self._obey()
        self._to_lead(OfClient(name, message))

    def _read_daemons(self, ready: dict[Any, int]) -> None:
        for step, daemon in [each for each in self._daemons.items() if each[1].descriptor in ready]:
            if (messages := daemon.exchange()) is None:
                self._daemons.pop(step).close()
                self._to_lead(OfStep(step, None))
            for message in messages or ():
                self._to_lead(OfStep(step, message))

    def _from_lead(self, message: Message) -> None:
        match message:
            case OfClient(name, inner) if inner:
                self._clients.send(name, inner)
            case OfStep(step, wire.Launch() as launch):
                self._daemons[step] = Channel(self._spawner.new_daemon(), self._network.poller)
                self._daemons[step].send(framed(launch) + (framed(self._stop) if self._stop else b""))
            case OfStep(step, inner) if inner and step in self._daemons:
                self._daemons[step].send(framed(inner))
            case wire.Done():
                self._is_closed = True
