"""Runs a replica that has no image."""

import subprocess
from collections.abc import Callable
from typing import Any, NoReturn

from allot_agent.errands.replica import Replica
from allot_agent.errands.runtimes.base import Runtime
from allot_agent.errands.workspace import imports
from allot_agent.supervisor import child


class Process(Runtime):
    """Runs the job's command as a plain process of its owner's Unix account."""

    title, sees_host_files = "a plain process", True

    def check_workdir(self, replica: Replica) -> None:
        with replica.as_its_owner():
            child.enter_workdir(replica.launch)

    def exec_job(self, replica: Replica, env: dict[str, str]) -> NoReturn:
        child.switch_to(replica.account, 1)
        child.enter_workdir(replica.launch)
        child.execute(imports.command_in_the_snapshot(replica) if replica.launch["snapshot"] else replica.command, env)

    def start_in_job(
        self, replica: Replica, command: list[str], env: Callable[[], dict[str, str]], term: str | None, **streams: Any
    ) -> "subprocess.Popen[bytes]":
        return replica.start_as_owner(command, env() | ({"TERM": term} if term else {}), **streams)
