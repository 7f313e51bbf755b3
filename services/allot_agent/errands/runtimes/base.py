"""Defines the interface that every runtime implements, much like a task driver in Nomad."""

import abc
import subprocess
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NoReturn

from allot_agent.errands.replica import Replica
from allot_protocol.wire.replicas import ImageAccess


class Runtime(abc.ABC):
    """Starts a replica's command, and further commands beside it. `program` is the path of the runtime's own tool."""

    title: ClassVar[str]
    """Its name in messages."""
    is_engine: ClassVar[bool] = False
    """Whether it gives each container cgroups and a process tree of its own, and has Docker's `container` commands.

    Otherwise the job runs below its supervisor, which then sets its limits and keeps it from the other GPUs.
    """
    runs_image_files: ClassVar[bool] = False
    """Whether it runs an image that is a file, and not only those in registries."""
    own_exit_codes: ClassVar[tuple[int, ...]] = ()
    """The exit codes that may mean a failure of the runtime and not of the job. The node then checks the runtime."""
    sees_host_files: ClassVar[bool] = False
    """Whether the job runs among the host's own files, and so might import code from its snapshot's origin."""

    def __init__(self, program: str) -> None:
        self.program = program

    def get_image(self, replica: Replica, access: ImageAccess) -> None:
        """Makes the job's image available on the node. Raises `LaunchError` if that cannot be done."""
        return

    def check_workdir(self, replica: Replica) -> None:
        """Raises `LaunchError` if the job could not enter its folder, as far as that can be told before it starts."""
        return

    def trouble(self, gpus: Sequence[str], seconds: float) -> str | None:
        """Tries the runtime out.

        Returns why it could not start a replica with the GPUs of these UUIDs, or None if it could.
        """
        return None

    @abc.abstractmethod
    def exec_job(self, replica: Replica, env: dict[str, str]) -> NoReturn:
        """Replaces this process, which has the agent's rights, with the job."""

    @abc.abstractmethod
    def start_in_job(
        self, replica: Replica, command: list[str], env: Callable[[], dict[str, str]], term: str | None, **streams: Any
    ) -> "subprocess.Popen[bytes]":
        """Starts a command where the job runs. `env` fetches the job's variables, and `term` names its terminal."""
