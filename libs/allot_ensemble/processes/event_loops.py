"""Runs the event loops of a worker's process and of a manager's."""

import signal
import socket
import sys
import time

import zmq

from allot_ensemble.processes.hosts import Host, Node
from allot_ensemble.processes.links import ToChildren, ToParent
from allot_ensemble.processes.open_files import describe_shortage, room_for_tasks
from allot_ensemble.processes.rendezvous import ProcessSpec, RunConfig
from allot_ensemble.processes.running_tasks import RunningTaskTable
from allot_ensemble.processes.signals import Signals
from allot_ensemble.processes.sockets import Network, ServerSocket
from allot_ensemble.processes.spawner import Spawner
from allot_ensemble.processes.task_runner import GRACE, TaskRunner
from allot_ensemble.tasks import Ending, Result
from allot_ensemble.tree.manager import Manager
from allot_ensemble.tree.messages import Stop, Upward
from allot_ensemble.tree.worker import Worker

_KILLED = 128 + signal.SIGKILL


def serve_as_manager(host: Host, config: RunConfig, spec: ProcessSpec, listener: socket.socket) -> None:
    """Runs a manager until it is told to stop.

    It goes on through the job's stop signal, to carry its workers' last results.
    """
    Signals(host.stop_signals)
    network, manager = Network(host.key), Manager(spec.index, spec.place, config.allocation, config.settings)
    server = ServerSocket(network, listener, Upward)
    children, parent = ToChildren(server, manager), ToParent(network, spec.parent, manager)
    has_ended = False
    while not has_ended:
        ready, now = network.wait(manager.wake_at - time.monotonic()), time.monotonic()
        for sender, message in server.read(ready):
            children.handle_message(sender, message, now)
        for message in parent.read(ready, now):
            children.stop(message) if isinstance(message, Stop) else manager.apply_batch(message)
        children.send_batches(now)
        has_ended = parent.report(now) and manager.is_stopping
    network.close()


class WorkerLoop:
    """Connects a worker's state machine to its parent's socket and to the processes of its tasks."""

    def __init__(
        self, host: Host, node: Node, config: RunConfig, spec: ProcessSpec, task_table: RunningTaskTable
    ) -> None:
        self._host, self._network, self._now = host, Network(host.key), time.monotonic()
        self._signals = Signals(host.stop_signals, [signal.SIGCHLD])
        spawner = Spawner(node, host.own_address())
        most_tasks = room_for_tasks(node)
        if most_tasks < config.allocation.cpus and node is host.nodes[0]:
            print(describe_shortage(node, most_tasks), file=sys.stderr, flush=True)
        self._worker = Worker(spec.index, node.number, config.allocation, spawner.meet, most_tasks)
        self._runner = TaskRunner(node.number, config, spawner, task_table, self._finished, most_tasks)
        self._parent = ToParent(self._network, spec.parent, self._worker)
        self._events = self._runner.events.fileno()
        for fd in (self._signals.fd, self._events):
            self._network.poller.register(fd, zmq.POLLIN)
        self._stop: Stop | None = None
        ending = Ending.CRASHED if len(casualties := task_table.wipe()) == 1 else Ending.CAUGHT_IN_A_CRASH
        for number in casualties:
            self._finished(Result(number, _KILLED, time.time(), time.time(), node.number, ending=ending))

    def run(self) -> bool:
        """Runs tasks until it is stopped. Returns True if its parent stopped it, and False if a signal did."""
        while not (self._stop or self._signals.stopped_by):
            self._turn()
        self._worker.is_stopping = True
        self._parent.report(self._now)
        self._runner.stop(self._now, is_signalled=self._stop.is_signalled if self._stop else self._host.is_in_a_job)
        self._network.close(at_once=not self._parent.is_attached)
        self._wait_for_tasks()
        return self._stop is not None

    def _turn(self) -> None:
        worker, runner = self._worker, self._runner
        ready = self._network.wait(min(worker.wake_at, runner.wake_at) - time.monotonic())
        self._now = now = time.monotonic()
        if self._events in ready:
            runner.read()
        if self._signals.fd in ready:
            self._signals.clear()
            runner.reap()
        runner.enforce_timeouts(now)
        for message in self._parent.read(ready, now):
            if isinstance(message, Stop):
                self._stop = message
                return
            for number in worker.apply_batch(message, now):
                runner.end_early(number, Ending.WITHDRAWN, now)
        while not self._signals.stopped_by and (slots := worker.take_starts(now)):
            for slot in slots:
                runner.start(slot, now)
        self._parent.report(now)

    def _finished(self, result: Result) -> bool:
        """Passes a result on, and returns whether it counts.

        A task that ends after the stop signal has not finished, whatever its exit code.
        """
        if counts := not self._signals.stopped_by:
            self._worker.finished(result, self._now)
        return counts

    def _wait_for_tasks(self) -> None:
        poller, runner, idle_since = zmq.Poller(), self._runner, time.monotonic()
        for fd in (self._signals.fd, self._events):
            poller.register(fd, zmq.POLLIN)
        while runner.has_processes and time.monotonic() < idle_since + GRACE:
            runner.dismiss_idle()
            poller.poll(100)
            self._signals.clear()
            runner.read()
            runner.reap()
            runner.enforce_timeouts(time.monotonic())
            idle_since = time.monotonic() if runner.are_any else idle_since
