"""Joins the sockets at the two ends of a link in the tree to the state machines that use them."""

import time
from collections.abc import Iterator
from typing import Any

from allot_ensemble.processes.sockets import Address, ClientSocket, Network, ServerSocket
from allot_ensemble.tree.manager import Manager
from allot_ensemble.tree.messages import Batch, Downward, Hello, Stop, Upward
from allot_ensemble.tree.parent import Parent
from allot_ensemble.tree.worker import Worker

_ORPHANED_AFTER = 60


class OrphanedError(Exception):
    """A worker or manager has been unable to reach its parent for too long."""


class ToChildren:
    """Carries messages between a root or manager and its children."""

    def __init__(self, server: ServerSocket, machine: Parent) -> None:
        self._server, self._machine = server, machine
        self._senders: dict[int, bytes] = {}
        self._stop: Stop | None = None

    def handle_message(self, sender: bytes, message: Upward, now: float) -> None:
        if self._machine.handle_message(message, now) and isinstance(message, Hello):
            self._senders[message.child] = sender
            if self._stop:
                self._server.send(sender, self._stop)

    def send_batches(self, now: float) -> None:
        for child, batch in self._machine.batches(now):
            self._server.send(self._senders[child], batch)

    def stop(self, stop: Stop) -> None:
        self._machine.is_stopping, self._stop = True, stop
        for sender in self._senders.values():
            self._server.send(sender, stop)


class ToParent:
    """Carries messages between a worker or manager and its parent, and says hello anew after each reconnection."""

    def __init__(self, network: Network, parent: Address, machine: Manager | Worker) -> None:
        self._client, self._machine, self._must_say_hello = ClientSocket(network, parent, Downward), machine, False
        self._connected_at = time.monotonic()

    @property
    def is_attached(self) -> bool:
        return self._client.is_connected and not self._must_say_hello

    def read(self, ready: dict[Any, int], now: float) -> Iterator[Batch | Stop]:
        if self._client.is_connected:
            self._connected_at = now
        elif now > self._connected_at + _ORPHANED_AFTER:
            raise OrphanedError
        self._must_say_hello |= self._client.has_reconnected(ready)
        return self._client.read(ready)

    def report(self, now: float) -> bool:
        """Sends the report that is due, if any, and returns whether it was the last."""
        if self._must_say_hello and (hello := self._machine.hello(time.monotonic_ns())):
            self._client.send(hello)
            self._must_say_hello = False
        if report := self._machine.report(now):
            self._client.send(report)
        return bool(report and report.is_last)
