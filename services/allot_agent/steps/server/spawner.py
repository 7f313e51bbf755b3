"""Forks the steps' daemons from a process that has no threads, which is quicker than starting Python for each."""

import os
import signal
import socket
import traceback
from collections.abc import Iterable
from typing import NoReturn

from allot_agent.steps.daemon.event_loop import run_daemon
from allot_agent.steps.settings import Settings


class Spawner:
    """Make it before any thread is started. The forked process closes `others`, which are the server's own sockets."""

    def __init__(self, settings: Settings, others: Iterable[socket.socket]) -> None:
        self._requests, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        if os.fork() == 0:
            for each in (self._requests, *others):
                each.close()
            _serve(settings, theirs)
        theirs.close()

    def new_daemon(self) -> socket.socket:
        """Returns the socket of a new daemon. It reads as closed if none could be forked."""
        ours, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(self._requests, [b"+"], [theirs.fileno()])
        return ours


def _serve(settings: Settings, requests: socket.socket) -> NoReturn:
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    try:
        while descriptors := socket.recv_fds(requests, 1, 1)[1]:
            with socket.socket(fileno=descriptors[0]) as server:
                try:
                    if os.fork() == 0:
                        requests.close()
                        server.set_inheritable(False)
                        _become_a_daemon(settings, server)
                except OSError:
                    traceback.print_exc()
    finally:
        os._exit(0)


def _become_a_daemon(settings: Settings, server: socket.socket) -> NoReturn:
    try:
        run_daemon(settings, server)
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(0)
