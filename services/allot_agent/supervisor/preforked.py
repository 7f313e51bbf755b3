"""Forks the process that will become the job before there is a job, since a fork would delay the start."""

import os
import signal
import socket

from allot_agent.supervisor.child import exec_job, warm_up

HANDLED = (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
"""The signals that the supervisor handles."""

_NOT_AT_DEFAULT = {*HANDLED, *(each for each in signal.valid_signals() if signal.getsignal(each) is signal.SIG_IGN)}


class PreforkedChild:
    """This is the supervisor's handle on that process.

    The job writes to `output`, and `error_pipe` closes empty when its program has started.
    """

    def __init__(self, *not_inherited: int) -> None:
        self.output, output = os.pipe()
        self.error_pipe, error_pipe = os.pipe()
        self._requests, requests = socket.socketpair(type=socket.SOCK_SEQPACKET)
        # Held back until the child has dropped our handlers, so that an early stop is not swallowed.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        self.pid = os.fork()
        if self.pid == 0:
            try:
                for descriptor in (*not_inherited, self.output, self.error_pipe, self._requests.fileno()):
                    os.close(descriptor)
                _wait_for_a_job(requests, output, error_pipe)
            finally:
                os._exit(0)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        os.close(output)
        os.close(error_pipe)
        requests.close()

    def dismiss(self) -> None:
        for descriptor in (self.output, self.error_pipe, self._requests.detach()):
            os.close(descriptor)

    def launch(self, folder: str, variables_file: int) -> None:
        """Has the child become the replica in that folder.

        Raises `ConnectionError` if it was killed while it waited.
        """
        with self._requests:
            socket.send_fds(self._requests, [os.fsencode(folder)], [variables_file])


def _wait_for_a_job(requests: socket.socket, output: int, error_pipe: int) -> None:
    """Waits in the child for a replica, and becomes it. Returns if the supervisor ends without one."""
    signal.set_wakeup_fd(-1)
    for number in _NOT_AT_DEFAULT:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    os.setsid()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(output, 1)
    os.dup2(output, 2)
    warm_up()
    folder, descriptors, _, _ = socket.recv_fds(requests, 2**16, 1)
    if folder:
        os.set_inheritable(descriptors[0], False)
        exec_job(os.fsdecode(folder), output, error_pipe, descriptors[0])
