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
from allot_ensemble.processes.rendezvous import Assignment, Charter, Dismissed, Member, Post, Present
from allot_ensemble.processes.running_tasks import Slate
from allot_ensemble.processes.signals import Signals
from allot_ensemble.processes.sockets import Address, Line, Network, listen
from allot_ensemble.processes.spawner import kill_marked

_DONE, _BROKEN, _SIGNALLED = 0, 1, 2
_LIFELINE = 0
_PR_SET_PDEATHSIG = 1
_TIME_FOR_MANAGERS = 2


class _Duty:
    """A post, and what passes from each of its processes to the next."""

    def __init__(self, post: Post, node: Node, listener: socket.socket) -> None:
        self.post, self.node, self.listener, self.slate = post, node, listener, Slate(node.cpus)
        self.is_worker = not post.place.children


class Warden:
    def __init__(self, host: Host, signals: Signals) -> None:
        self._host, self._signals, self._address = host, signals, host.own_address()
        self._duties: dict[int, _Duty] = {}

    def serve(self) -> int | None:
        """One ensemble. Returns an exit code if no other is to follow."""
        with contextlib.ExitStack() as stack:
            nodes = {node.number: node for node in self._host.nodes}
            # These stay open here, so a manager's successor has its address, and its children find it by themselves.
            listeners = {number: stack.enter_context(listen(Address(self._address, 0))) for number in nodes}
            if not isinstance(assignment := self._answer_roll_call(listeners), Assignment):
                return _SIGNALLED if self._signals.stopped_by else _DONE
            duties = [_Duty(post, nodes[home := post.place.home or 0], listeners[home]) for post in assignment.posts]
            stack.callback(self._clear_away, duties)
            for duty in duties:
                self._start(duty, assignment.charter)
            return self._watch(assignment.charter)

    def _answer_roll_call(self, listeners: dict[int, socket.socket]) -> Assignment | Dismissed | None:
        addresses = {number: Address(self._address, each.getsockname()[1]) for number, each in listeners.items()}
        members = [Member(n.number, n.name, n.cpus, len(n.gpus), addresses[n.number]) for n in self._host.nodes]
        network, answer = Network(self._host.key), None
        line = Line(network, self._host.root, Assignment | Dismissed)
        for fd in (_LIFELINE, self._signals.fd):
            network.poller.register(fd, zmq.POLLIN)
        while not (answer or self._signals.stopped_by or _LIFELINE in (ready := network.wait(1))):
            self._signals.clear()
            if line.has_reconnected(ready):
                line.send(Present(members))
            answer = next(line.read(ready), None)
        network.close(at_once=True)  # No thread may be left, since this process forks.
        return answer

    def _watch(self, charter: Charter) -> int | None:
        worked_at = time.monotonic()
        while self._duties and time.monotonic() < worked_at + _TIME_FOR_MANAGERS:
            if _LIFELINE in select.select([_LIFELINE, self._signals.fd], [], [], 0.5)[0]:
                return _DONE
            self._signals.clear()
            if any(duty.is_worker for duty in self._duties.values()):
                worked_at = time.monotonic()
            while self._duties and (ended := os.waitpid(-1, os.WNOHANG))[0]:
                duty, code = self._duties.pop(ended[0]), os.waitstatus_to_exitcode(ended[1])
                if code == _BROKEN:
                    return _BROKEN
                if code != _DONE and not self._signals.stopped_by:
                    self._replace(duty, charter)
        return _SIGNALLED if self._signals.stopped_by else None if self._host.is_in_a_job else _DONE

    def _replace(self, duty: _Duty, charter: Charter) -> None:
        loss = "Its tasks run again" if duty.is_worker else "No task is affected"
        print(f"The {_role(duty)} on {duty.node.name} died, and is replaced. {loss}.", file=sys.stderr, flush=True)
        duty.slate.kill_all()
        while duty.is_worker and kill_marked([duty.node.mark]):
            time.sleep(0.01)
        self._start(duty, charter)

    def _start(self, duty: _Duty, charter: Charter) -> None:
        # Until the child has handlers of its own, a signal would be noted in its copy of ours.
        signal.pthread_sigmask(signal.SIG_BLOCK, self._host.stop_signals)
        if not (pid := os.fork()):
            self._become(duty, charter)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, self._host.stop_signals)
        self._duties[pid] = duty

    def _become(self, duty: _Duty, charter: Charter) -> NoReturn:
        code = _BROKEN
        try:
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
            Path("/proc/self/comm").write_text(f"allot-{_role(duty)}")
            os.dup2(os.open(os.devnull, os.O_RDONLY), _LIFELINE)
            if duty.is_worker:
                was_told = WorkerLoop(self._host, duty.node, charter, duty.post, duty.slate).run()
                code = _DONE if was_told else _SIGNALLED
            else:
                serve_as_manager(self._host, charter, duty.post, duty.listener)
                code = _DONE
        except OrphanedError:
            print(f"The {_role(duty)} on {duty.node.name} cannot reach {duty.post.parent.endpoint}.", file=sys.stderr)
        except EnsembleError as error:
            print(error, file=sys.stderr)
        except BaseException:
            traceback.print_exc()
        finally:
            sys.stderr.flush()
            os._exit(code)

    def _clear_away(self, duties: list[_Duty]) -> None:
        for pid in self._duties:
            os.kill(pid, signal.SIGKILL)
        while self._duties:
            os.waitpid(self._duties.popitem()[0], 0)
        for duty in duties:
            duty.slate.kill_all()
        kill_marked([node.mark for node in self._host.nodes])


def _role(duty: _Duty) -> str:
    return "worker" if duty.is_worker else "manager"


def main() -> int:
    host = msgspec.json.decode(sys.stdin.buffer.readline(), type=Host)
    allow_many_files()
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    warden = Warden(host, Signals(host.stop_signals, [signal.SIGCHLD]))
    while (code := warden.serve()) is None:
        pass
    return code


if __name__ == "__main__":
    sys.exit(main())
