"""Exchanges messages on Unix sockets without ever blocking, with daemons and with clients that may come back."""

import os
import socket
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import zmq

from allot_protocol.slurm import step_sockets
from allot_protocol.wire import steps as wire
from allot_protocol.wire.step_frames import Frames, Replay, framed
from allot_protocol.wire.steps import Message

_READ_AT_ONCE = 2**20


class Channel:
    """Carries messages on one socket. What waits to be sent is bounded by what the other end has asked for."""

    def __init__(self, connection: socket.socket, poller: zmq.Poller) -> None:
        connection.setblocking(False)
        self._connection, self._poller, self.descriptor = connection, poller, connection.fileno()
        self._frames, self._unsent = Frames(), bytearray()
        poller.register(self.descriptor, zmq.POLLIN)

    def send(self, frames: bytes) -> None:
        was_waiting = bool(self._unsent)
        self._unsent += frames
        try:
            del self._unsent[: self._connection.send(self._unsent)]
        except BlockingIOError:
            pass
        except OSError:
            self._unsent.clear()
        if was_waiting != bool(self._unsent):
            self._poller.register(self.descriptor, zmq.POLLIN | (zmq.POLLOUT if self._unsent else 0))

    def exchange(self) -> list[Message] | None:
        """Sends what it can, and returns the messages that have come, or None if the other end has closed."""
        if self._unsent:
            self.send(b"")
        try:
            return self._frames.feed(data) if (data := self._connection.recv(_READ_AT_ONCE)) else None
        except BlockingIOError:
            return []
        except (OSError, ValueError):
            return None

    def close(self) -> None:
        self._poller.unregister(self.descriptor)
        self._connection.close()


@dataclass
class _Client:
    channel: Channel | None
    replay: Replay | None = None
    """Only a client that came through a tunnel has one, and only such a client may come back."""
    left_at: float = 0
    name: str = field(default_factory=lambda: os.urandom(8).hex())


class Clients:
    """Accepts the job's owner's clients. `deliver` gets each one's name and messages, and None when it has gone."""

    def __init__(
        self, listener: socket.socket, poller: zmq.Poller, deliver: Callable[[str, Message | None], None]
    ) -> None:
        listener.setblocking(False)
        poller.register(listener.fileno(), zmq.POLLIN)
        self._listener, self._poller, self._deliver = listener, poller, deliver
        self._by_name: dict[str, _Client] = {}
        self.connected: dict[int, _Client] = {}
        self.absent: dict[str, _Client] = {}

    def serve(self, ready: dict[Any, int], now: float) -> None:
        for descriptor in ready.keys() & self.connected.keys():
            if (client := self.connected.get(descriptor)) and client.channel:
                if (messages := client.channel.exchange()) is None:
                    self._lose(client, now)
                for message in messages or ():
                    if client := self.connected.get(descriptor):
                        self._handle(client, message)
        if self._listener.fileno() in ready:
            self._accept()

    def send(self, name: str, message: Message) -> None:
        if client := self._by_name.get(name):
            frame = framed(message)
            if client.replay:
                client.replay.keep(frame)
            if client.channel:
                client.channel.send(frame)

    def drop_absent_since(self, moment: float) -> None:
        for client in [each for each in self.absent.values() if each.left_at < moment]:
            self._drop(client)

    def drop_all(self) -> None:
        for client in list(self._by_name.values()):
            self._drop(client)

    def _accept(self) -> None:
        try:
            connection = self._listener.accept()[0]
        except OSError:
            return
        if not step_sockets.is_own(connection):
            connection.close()
            return
        client = _Client(channel := Channel(connection, self._poller))
        self.connected[channel.descriptor] = self._by_name[client.name] = client

    def _handle(self, client: _Client, message: Message) -> None:
        assert client.channel
        match message:
            case wire.Resume():
                self._resume(client, client.channel, message)
            case wire.Received(count):
                if client.replay:
                    client.replay.forget(count)
            case wire.Abandon(name):
                if dead := self._by_name.get(name):
                    self._drop(dead)
                self.send(client.name, wire.Done())
            case _:
                if client.replay and (acknowledgement := client.replay.count_one()):
                    client.channel.send(framed(acknowledgement))
                self._deliver(client.name, message)

    def _resume(self, newcomer: _Client, channel: Channel, resume: wire.Resume) -> None:
        if resume.client not in self._by_name and resume.received is not None:
            channel.send(framed(wire.Refused("it was away for too long, or the job has begun again")))
            return
        del self._by_name[newcomer.name]
        client = self._by_name.setdefault(resume.client, _Client(None, name=resume.client))
        self._disconnect(client)
        self.absent.pop(client.name, None)
        client.channel, client.replay = channel, client.replay or Replay()
        self.connected[channel.descriptor] = client
        missed = client.replay.after(resume.received or 0)
        channel.send(framed(wire.Resume(client.name, client.replay.received)) + missed)

    def _lose(self, client: _Client, now: float) -> None:
        if client.replay:
            self._disconnect(client)
            self.absent[client.name], client.left_at = client, now
        else:
            self._drop(client)

    def _disconnect(self, client: _Client) -> None:
        if client.channel:
            del self.connected[client.channel.descriptor]
            client.channel.close()
            client.channel = None

    def _drop(self, client: _Client) -> None:
        self._disconnect(client)
        del self._by_name[client.name]
        self.absent.pop(client.name, None)
        self._deliver(client.name, None)
