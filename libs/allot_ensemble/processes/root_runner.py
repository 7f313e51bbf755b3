"""Runs the root of the tree on real sockets. A file of tasks and an executor both drive it."""

import os
import time
from collections.abc import Callable
from pathlib import Path

import zmq
from msgspec.structs import replace

from allot_ensemble.errors import EnsembleError
from allot_ensemble.processes.host_supervisor_handle import SUPERVISOR_IS_GONE, HostSupervisorHandle
from allot_ensemble.processes.hosts import Host
from allot_ensemble.processes.links import ToChildren
from allot_ensemble.processes.open_files import allow_many_files, check_room_for
from allot_ensemble.processes.rendezvous import Assignment, NodeInfo, Registration, config_for, processes_by_node
from allot_ensemble.processes.signals import Signals
from allot_ensemble.processes.sockets import Address, Network, ServerSocket, listen
from allot_ensemble.processes.task_runner import GRACE
from allot_ensemble.tasks import Outcome, Task
from allot_ensemble.tree.messages import Stop, Upward
from allot_ensemble.tree.root import Root
from allot_ensemble.tree.settings import Settings

_TIME_FOR_LAST_RESULTS = 3


def open_root_socket(host: Host) -> tuple[Network, ServerSocket]:
    allow_many_files()
    check_room_for(host)
    try:
        listener = listen(host.root)
    except OSError as error:
        cause = f"The root cannot listen on port {host.root.port} ({error.strerror})."
        raise EnsembleError(f"{cause} A job runs one ensemble at a time: shut the other down first.") from None
    return (network := Network(host.key)), ServerSocket(network, listener, Upward | Registration)


class RootRunner:
    """Owns the root and its sockets, and outside a job starts the nodes too. It may pass from one thread to another."""

    root: Root
    names: list[str]
    _children: ToChildren

    def __init__(self, host: Host) -> None:
        self._network, self._server = open_root_socket(host)
        self._host = replace(host, root=Address(host.root.host, self._server.port))
        self._supervisor = None if host.is_in_a_job else HostSupervisorHandle(self._host)
        self._wakeup = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        self._network.poller.register(self._wakeup, zmq.POLLIN)
        self._signals: Signals | None = None
        self._has_stopped = False

    def wake_on(self, signals: Signals) -> None:
        self._signals = signals
        self._network.poller.register(signals.fd, zmq.POLLIN)

    def wake(self) -> None:
        """Makes the current `turn` return at once. Any thread may call it."""
        os.eventfd_write(self._wakeup, 1)

    def wait_for_nodes(
        self,
        settings: Settings,
        out: Path | None,
        *,
        gives_up: Callable[[], object] = lambda: False,
        is_wanted: Callable[[Task], bool] | None = None,
    ) -> bool:
        """Waits for every node to register, and then builds the tree. Returns False if `gives_up` said so first."""
        registered: dict[int, tuple[bytes, NodeInfo]] = {}
        while len(registered) < self._host.all_nodes:
            for sender, message in self._server.read(self._wait(1)):
                if isinstance(message, Registration):
                    registered |= {member.number: (sender, member) for member in message.members}
                else:
                    self._server.send(sender, Stop())  # It has missed the end of an earlier ensemble.
            if gives_up():
                return False
        members = [registered[number][1] for number in range(len(registered))]
        config, processes = config_for(members, settings, out), processes_by_node(members, settings, self._host.root)
        assignments = {sender: Assignment(config, []) for sender, _ in registered.values()}
        for number, (sender, _) in registered.items():
            assignments[sender].processes += processes[number]
        for sender, assignment in assignments.items():
            self._server.send(sender, assignment)
        self.root, self.names = Root(config.allocation, settings, is_wanted), [member.name for member in members]
        self._children = ToChildren(self._server, self.root)
        return True

    def turn(self, patience: float) -> list[Outcome]:
        """Sends what is due, and waits for news. Store the outcomes before the next turn."""
        self._children.send_batches(now := time.monotonic())
        ready, now = self._wait(min(patience, self.root.wake_at - now)), time.monotonic()
        for sender, message in self._server.read(ready):
            if not isinstance(message, Registration):
                self._children.handle_message(sender, message, now)
        return self.root.take_outcomes()

    def stop(self, *, is_signalled: bool = False) -> list[Outcome]:
        """Stops the tree, and returns the outcomes that were still on their way."""
        self._children.stop(Stop(is_signalled))
        outcomes, deadline, self._has_stopped = [], time.monotonic() + _TIME_FOR_LAST_RESULTS, True
        while not self.root.has_stopped and time.monotonic() < deadline:
            outcomes += self.turn(0.1)
        return outcomes

    def close(self) -> None:
        if self._supervisor:
            self._supervisor.close(2 * GRACE if self._has_stopped else 0)
        self._network.close(at_once=self._supervisor is not None)
        os.close(self._wakeup)

    def _wait(self, seconds: float) -> dict[object, int]:
        if self._wakeup in (ready := self._network.wait(seconds)):
            os.eventfd_read(self._wakeup)
        if self._signals and self._signals.fd in ready:
            self._signals.clear()
        if not (ready or self._has_stopped) and self._supervisor and self._supervisor.process.poll() is not None:
            raise EnsembleError(SUPERVISOR_IS_GONE)
        return ready
