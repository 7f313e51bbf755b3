"""Keeps a host's workers and managers alive, and leaves nothing of them behind.

It reads its `Host` from standard input, and kills everything when that is closed.
"""

import contextlib
import ctypes
import os
import select
import signal
import socket
import sys
import time
import traceback
from pathlib import Path
from typing import NoReturn

import msgspec
import zmq

from allot_ensemble.errors import EnsembleError
from allot_ensemble.processes.event_loops import WorkerLoop, serve_as_manager
from allot_ensemble.processes.hosts import Host, Node
from allot_ensemble.processes.links import OrphanedError
from allot_ensemble.processes.open_files import allow_many_files
from allot_ensemble.processes.rendezvous import Assignment, NodeInfo, ProcessSpec, Registration, RunConfig, Shutdown
from allot_ensemble.processes.running_tasks import RunningTaskTable
from allot_ensemble.processes.signals import Signals
from allot_ensemble.processes.sockets import Address, ClientSocket, Network, listen
from allot_ensemble.processes.spawner import kill_marked

_DONE, _BROKEN, _SIGNALLED = 0, 1, 2
_PARENT_PIPE = 0
_PR_SET_PDEATHSIG = 1
_TIME_FOR_MANAGERS = 2


class _ManagedProcess:
    """Stands for one worker or manager, and holds what passes from each of its processes to the next."""

    def __init__(self, spec: ProcessSpec, node: Node, listener: socket.socket) -> None:
        self.spec, self.node, self.listener, self.task_table = spec, node, listener, RunningTaskTable(node.cpus)
        self.is_worker = not spec.place.children


class HostSupervisor:
    """Registers a host's nodes with the root, forks their workers and managers, and replaces any that die."""

    def __init__(self, host: Host, signals: Signals) -> None:
        self._host, self._signals, self._address = host, signals, host.own_address()
        self._by_pid: dict[int, _ManagedProcess] = {}

    def serve(self) -> int | None:
        """Serves one ensemble. Returns an exit code if no other is to follow."""
        with contextlib.ExitStack() as stack:
            nodes = {node.number: node for node in self._host.nodes}
            # These stay open here, so a manager's successor has its address, and its children find it by themselves.
            listeners = {number: stack.enter_context(listen(Address(self._address, 0))) for number in nodes}
            if not isinstance(assignment := self._register(listeners), Assignment):
                return _SIGNALLED if self._signals.stopped_by else _DONE
            all_managed = [
                _ManagedProcess(spec, nodes[home := spec.place.home or 0], listeners[home])
                for spec in assignment.processes
            ]
            stack.callback(self._clear_away, all_managed)
            for managed in all_managed:
                self._start(managed, assignment.config)
            return self._watch(assignment.config)

    def _register(self, listeners: dict[int, socket.socket]) -> Assignment | Shutdown | None:
        addresses = {number: Address(self._address, each.getsockname()[1]) for number, each in listeners.items()}
        members = [NodeInfo(n.number, n.name, n.cpus, len(n.gpus), addresses[n.number]) for n in self._host.nodes]
        network, answer = Network(self._host.key), None
        client = ClientSocket(network, self._host.root, Assignment | Shutdown)
        for fd in (_PARENT_PIPE, self._signals.fd):
            network.poller.register(fd, zmq.POLLIN)
        while not (answer or self._signals.stopped_by or _PARENT_PIPE in (ready := network.wait(1))):
            self._signals.clear()
            if client.has_reconnected(ready):
                client.send(Registration(members))
            answer = next(client.read(ready), None)
        network.close(at_once=True)  # No thread may be left, since this process forks.
        return answer

    def _watch(self, config: RunConfig) -> int | None:
        worked_at = time.monotonic()
        while self._by_pid and time.monotonic() < worked_at + _TIME_FOR_MANAGERS:
            if _PARENT_PIPE in select.select([_PARENT_PIPE, self._signals.fd], [], [], 0.5)[0]:
                return _DONE
            self._signals.clear()
            if any(managed.is_worker for managed in self._by_pid.values()):
                worked_at = time.monotonic()
            while self._by_pid and (ended := os.waitpid(-1, os.WNOHANG))[0]:
                managed, code = self._by_pid.pop(ended[0]), os.waitstatus_to_exitcode(ended[1])
                if code == _BROKEN:
                    return _BROKEN
                if code != _DONE and not self._signals.stopped_by:
                    self._replace(managed, config)
        return _SIGNALLED if self._signals.stopped_by else None if self._host.is_in_a_job else _DONE

    def _replace(self, managed: _ManagedProcess, config: RunConfig) -> None:
        loss = "Its tasks run again" if managed.is_worker else "No task is affected"
        print(
            f"The {_role(managed)} on {managed.node.name} died, and is replaced. {loss}.", file=sys.stderr, flush=True
        )
        managed.task_table.kill_all()
        while managed.is_worker and kill_marked([managed.node.mark]):
            time.sleep(0.01)
        self._start(managed, config)

    def _start(self, managed: _ManagedProcess, config: RunConfig) -> None:
        # Until the child has handlers of its own, a signal would be noted in its copy of ours.
        signal.pthread_sigmask(signal.SIG_BLOCK, self._host.stop_signals)
        if not (pid := os.fork()):
            self._become(managed, config)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, self._host.stop_signals)
        self._by_pid[pid] = managed

    def _become(self, managed: _ManagedProcess, config: RunConfig) -> NoReturn:
        code = _BROKEN
        try:
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
            Path("/proc/self/comm").write_text(f"allot-{_role(managed)}")
            os.dup2(os.open(os.devnull, os.O_RDONLY), _PARENT_PIPE)
            if managed.is_worker:
                was_told = WorkerLoop(self._host, managed.node, config, managed.spec, managed.task_table).run()
                code = _DONE if was_told else _SIGNALLED
            else:
                serve_as_manager(self._host, config, managed.spec, managed.listener)
                code = _DONE
        except OrphanedError:
            print(
                f"The {_role(managed)} on {managed.node.name} cannot reach {managed.spec.parent.endpoint}.",
                file=sys.stderr,
            )
        except EnsembleError as error:
            print(error, file=sys.stderr)
        except BaseException:
            traceback.print_exc()
        finally:
            sys.stderr.flush()
            os._exit(code)

    def _clear_away(self, all_managed: list[_ManagedProcess]) -> None:
        for pid in self._by_pid:
            os.kill(pid, signal.SIGKILL)
        while self._by_pid:
            os.waitpid(self._by_pid.popitem()[0], 0)
        for managed in all_managed:
            managed.task_table.kill_all()
        kill_marked([node.mark for node in self._host.nodes])


def _role(managed: _ManagedProcess) -> str:
    return "worker" if managed.is_worker else "manager"


def main() -> int:
    host = msgspec.json.decode(sys.stdin.buffer.readline(), type=Host)
    allow_many_files()
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    supervisor = HostSupervisor(host, Signals(host.stop_signals, [signal.SIGCHLD]))
    while (code := supervisor.serve()) is None:
        pass
    return code


if __name__ == "__main__":
    sys.exit(main())
