"""Puts the messages of steps on streams, and keeps them for the time that a stream breaks."""

from collections import deque

from msgspec import msgpack

from allot_protocol.wire.steps import Message, Received

_LONGEST_MESSAGE = 2**28
_ACKNOWLEDGED_EVERY = 16
_decode = msgpack.Decoder(Message).decode


def framed(message: Message) -> bytes:
    """Returns a message as it is sent on a stream, after its length."""
    return len(packed := msgpack.encode(message)).to_bytes(4) + packed


class Frames:
    """Cuts a stream of bytes into messages."""

    def __init__(self) -> None:
        self._unread = bytearray()

    def feed(self, data: bytes) -> list[Message]:
        """Returns the messages that these bytes complete. Raises `ValueError` if one is malformed."""
        self._unread += data
        messages = []
        while len(self._unread) >= (end := 4 + int.from_bytes(self._unread[:4])):
            messages.append(_decode(self._unread[4:end]))
            del self._unread[:end]
        if end > _LONGEST_MESSAGE and len(self._unread) >= 4:
            raise ValueError("a message is too long")
        return messages


class Replay:
    """Keeps what one end has sent until the other has it, so that a new stream goes on where a broken one stopped."""

    def __init__(self) -> None:
        self.received, self.forgotten, self._kept = 0, 0, deque[bytes]()

    def keep(self, frame: bytes) -> None:
        self._kept.append(frame)

    def count_one(self) -> Received | None:
        """Counts a message from the other end, and returns the acknowledgement if one is due."""
        self.received += 1
        return None if self.received % _ACKNOWLEDGED_EVERY else Received(self.received)

    def forget(self, count: int) -> None:
        """Drops the first `count` frames that were ever kept."""
        while self.forgotten < count and self._kept:
            self._kept.popleft()
            self.forgotten += 1

    def after(self, count: int) -> bytes:
        """Returns all that was sent after the first `count` frames."""
        self.forget(count)
        return b"".join(self._kept)
