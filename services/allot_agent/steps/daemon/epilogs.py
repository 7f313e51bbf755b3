"""Runs the program of `--task-epilog` after each task, beside the daemon's other work and for a limited time."""

import math
import os
import shutil
import signal
from collections.abc import Callable

from allot_agent.supervisor.linux import processes

EPILOG_SECONDS = 10


class Epilogs:
    """Starts and times the epilogs, which the daemon reaps. `complain` prints an error."""

    def __init__(self, program: bytes | None, complain: Callable[[str], None]) -> None:
        self._program, self._complain = os.fsdecode(program or b""), complain
        self.running: dict[int, float] = {}
        """The time at which each epilog is killed, by its pid."""

    @property
    def next_deadline(self) -> float:
        return min(self.running.values(), default=math.inf)

    def start(self, env: dict[str, str], now: float) -> None:
        if not self._program:
            return
        try:
            pid = os.posix_spawn(
                shutil.which(self._program, path=env["PATH"]) or self._program,
                [self._program],
                env,
                file_actions=[(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)],
                setsid=True,
                setsigdef=signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP},
            )
        except OSError as error:
            self._complain(f"--task-epilog failed: {error.strerror}")
        else:
            self.running[pid] = now + EPILOG_SECONDS

    def kill_the_late(self, now: float) -> None:
        for pid in [pid for pid, deadline in self.running.items() if now >= deadline]:
            del self.running[pid]
            processes.send(-pid, signal.SIGKILL)
            self._complain(f"--task-epilog was killed, since it may run for only {EPILOG_SECONDS} seconds")
