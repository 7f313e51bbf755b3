"""Starts and ends the process that keeps a host's workers and managers alive."""

import contextlib
import subprocess
import sys

import msgspec

from allot_ensemble.processes.hosts import Host
from allot_ensemble.processes.spawner import kill_marked

SUPERVISOR_IS_GONE = (
    "The ensemble's processes have ended before its tasks. Mend any fault that is named above, and run it again."
)


class HostSupervisorHandle:
    """This is the handle on a host's supervisor, for the process that started it."""

    def __init__(self, host: Host) -> None:
        """Starts the supervisor.

        Outside a job it has a session of its own, so that it can clear up after the death of a whole group.
        """
        self._marks = [node.mark for node in host.nodes]
        command = [sys.executable, "-P", "-m", "allot_ensemble.processes.host_supervisor"]
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, bufsize=0, start_new_session=not host.is_in_a_job
        )
        assert self.process.stdin
        self.process.stdin.write(msgspec.json.encode(host) + b"\n")

    def close(self, patience: float | None = 0) -> int:
        """Waits `patience` seconds for the supervisor, has it kill what is left, and returns its exit code."""
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(patience)
        finally:
            assert self.process.stdin
            self.process.stdin.close()
        if (code := self.process.wait()) < 0:
            kill_marked(self._marks)
        return code
