"""The root with its sockets: what a file of tasks and an executor both drive."""

import os
import time
from collections.abc import Callable
from pathlib import Path

import zmq
from msgspec.structs import replace

from allot_ensemble.errors import EnsembleError
from allot_ensemble.processes.host_supervisor_handle import CREW_IS_GONE, Crew
from allot_ensemble.processes.hosts import Host
from allot_ensemble.processes.links import ToChildren
from allot_ensemble.processes.open_files import allow_many_files, check_room_for
from allot_ensemble.processes.rendezvous import Assignment, Member, Present, charter_for, posts_by_node
from allot_ensemble.processes.signals import Signals
from allot_ensemble.processes.sockets import Address, Door, Network, listen
from allot_ensemble.processes.task_runner import GRACE
from allot_ensemble.tasks import Outcome, Task
from allot_ensemble.tree.messages import Stop, Upward
from allot_ensemble.tree.root import Root
from allot_ensemble.tree.settings import Settings

_TIME_FOR_LAST_RESULTS = 3


def open_door(host: Host) -> tuple[Network, Door]:
    allow_many_files()
    check_room_for(host)
    try:
        listener = listen(host.root)
    except OSError as error:
        cause = f"The root cannot listen on port {host.root.port} ({error.strerror})."
        raise EnsembleError(f"{cause} A job runs one ensemble at a time: shut the other down first.") from None
    return (network := Network(host.key)), Door(network, listener, Upward | Present)


class Trunk:
    """Outside a job it starts the nodes too. It may pass from one thread to another."""

    root: Root
    names: list[str]
    _children: ToChildren

    def __init__(self, host: Host) -> None:
        self._network, self._door = open_door(host)
        self._host = replace(host, root=Address(host.root.host, self._door.port))
        self._crew = None if host.is_in_a_job else Crew(self._host)
        self._bell = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        self._network.poller.register(self._bell, zmq.POLLIN)
        self._signals: Signals | None = None
        self._has_stopped = False

    def wake_on(self, signals: Signals) -> None:
        self._signals = signals
        self._network.poller.register(signals.fd, zmq.POLLIN)

    def wake(self) -> None:
        """From any thread."""
        os.eventfd_write(self._bell, 1)

    def call_the_roll(
        self,
        settings: Settings,
        out: Path | None,
        *,
        gives_up: Callable[[], object] = lambda: False,
        is_wanted: Callable[[Task], bool] | None = None,
    ) -> bool:
        """Returns whether every node came."""
        present: dict[int, tuple[bytes, Member]] = {}
        while len(present) < self._host.all_nodes:
            for sender, message in self._door.read(self._wait(1)):
                if isinstance(message, Present):
                    present |= {member.number: (sender, member) for member in message.members}
                else:
                    self._door.send(sender, Stop())  # It has missed the end of an earlier ensemble.
            if gives_up():
                return False
        members = [present[number][1] for number in range(len(present))]
        charter, posts = charter_for(members, settings, out), posts_by_node(members, settings, self._host.root)
        assignments = {sender: Assignment(charter, []) for sender, _ in present.values()}
        for number, (sender, _) in present.items():
            assignments[sender].posts += posts[number]
        for sender, assignment in assignments.items():
            self._door.send(sender, assignment)
        self.root, self.names = Root(charter.allocation, settings, is_wanted), [member.name for member in members]
        self._children = ToChildren(self._door, self.root)
        return True

    def turn(self, patience: float) -> list[Outcome]:
        """Sends what is due, and waits for news. Store the outcomes before the next turn."""
        self._children.send_batches(now := time.monotonic())
        ready, now = self._wait(min(patience, self.root.wake_at - now)), time.monotonic()
        for sender, message in self._door.read(ready):
            if not isinstance(message, Present):
                self._children.hear(sender, message, now)
        return self.root.take_outcomes()

    def stop(self, *, is_signalled: bool = False) -> list[Outcome]:
        """Returns the outcomes that were still on their way."""
        self._children.stop(Stop(is_signalled))
        outcomes, deadline, self._has_stopped = [], time.monotonic() + _TIME_FOR_LAST_RESULTS, True
        while not self.root.has_stopped and time.monotonic() < deadline:
            outcomes += self.turn(0.1)
        return outcomes

    def close(self) -> None:
        if self._crew:
            self._crew.close(2 * GRACE if self._has_stopped else 0)
        self._network.close(at_once=self._crew is not None)
        os.close(self._bell)

    def _wait(self, seconds: float) -> dict[object, int]:
        if self._bell in (ready := self._network.wait(seconds)):
            os.eventfd_read(self._bell)
        if self._signals and self._signals.fd in ready:
            self._signals.clear()
        if not (ready or self._has_stopped) and self._crew and self._crew.warden.poll() is not None:
            raise EnsembleError(CREW_IS_GONE)
        return ready
