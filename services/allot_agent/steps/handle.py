"""Starts and controls a node's step server, for the program that runs a Slurm job's replica."""

import contextlib
import json
import os
import select
import socket
import subprocess
import sys
import threading
from pathlib import Path

from allot_agent.steps.settings import Settings
from allot_protocol.slurm import step_sockets

_LONGEST_LIST_OF_CLIENTS = 4096


class StepServerHandle:
    """Listens for `srun`, and starts the server when that is first needed. Many jobs of one node never need it.

    It takes the servers' key out of `env`, so that the script does not inherit it.
    """

    def __init__(
        self,
        *,
        node: str,
        cpus: int,
        memory_mb: int,
        lead: tuple[str, int],
        commands: str,
        env: dict[str, str],
        site_url: str | None = None,
        ca_file: str | None = None,
    ) -> None:
        key, name = env.pop(step_sockets.KEY), step_sockets.new_name(env["ALLOT_JOB_ID"])
        self.variables = {step_sockets.SOCKET: name}
        self._settings = Settings(node, cpus, memory_mb, lead, commands, key, site_url, ca_file, env | self.variables)
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(f"\0{name}")
        self._listener.listen(_LONGEST_LIST_OF_CLIENTS)
        self._ours, self._theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._process: subprocess.Popen[bytes] | None = None
        self._lock, self._is_closed = threading.Lock(), False
        if self._settings.replica == 0:
            path = step_sockets.note_path(Path(env["ALLOT_CHECKPOINT_DIR"]).parent, env["ALLOT_ATTEMPT"], 0)
            with contextlib.suppress(OSError):
                path.write_text(f"{name}\n")
        if self._settings.replicas > 1:
            self._start()
        else:
            threading.Thread(target=self._start_when_called, daemon=True).start()

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    def signal(self, number: int, step: int | None = None) -> None:
        """Signals this node's tasks, of all steps or of one."""
        if self._process:
            self._tell("signal", number, step)

    def stop(self, number: int, why: str = "") -> None:
        """Gives this node's tasks the job's stop signal, and lets no further step begin.

        Call it before `srun` gets that signal, which would otherwise make it kill its tasks.
        """
        self._tell("stop", number, why)

    def wait(self, for_client: bool = False) -> int:
        """Serves until the job is stopped or its allocation is released, and returns the exit code.

        With `for_client` the allocation also ends if no `salloc` or `srun` comes to hold it.
        """
        self._tell("wait", for_client)
        self._start()
        return abs(self._process.wait()) if self._process else 0

    def close(self) -> None:
        """Ends the server. It kills the steps that are left, unless they have had the stop signal."""
        with self._lock:
            self._is_closed = True
        self._tell("close")
        if self._process:
            self._process.wait()
        for each in (self._listener, self._ours, self._theirs):
            each.close()

    def _tell(self, *words: object) -> None:
        with contextlib.suppress(OSError):
            self._ours.send(json.dumps(words).encode(), socket.MSG_NOSIGNAL)

    def _start_when_called(self) -> None:
        with contextlib.suppress(OSError, ValueError):
            select.select([self._listener], [], [])
        self._start()

    def _start(self) -> None:
        with self._lock:
            if self._process or self._is_closed:
                return
            with self._listener, self._theirs, os.fdopen(os.memfd_create("settings"), "w+") as settings:
                json.dump(self._settings, settings)
                settings.seek(0)
                passed = (self._listener.fileno(), self._theirs.fileno())
                # The job's own PYTHONPATH and LD_LIBRARY_PATH are not meant for this Python.
                command = [sys.executable, "-I", "-m", "allot_agent.steps.server", *map(str, passed)]
                env = _for_reaching_the_site(self._settings.env)
                self._process = subprocess.Popen(
                    command, stdin=settings, pass_fds=passed, cwd="/", env=env, start_new_session=True
                )


def _for_reaching_the_site(job: dict[str, str]) -> dict[str, str]:
    """Returns the agent's proxies and certificate authorities.

    The job's owner can read a server's variables, so a proxy with a password is replaced by the job's own.
    """
    names = (name for name in os.environ if name.lower().endswith("_proxy") or name.startswith("SSL_CERT_"))
    env = {name: os.environ[name] for name in names}
    for name in [name for name in env if name.lower().endswith("_proxy") and "@" in env[name]]:
        env[name] = job.get(name) or job.get(name.swapcase(), "")
    return env
