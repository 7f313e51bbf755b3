"""Serves the steps on any node of a job but the first."""

import signal
import socket
from typing import Any

from allot_agent.steps.server.event_loop import Server
from allot_agent.steps.server.links import HEARTBEAT_SECONDS, Join, Link, Packet
from allot_agent.steps.server.scheduler import JOIN_SECONDS
from allot_agent.steps.settings import Settings
from allot_ensemble.api.links import Address, ClientSocket
from allot_protocol.wire import steps as wire
from allot_protocol.wire.steps import Message, OfClient


class FollowerServer(Server):
    """Keeps a link to the lead. While that is broken its tasks run on, and their messages wait."""

    def __init__(self, settings: Settings, listener: socket.socket, control: socket.socket) -> None:
        super().__init__(settings, listener, control)
        self._lead = Address(*settings.lead)
        self._socket = ClientSocket(self._network, self._lead, Packet, heartbeat_seconds=HEARTBEAT_SECONDS)
        self._link, self._connections, self._beat_at = Link(self._transmit), 0, self._now
        self._unheard: dict[str, float] = {}
        """The clients that have asked for a step while there was no connection, and when."""
        self._to_lead(self._info)

    def _transmit(self, packet: Packet) -> None:
        if self._socket.is_connected:
            self._socket.send(packet)

    def _to_lead(self, message: Message) -> None:
        if isinstance(message, OfClient) and isinstance(message.message, wire.StartStep):
            self._unheard[message.client] = self._now
        self._link.send(message)

    def _exchange(self, ready: dict[Any, int]) -> None:
        if self._socket.has_reconnected(ready):
            self._connections += 1
            self._transmit(Join(self._info.node, self._connections, self._link.received))
            self._link.send_again()
        for packet in self._socket.read(ready):
            for message in self._link.take(packet):
                if isinstance(message, wire.Revoked):
                    self._give_up_the_steps()
                else:
                    self._from_lead(message)
        if self._now >= self._beat_at + HEARTBEAT_SECONDS:
            self._beat_at = self._now
            self._transmit(wire.Received(self._link.received))
        self._refuse_the_unheard()

    def _refuse_the_unheard(self) -> None:
        if self._socket.is_connected:
            self._unheard.clear()
        for name in [name for name, asked_at in self._unheard.items() if self._now >= asked_at + JOIN_SECONDS]:
            del self._unheard[name]
            cause = f"{self._info.name} cannot reach {self._lead.host} on TCP port {self._lead.port}"
            self._clients.send(name, wire.Refused(cause))

    def _give_up_the_steps(self) -> None:
        """Ends what the lead has given up. Tasks that have had the stop signal keep their grace."""
        self._clients.drop_all()
        self._to_daemons(wire.OutputTaken(0, 2**62))
        if not self._stop:
            self._to_daemons(wire.Signal(signal.SIGKILL))

    def _leave(self) -> None:
        self._to_lead(wire.Done())
        self._network.close(at_once=not self._socket.is_connected)
