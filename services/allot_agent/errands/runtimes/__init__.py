"""The ways to run a replica's command: as a plain process, or in a container. A new one is a line in `BY_PROGRAM`."""

from pathlib import Path
from typing import Any

from allot_agent.errands.runtimes.apptainer import Apptainer
from allot_agent.errands.runtimes.base import Runtime
from allot_agent.errands.runtimes.engines import Docker, Podman
from allot_agent.errands.runtimes.process import Process
from allot_agent.supervisor.child import LaunchError
from allot_protocol.base.images import is_a_file

BY_PROGRAM: dict[str, type[Runtime]] = {"podman": Podman, "docker": Docker, "apptainer": Apptainer}
"""An agent uses the first that its host has."""


def runtime_of(launch: dict[str, Any]) -> Runtime:
    if not (container := launch["container"]):
        return Process("")
    if not container["engine"]:
        lacking = "no Apptainer" if is_a_file(container["image"]) else "no Podman, Docker or Apptainer"
        raise LaunchError(f"the node has {lacking}; ask an admin, or leave out the image")
    return run_by(container["engine"])


def run_by(program: str) -> Runtime:
    """One of another name is taken to have Docker's options, as nerdctl has."""
    return BY_PROGRAM.get(Path(program).name, Docker)(program)
