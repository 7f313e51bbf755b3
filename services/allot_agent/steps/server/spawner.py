"""Forks the steps' daemons from a process that has no threads, which is quicker than starting Python for each."""

import contextlib
import os
import select
import signal
import socket
import traceback
from collections.abc import Iterable
from typing import NoReturn

from allot_agent.steps.daemon.event_loop import run_daemon
from allot_agent.steps.settings import Settings
from allot_agent.supervisor.linux import processes

_LOOK_AGAIN_SECONDS = 0.05


class Spawner:
    """Make it before any thread is started. The forked process closes `others`, which are the server's own sockets."""

    def __init__(self, settings: Settings, others: Iterable[socket.socket]) -> None:
        self._requests, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        if os.fork() == 0:
            try:
                for each in (self._requests, *others):
                    each.close()
                _Parent(settings, theirs).serve()
            finally:
                os._exit(0)
        theirs.close()

    def new_daemon(self) -> socket.socket:
        """Returns the socket of a new daemon. It reads as closed once that and all its tasks are gone."""
        ours, theirs = socket.socketpair()
        with theirs, contextlib.suppress(OSError):
            socket.send_fds(self._requests, [b"+"], [theirs.fileno()])
        return ours


class _Parent:
    """Forks the daemons, and kills the tasks of one that has died.

    It keeps each daemon's socket open until then, so that the step's GPUs are not given to the next too early.
    """

    def __init__(self, settings: Settings, requests: socket.socket) -> None:
        self._settings, self._requests = settings, requests
        self._daemons: dict[int, socket.socket] = {}
        self._of_the_dead: list[socket.socket] = []
        self._wake, self._waker = socket.socketpair()
        self._waker.setblocking(False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(self._waker.fileno(), warn_on_full_buffer=False)
        processes.adopt_orphans()

    def serve(self) -> None:
        while True:
            timeout = _LOOK_AGAIN_SECONDS if self._of_the_dead else None
            ready = select.select([self._requests, self._wake], [], [], timeout)[0]
            if self._wake in ready:
                self._wake.recv(4096)
                self._reap()
            if self._of_the_dead:
                self._kill_orphans()
            if self._requests in ready:
                if not (descriptors := socket.recv_fds(self._requests, 1, 1)[1]):
                    return
                self._fork(socket.socket(fileno=descriptors[0]))

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if (server := self._daemons.pop(ended[0], None)) and ended[1]:
                    self._of_the_dead.append(server)
                elif server:
                    server.close()

    def _kill_orphans(self) -> None:
        table, daemons = processes.table(), set(self._daemons)
        orphans = processes.descendants({os.getpid()}, table) - daemons - processes.descendants(daemons, table)
        processes.send_parents_first(orphans, signal.SIGKILL)
        while self._of_the_dead and not orphans:
            self._of_the_dead.pop().close()

    def _fork(self, server: socket.socket) -> None:
        try:
            if (pid := os.fork()) == 0:
                self._become_a_daemon(server)
            self._daemons[pid] = server
        except OSError:
            traceback.print_exc()
            server.close()

    def _become_a_daemon(self, server: socket.socket) -> NoReturn:
        try:
            signal.set_wakeup_fd(-1)
            for each in (self._requests, self._wake, self._waker, *self._daemons.values(), *self._of_the_dead):
                each.close()
            server.set_inheritable(False)
            run_daemon(self._settings, server)
            os._exit(0)
        except Exception:
            traceback.print_exc()
        finally:
            os._exit(1)
