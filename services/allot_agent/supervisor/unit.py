"""This is the main process of the systemd unit that holds the jobs. At a shutdown it has them stop with their grace."""

import contextlib
import signal
import time

from allot_agent.supervisor.boot import FORKSERVER
from allot_agent.supervisor.linux import processes
from allot_agent.supervisor.linux.cgroup import Cgroup


def main() -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    signal.sigwait([signal.SIGTERM])
    for pid in _supervisors():
        processes.send(pid, signal.SIGTERM)
    while _supervisors():
        time.sleep(0.1)


def _supervisors() -> list[int]:
    found = []
    for pid in Cgroup.of_supervisors().processes():
        with contextlib.suppress(OSError), open(f"/proc/{pid}/cmdline", "rb") as file:
            found += [pid] if FORKSERVER.encode() in file.read() else []
    return found
