"""Provides ZeroMQ links that only holders of the ensemble's key can join or read."""

import contextlib
import hashlib
import hmac
import ipaddress
import socket
from collections.abc import Iterator
from typing import Any, NamedTuple

import zmq
from msgspec import msgpack
from zmq.utils import z85

from allot_ensemble.tree.messages import MOST_MESSAGES_IN_A_TURN

_pack = msgpack.Encoder().encode
_LINGER_MS = 2000


class Address(NamedTuple):
    """This is the host and port of a TCP listener."""

    host: str
    port: int

    @property
    def endpoint(self) -> str:
        return f"tcp://[{self.host}]:{self.port}" if ":" in self.host else f"tcp://{self.host}:{self.port}"


def listen(address: Address) -> socket.socket:
    """Listens on every interface, unless the address is one of the loopback's."""
    if is_loopback(address.host):
        return socket.create_server(address, family=socket.AF_INET6 if ":" in address.host else socket.AF_INET)
    if socket.has_dualstack_ipv6():
        return socket.create_server(("", address.port), family=socket.AF_INET6, dualstack_ipv6=True, backlog=4096)
    return socket.create_server(("", address.port), backlog=4096)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


class Network:
    """Holds the ZeroMQ context, poller and keys. Each process has one."""

    def __init__(self, key: str) -> None:
        self.context, self.poller, self._sockets = zmq.Context(), zmq.Poller(), list["zmq.Socket[bytes]"]()
        self.parent_keys, self.child_keys = _key_pair(key, "parent"), _key_pair(key, "child")

    def open(self, kind: int) -> "zmq.Socket[bytes]":
        opened: zmq.Socket[bytes] = self.context.socket(kind)
        # A parent sends only what a child has room for, so nothing piles up, and nothing may be dropped.
        opened.sndhwm, opened.rcvhwm, opened.linger = 0, 0, _LINGER_MS
        self._sockets.append(opened)
        self.poller.register(opened, zmq.POLLIN)
        return opened

    def wait(self, seconds: float) -> dict[Any, int]:
        return dict(self.poller.poll(max(0, int(min(seconds, 1) * 1000 + 0.999))))

    def close(self, *, at_once: bool = False) -> None:
        for each in self._sockets:
            each.close(linger=0 if at_once else None)
        self.context.term()


class ServerSocket:
    """This is a parent's end of the links to its children. It lets in only those that have the ensemble's key."""

    def __init__(self, network: Network, listener: socket.socket, kinds: Any) -> None:
        self._decode, self._child_key = msgpack.Decoder(kinds).decode, z85.decode(network.child_keys[0])
        self._guard = network.open(zmq.REP)
        self._guard.bind("inproc://zeromq.zap.01")
        self._socket = network.open(zmq.ROUTER)
        self._socket.curve_publickey, self._socket.curve_secretkey = network.parent_keys
        self._socket.curve_server, self._socket.zap_domain = True, b"ensemble"
        self.port: int = listener.getsockname()[1]
        listener.setblocking(False)
        self._socket.use_fd = listener.detach()
        self._socket.bind(f"tcp://127.0.0.1:{self.port}")  # The address is not used.

    def read(self, ready: dict[Any, int]) -> Iterator[tuple[bytes, Any]]:
        """Yields the messages that have arrived, each with its sender."""
        if self._guard in ready:
            for version, request, *_, key in _waiting_at(self._guard):
                status = b"200" if hmac.compare_digest(key, self._child_key) else b"400"
                self._guard.send_multipart([version, request, status, b"", b"", b""])
        with contextlib.suppress(zmq.Again):
            for _ in range(MOST_MESSAGES_IN_A_TURN if self._socket in ready else 0):
                yield self._socket.recv(zmq.NOBLOCK), self._decode(self._socket.recv())

    def send(self, receiver: bytes, message: object) -> None:
        self._socket.send(receiver, zmq.SNDMORE)
        self._socket.send(_pack(message))


class ClientSocket:
    """This is a child's end of the link to its parent. It connects again by itself.

    Heartbeats keep a firewall from forgetting a quiet connection, and after three unanswered ones it is replaced.
    """

    def __init__(self, network: Network, parent: Address, kinds: Any, *, heartbeat_seconds: int = 0) -> None:
        self._decode, self._socket = msgpack.Decoder(kinds).decode, network.open(zmq.DEALER)
        self._socket.curve_publickey, self._socket.curve_secretkey = network.child_keys
        self._socket.curve_serverkey, self._socket.ipv6 = network.parent_keys[0], ":" in parent.host
        self._socket.reconnect_ivl, self._socket.reconnect_ivl_max = 20, 500
        if heartbeat_seconds:
            self._socket.heartbeat_ivl = heartbeat_seconds * 1000
            self._socket.heartbeat_timeout = heartbeat_seconds * 3000
        self._socket.monitor("inproc://line", zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED)
        self._monitor = network.open(zmq.PAIR)
        self._monitor.connect("inproc://line")
        self._socket.connect(parent.endpoint)
        self.is_connected = False

    def has_reconnected(self, ready: dict[Any, int]) -> bool:
        if self._monitor not in ready:
            return False
        for event, _ in _waiting_at(self._monitor):
            self.is_connected = memoryview(event)[:2].cast("H")[0] == zmq.EVENT_HANDSHAKE_SUCCEEDED
        return self.is_connected

    def read(self, ready: dict[Any, int]) -> Iterator[Any]:
        with contextlib.suppress(zmq.Again):
            while self._socket in ready:
                yield self._decode(self._socket.recv(zmq.NOBLOCK))

    def send(self, message: object) -> None:
        self._socket.send(_pack(message))


def _waiting_at(source: "zmq.Socket[bytes]") -> Iterator[list[bytes]]:
    with contextlib.suppress(zmq.Again):
        while True:
            yield source.recv_multipart(zmq.NOBLOCK)


def _key_pair(key: str, role: str) -> tuple[bytes, bytes]:
    secret: bytes = z85.encode(hmac.digest(key.encode(), role.encode(), hashlib.sha256))
    return zmq.curve_public(secret), secret
