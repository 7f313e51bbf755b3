"""Connects to a job's step server: by its socket on the job's own nodes, and from elsewhere through a tunnel."""

import contextlib
import functools
import os
import queue
import socket
import threading
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Protocol

from allot.errors import AllotError
from allot_protocol.slurm import step_sockets
from allot_protocol.wire import steps as wire
from allot_protocol.wire.step_frames import Frames, Replay, framed
from allot_protocol.wire.steps import Message

if TYPE_CHECKING:
    from allot.transport.credentials import Credentials

_ANSWER_SECONDS = 20
_BETWEEN_TRIES = 0.5


class Stream(Protocol):
    """The part of a socket's interface that a connection needs."""

    def sendall(self, data: bytes, /) -> None: ...
    def recv(self, size: int, /) -> bytes: ...
    def close(self) -> None: ...


class ConnectionLostError(AllotError):
    """The step server has gone, or cannot be reached again."""


class Connection:
    """Sends and receives from threads of its own, so that a signal's handler may send and nothing blocks the other.

    With `redial` it replaces a stream that breaks, and no message is lost or repeated.
    """

    def __init__(self, stream: Stream, redial: Callable[[], Stream] | None = None, name: str = "") -> None:
        self._stream, self._redial, self._name = stream, redial, name
        self._replay, self._writing = Replay(), threading.Lock()
        self._unsent, self._inbox = (
            queue.SimpleQueue[tuple[bytes, bool]](),
            queue.SimpleQueue[Message | ConnectionLostError](),
        )
        self._is_closed, self._is_up = False, redial is None
        if redial:
            self._write(framed(wire.Resume(name, None)))
        for work in (self._send_all, self._receive_all):
            threading.Thread(target=work, daemon=True).start()

    def send(self, message: Message) -> None:
        self._unsent.put((framed(message), not isinstance(message, wire.Received)))

    def receive(self, timeout: float | None = None) -> Message | None:
        """Return the next message, or None if the time has passed. Raises `ConnectionLostError`."""
        try:
            message = self._inbox.get(timeout=timeout)
        except queue.Empty:
            return None
        if isinstance(message, ConnectionLostError):
            self._inbox.put(message)
            raise message
        return message

    def close(self) -> None:
        self._is_closed = True
        with contextlib.suppress(OSError):
            if isinstance(self._stream, socket.socket):
                self._stream.shutdown(socket.SHUT_RDWR)
            self._stream.close()

    def _write(self, frames: bytes) -> None:
        with contextlib.suppress(OSError):
            self._stream.sendall(frames)

    def _send_all(self) -> None:
        while True:
            frame, is_counted = self._unsent.get()
            with self._writing:
                if self._redial and is_counted:
                    self._replay.keep(frame)
                if self._is_up:
                    self._write(frame)

    def _receive_all(self) -> None:
        try:
            while True:
                for message in self._messages():
                    self._take(message)
                if not self._redial or self._is_closed:
                    raise ConnectionLostError("the job has ended")
                self._reconnect(self._redial)
        except AllotError as error:
            self._inbox.put(ConnectionLostError(str(error)))

    def _messages(self) -> Iterator[Message]:
        frames = Frames()
        with contextlib.suppress(OSError):
            while data := self._stream.recv(4 * wire.PIECE):
                yield from frames.feed(data)

    def _take(self, message: Message) -> None:
        match message:
            case wire.Resume(_, received):
                with self._writing:
                    self._write(self._replay.after(received or 0))
                    self._is_up = True
            case wire.Refused(reason) if not self._is_up:
                raise ConnectionLostError(reason)
            case wire.Received(count):
                self._replay.forget(count)
            case _:
                if self._redial and (acknowledgement := self._replay.count_one()):
                    self.send(acknowledgement)
                self._inbox.put(message)

    def _reconnect(self, redial: Callable[[], Stream]) -> None:
        self._stream.close()
        with self._writing:
            was_known, self._is_up = self._is_up or self._replay.received > 0, False
        self._stream = _keep_dialling(redial, lambda: self._is_closed)
        self._write(framed(wire.Resume(self._name, self._replay.received if was_known else None)))


def _keep_dialling(dial: Callable[[], Stream], is_closed: Callable[[], bool] = lambda: False) -> Stream:
    from allot.transport.polling import OutageTolerance

    tolerance = OutageTolerance()
    while not is_closed():
        with tolerance:
            return dial()
        time.sleep(_BETWEEN_TRIES)
    raise ConnectionLostError("the connection was closed")


class _TunnelStream:
    def __init__(self, site: "Credentials", job_id: str) -> None:
        from allot.transport.tunnel import open_tunnel

        self._tunnel = open_tunnel(site, job_id, 0, {"steps": True}, _ANSWER_SECONDS)[0]

    def sendall(self, data: bytes) -> None:
        from allot_protocol.wire.tunnels import DATA, PIECE

        for start in range(0, len(data), PIECE):
            self._tunnel.send(DATA, data[start : start + PIECE])

    def recv(self, _size: int) -> bytes:
        from allot_protocol.wire.tunnels import DATA

        kind, content = self._tunnel.receive()
        return content if kind == DATA else b""

    def close(self) -> None:
        self._tunnel.close()


def on_this_node(job_id: str) -> Connection | None:
    """Connect to the job's server on this node, if this process runs inside that job."""
    if step_sockets.is_of_job(name := os.environ.get(step_sockets.SOCKET, ""), job_id):
        with contextlib.suppress(OSError):
            return Connection(step_sockets.connect(name))
    return None


def through_a_tunnel(site: "Credentials", job_id: str, name: str = "") -> Connection:
    """Connect through the API. A client with a `name` waits out an outage, and is known again after one."""
    dial = functools.partial(_TunnelStream, site, job_id)
    return Connection(_keep_dialling(dial), dial, name) if name else Connection(dial())
