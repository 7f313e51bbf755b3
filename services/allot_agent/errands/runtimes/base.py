"""What every runtime can do."""

import abc
import subprocess
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from allot_agent.errands.replica import Replica
from allot_protocol.wire.replicas import ImageAccess


class Runtime(abc.ABC):
    def __init__(self, program: str) -> None:
        self.program = program

    def get_image(self, replica: Replica, access: ImageAccess) -> None:
        """Raises `LaunchError` if the job's image cannot be had."""
        return

    def trouble(self, gpus: Sequence[str], seconds: float) -> str | None:
        """Why it could not start a replica that has the GPUs with these UUIDs, if it could not."""
        return None

    @abc.abstractmethod
    def exec_job(self, replica: Replica, env: dict[str, str]) -> NoReturn:
        """Replaces this process, which has the agent's rights, with the job."""

    @abc.abstractmethod
    def start_in_job(
        self, replica: Replica, command: list[str], env: Callable[[], dict[str, str]], term: str | None, **streams: Any
    ) -> "subprocess.Popen[bytes]":
        """Starts a command where the job runs. `env` fetches the job's variables, and `term` names its terminal."""
