"""Joins one node's clients and daemons to the lead, and passes the job's signals on to the tasks."""

import abc
import json
import math
import os
import signal
import socket
import time
from collections import deque
from typing import Any

import zmq

from allot_agent.steps.daemon.variables import of_the_allocation
from allot_agent.steps.server.channels import Channel, Clients
from allot_agent.steps.server.lead import Lead
from allot_agent.steps.server.reports import Reports
from allot_agent.steps.server.spawner import Spawner
from allot_agent.steps.settings import Settings
from allot_ensemble.api.links import Address, ClientSocket, Network, ServerSocket, listen
from allot_protocol.wire import steps as wire
from allot_protocol.wire.steps import Message, OfClient, OfStep

_LAST_OUTPUT_SECONDS = 10
"""How long a server that has nothing left to run waits for its clients to read the rest."""
_ECHO_SECONDS = 2
"""For so long after the job has had a signal, the same one from an srun is taken to be that one, passed on."""
_BETWEEN_PROBES = 10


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
                daemon.send(wire.framed(message))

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
                self._daemons[step].send(wire.framed(launch) + (wire.framed(self._stop) if self._stop else b""))
            case OfStep(step, inner) if inner and step in self._daemons:
                self._daemons[step].send(wire.framed(inner))
            case wire.Done():
                self._is_closed = True


class Follower(Server):
    """Serves any node but the first."""

    def __init__(self, settings: Settings, listener: socket.socket, control: socket.socket) -> None:
        super().__init__(settings, listener, control)
        self._link = ClientSocket(self._network, Address(*settings.lead), Message)
        self._unsent: list[Message] | None = []
        """What waits for the link, or None while that is up."""

    def _to_lead(self, message: Message) -> None:
        if self._unsent is None:
            self._link.send(message)
        else:
            self._unsent.append(message)

    def _exchange(self, ready: dict[Any, int]) -> None:
        for message in self._link.read(ready):
            self._from_lead(message)
        is_new = self._link.has_reconnected(ready)
        if self._unsent is None and (is_new or not self._link.is_connected):
            self._give_up_the_steps()
        if is_new:
            for message in (self._info, *(self._unsent or ())):
                self._link.send(message)
            self._unsent = None

    def _give_up_the_steps(self) -> None:
        """Ends what depended on the link that has broken. Tasks that have had the stop signal keep their grace."""
        self._unsent = []
        self._clients.drop_all()
        self._to_daemons(wire.OutputTaken(0, 2**62))
        if not self._stop:
            self._to_daemons(wire.Signal(signal.SIGKILL))

    def _leave(self) -> None:
        self._to_lead(wire.Done())
        self._network.close(at_once=self._unsent is not None)


class Leader(Server):
    """Serves the first node, and runs the lead."""

    def __init__(self, settings: Settings, listener: socket.socket, control: socket.socket) -> None:
        super().__init__(settings, listener, control)
        self._link = None
        if settings.replicas > 1:
            self._link = ServerSocket(self._network, listen(Address(*settings.lead)), Message)
        self._senders: dict[int, bytes] = {}
        self._nodes: dict[bytes, int] = {}
        self._for_this_node = deque[Message]()
        self._reports = Reports(settings)
        variables = of_the_allocation(settings)
        self._lead = Lead(settings.replicas, variables, os.urandom(12).hex(), self._to_node, self._reports.add)
        self._unclaimed_since = self._probed_at = -math.inf
        self._to_lead(self._info)

    def _to_lead(self, message: Message) -> None:
        self._lead.handle(0, message, self._now)

    def _to_node(self, node: int, message: Message) -> None:
        if node and self._link:
            self._link.send(self._senders[node], message)
        else:
            self._for_this_node.append(message)

    def _wait(self, for_client: bool) -> None:
        super()._wait(for_client)
        self._unclaimed_since = self._now if for_client else -math.inf

    def _exchange(self, ready: dict[Any, int]) -> None:
        for sender, message in self._link.read(ready) if self._link else ():
            if isinstance(message, wire.NodeInfo):
                self._senders[message.node], self._nodes[sender] = sender, message.node
            if sender in self._nodes:
                self._lead.handle(self._nodes[sender], message, self._now)
        self._look_for_the_absent()
        if super()._exit_code() is not None:
            self._lead.end(0)
        self._lead.advance(self._now)
        while self._for_this_node:
            self._from_lead(self._for_this_node.popleft())

    def _look_for_the_absent(self) -> None:
        """Gives up on clients that have stayed away although the API, through which they come, has answered."""
        if self._lead.holder:
            self._unclaimed_since = -math.inf
        if not self._clients.absent and self._unclaimed_since == -math.inf:
            return
        if self._now > self._probed_at + _BETWEEN_PROBES:
            self._probed_at = self._now
            self._reports.send_soon()
        if self._reports.failed_at < (moment := self._reports.answered_at - wire.ABSENCE_SECONDS):
            self._clients.drop_absent_since(moment)
            if -math.inf < self._unclaimed_since < moment:
                self._lead.end(1)

    def _exit_code(self) -> int | None:
        return None if self._lead.running else self._lead.exit_code

    def _leave(self) -> None:
        for node in self._senders:
            self._to_node(node, wire.Done())
        self._reports.close()
        super()._leave()
