"""Starts one of the launcher's child processes with a log of its own, and plans its restart if it dies."""

import ctypes
import os
import signal
import socket
import subprocess
import time
from pathlib import Path

from allot_protocol.base.backoff import growing_pauses

_PR_SET_PDEATHSIG = 1
_FIRST_PAUSE, _LONGEST_PAUSE, _YOUNG = 0.25, 30, 10
_libc = ctypes.CDLL(None)


class Child:
    """This is one service, agent or Redis server that the launcher runs."""

    def __init__(
        self,
        name: str,
        command: list[str],
        folder: Path,
        env: dict[str, str],
        listener: socket.socket | None = None,
    ) -> None:
        self.name, self._command, self._folder = name, command, folder
        self.log = folder / "logs" / f"{name}.log"
        self._health = folder / "logs" / f".{name}.healthy"
        self._descriptors = [listener.fileno()] if listener else []
        inherited = {key: value for key, value in os.environ.items() if not key.startswith("ALLOT_")}
        self._env = inherited | env | {"ALLOT_HEALTH_FILE": str(self._health)}
        if listener:
            self._env["ALLOT_LISTEN_FD"] = str(listener.fileno())
        self._process: subprocess.Popen[bytes] | None = None
        self._started_at, self._pauses = 0.0, growing_pauses(_FIRST_PAUSE, 2, _LONGEST_PAUSE)
        self.restart_at: float | None = None

    def start(self) -> None:
        """Starts the process in a session of its own, so that Ctrl-C reaches only the launcher, which stops things in
        order.
        """
        self.log.parent.mkdir(exist_ok=True)
        self._health.unlink(missing_ok=True)
        self._started_at, self.restart_at = time.monotonic(), None
        with self.log.open("ab") as log:
            self._process = subprocess.Popen(
                self._command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self._folder,
                env=self._env,
                pass_fds=self._descriptors,
                start_new_session=True,
                preexec_fn=_die_with_parent,
            )

    @property
    def is_running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    @property
    def was_rejected(self) -> bool:
        return self._process is not None and self._process.poll() == os.EX_NOPERM

    @property
    def is_healthy(self) -> bool:
        return self._health.exists()

    @property
    def last_log_line(self) -> str:
        with self.log.open("rb") as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - 2000))
            return (
                log.read().decode(errors="replace").strip().rpartition("\n")[2].removeprefix("allot: ").rstrip(".")
                + "."
            )

    def plan_restart(self) -> float:
        """Sets the time of the restart, and returns the pause until then.

        That doubles while the child keeps dying young.
        """
        if time.monotonic() - self._started_at > _YOUNG:
            self._pauses = growing_pauses(_FIRST_PAUSE, 2, _LONGEST_PAUSE)
        self.restart_at = time.monotonic() + (pause := next(self._pauses))
        return pause

    def send(self, number: signal.Signals) -> None:
        if self._process:
            self._process.send_signal(number)

    def wait_or_kill(self, deadline: float) -> None:
        if self._process:
            try:
                self._process.wait(max(0, deadline - time.monotonic()))
            except subprocess.TimeoutExpired:
                self._process.kill()
                self._process.wait()


def _die_with_parent() -> None:
    """Has the child die with the launcher, even after `kill -9`.

    Supervisors live on, and the next start adopts them.
    """
    _libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
