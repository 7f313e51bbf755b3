"""Carries messages between the first node's server and another's, each once and in order, across broken connections."""

from collections.abc import Callable
from typing import TypeAlias

from msgspec import Struct

from allot_protocol.wire.step_frames import Frames, Replay, framed
from allot_protocol.wire.steps import Message, Received

HEARTBEAT_SECONDS = 10
SILENCE_SECONDS = 300
"""After this long without a word from a node, a job that is ending waits for it no more."""


class Join(Struct, tag=True, array_like=True):
    """Opens each of a node's connections, which are numbered, and says how many messages it has had."""

    node: int
    connection: int
    received: int


class Numbered(Struct, tag=True, array_like=True):
    """Carries framed messages, and the number of the first."""

    first: int
    frames: bytes


Packet: TypeAlias = Join | Numbered | Received


class Link:
    """Is one end of a link. `transmit` may lose a packet only together with its connection."""

    def __init__(self, transmit: Callable[[Packet], None]) -> None:
        self._transmit, self._replay, self._sent = transmit, Replay(), 0

    @property
    def received(self) -> int:
        return self._replay.received

    def send(self, message: Message) -> None:
        self._replay.keep(frame := framed(message))
        self._transmit(Numbered(self._sent, frame))
        self._sent += 1

    def send_again(self, received: int = 0) -> None:
        """Repeats, on a new connection, all that the other end is not known to have."""
        frames = self._replay.after(received)
        self._transmit(Numbered(self._replay.forgotten, frames))

    def take(self, packet: Packet) -> list[Message]:
        """Returns the messages that are new. Those after a gap are dropped, since they will be sent again."""
        if isinstance(packet, Received):
            self._replay.forget(packet.count)
        if not isinstance(packet, Numbered) or packet.first > self.received:
            return []
        messages = Frames().feed(packet.frames)[self.received - packet.first :]
        for _ in messages:
            if acknowledgement := self._replay.count_one():
                self._transmit(acknowledgement)
        return messages
