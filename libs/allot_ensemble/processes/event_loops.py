"""The loops of a worker's process and of a manager's."""

import signal
import socket
import sys
import time

import zmq

from allot_ensemble.processes.hosts import Host, Node
from allot_ensemble.processes.links import ToChildren, ToParent
from allot_ensemble.processes.open_files import describe_shortage, room_for_tasks
from allot_ensemble.processes.rendezvous import Charter, Post
from allot_ensemble.processes.running_tasks import Slate
from allot_ensemble.processes.signals import Signals
from allot_ensemble.processes.sockets import Door, Network
from allot_ensemble.processes.spawner import Programs
from allot_ensemble.processes.task_runner import GRACE, Runs
from allot_ensemble.tasks import Ending, Result
from allot_ensemble.tree.manager import Manager
from allot_ensemble.tree.messages import Stop, Upward
from allot_ensemble.tree.worker import Worker

_KILLED = 128 + signal.SIGKILL


def serve_as_manager(host: Host, charter: Charter, post: Post, listener: socket.socket) -> None:
    """It goes on through the job's stop signal, to carry its workers' last results."""
    Signals(host.stop_signals)
    network, manager = Network(host.key), Manager(post.index, post.place, charter.allocation, charter.settings)
    door = Door(network, listener, Upward)
    children, parent = ToChildren(door, manager), ToParent(network, post.parent, manager)
    has_ended = False
    while not has_ended:
        ready, now = network.wait(manager.wake_at - time.monotonic()), time.monotonic()
        for sender, message in door.read(ready):
            children.hear(sender, message, now)
        for message in parent.read(ready, now):
            children.stop(message) if isinstance(message, Stop) else manager.obey(message)
        children.send_batches(now)
        has_ended = parent.report(now) and manager.is_stopping
    network.close()


class WorkerLoop:
    def __init__(self, host: Host, node: Node, charter: Charter, post: Post, slate: Slate) -> None:
        self._host, self._network, self._now = host, Network(host.key), time.monotonic()
        self._signals = Signals(host.stop_signals, [signal.SIGCHLD])
        programs = Programs(node, host.own_address())
        most_tasks = room_for_tasks(node)
        if most_tasks < charter.allocation.cpus and node is host.nodes[0]:
            print(describe_shortage(node, most_tasks), file=sys.stderr, flush=True)
        self._worker = Worker(post.index, node.number, charter.allocation, programs.meet, most_tasks)
        self._runs = Runs(node.number, charter, programs, slate, self._finished, most_tasks)
        self._parent = ToParent(self._network, post.parent, self._worker)
        self._events = self._runs.events.fileno()
        for fd in (self._signals.fd, self._events):
            self._network.poller.register(fd, zmq.POLLIN)
        self._stop: Stop | None = None
        ending = Ending.CRASHED if len(casualties := slate.wipe()) == 1 else Ending.CAUGHT_IN_A_CRASH
        for number in casualties:
            self._finished(Result(number, _KILLED, time.time(), time.time(), node.number, ending=ending))

    def run(self) -> bool:
        """Returns whether its parent told it to stop."""
        while not (self._stop or self._signals.stopped_by):
            self._turn()
        self._worker.is_stopping = True
        self._parent.report(self._now)
        self._runs.stop(self._now, is_signalled=self._stop.is_signalled if self._stop else self._host.is_in_a_job)
        self._network.close(at_once=not self._parent.is_attached)
        self._wait_for_tasks()
        return self._stop is not None

    def _turn(self) -> None:
        worker, runs = self._worker, self._runs
        ready = self._network.wait(min(worker.wake_at, runs.wake_at) - time.monotonic())
        self._now = now = time.monotonic()
        if self._events in ready:
            runs.read()
        if self._signals.fd in ready:
            self._signals.clear()
            runs.reap()
        runs.ring_alarms(now)
        for message in self._parent.read(ready, now):
            if isinstance(message, Stop):
                self._stop = message
                return
            for number in worker.obey(message, now):
                runs.end_early(number, Ending.WITHDRAWN, now)
        while not self._signals.stopped_by and (seats := worker.take_starts(now)):
            for seat in seats:
                runs.start(seat, now)
        self._parent.report(now)

    def _finished(self, result: Result) -> bool:
        """A task that ends after the stop signal has not finished, whatever its exit code."""
        if counts := not self._signals.stopped_by:
            self._worker.finished(result, self._now)
        return counts

    def _wait_for_tasks(self) -> None:
        poller, runs, idle_since = zmq.Poller(), self._runs, time.monotonic()
        for fd in (self._signals.fd, self._events):
            poller.register(fd, zmq.POLLIN)
        while runs.has_processes and time.monotonic() < idle_since + GRACE:
            runs.dismiss_idle()
            poller.poll(100)
            self._signals.clear()
            runs.read()
            runs.reap()
            runs.ring_alarms(time.monotonic())
            idle_since = time.monotonic() if runs.are_any else idle_since
