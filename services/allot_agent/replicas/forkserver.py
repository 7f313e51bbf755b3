"""Starts the fork server, a small process from which supervisors are forked, and sends it the agent's requests."""

import os
import re
import socket
import subprocess
from pathlib import Path

from allot_agent.replicas import systemd
from allot_agent.supervisor.boot import FORKSERVER, command_for

_PATIENCE_SECONDS = 5
_FOR_ERRANDS = re.compile(r"(LD_LIBRARY_|PYTHON)?PATH|HOME|(?i:\w+_proxy)|(SSL_CERT|XDG|CONTAINERS|DOCKER)_\w+")


class ForkServer:
    """This is the agent's handle on the fork server, which it starts again if that has died."""

    def __init__(self, data_dir: Path) -> None:
        self._data_dir = data_dir
        self._open()

    def fork(self, folder: Path, control: int, bell: int, variables_file: int) -> None:
        """Asks for a supervisor for the replica in that folder.

        If none comes of it, the `bell` pipe closes as if one had died.
        """
        try:
            socket.send_fds(self._requests, [os.fsencode(folder)], [control, bell, variables_file])
        except OSError:
            self._process.kill()
            self.close()
            self._open()
            socket.send_fds(self._requests, [os.fsencode(folder)], [control, bell, variables_file])

    def close(self) -> None:
        """Ends the fork server. The supervisors that it has forked live on."""
        self._requests.close()
        try:
            self._process.wait(_PATIENCE_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def _open(self) -> None:
        systemd.delegate_cgroups()
        self._requests, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._requests.settimeout(_PATIENCE_SECONDS)
        with theirs, (self._data_dir / "supervisors.log").open("ab") as log:
            self._process = subprocess.Popen(
                # The folder is there for whoever reads the list of processes.
                [*command_for(FORKSERVER), str(self._data_dir)],
                stdin=theirs.fileno(),
                stdout=log,
                stderr=log,
                cwd="/",
                env={"PATH": os.defpath}
                | {name: value for name, value in os.environ.items() if _FOR_ERRANDS.fullmatch(name)},
                start_new_session=True,
            )
