"""Lists the container runtimes, and gives the one that runs a replica."""

from pathlib import Path
from typing import Any

from allot_agent.errands.runtimes.apptainer import Apptainer
from allot_agent.errands.runtimes.base import Runtime
from allot_agent.errands.runtimes.engines import Docker, Podman
from allot_agent.errands.runtimes.process import Process
from allot_agent.supervisor.child import LaunchError
from allot_protocol.base.images import is_a_file

RUNTIMES: dict[str, type[Runtime]] = {
    "podman": Podman,
    "docker": Docker,
    "apptainer": Apptainer,
}
"""The container runtimes, by the name of their program. An agent uses the first one that its host has."""


def runtime_of(launch: dict[str, Any]) -> Runtime:
    """Returns the runtime of a launch record. Raises `LaunchError` if the node has none for its image."""
    if not (container := launch["container"]):
        return Process("")
    if not container["engine"]:
        lacking = titles(for_files=is_a_file(container["image"]))
        raise LaunchError(f"the node has no {lacking}; ask an admin, or leave out the image")
    return run_by(container["engine"])


def run_by(program: str) -> Runtime:
    """Returns the runtime of a program. One that is not listed is taken to have Docker's options, as nerdctl has."""
    return RUNTIMES.get(Path(program).name, Docker)(program)


def titles(*, for_files: bool = False) -> str:
    """Names the runtimes that could run an image, as in `Podman, Docker or Apptainer`."""
    *others, last = (RUNTIMES[program].title for program in programs(for_files=for_files))
    return f"{', '.join(others)} or {last}" if others else last


def programs(*, for_files: bool) -> list[str]:
    """Lists the programs of all runtimes, or of those that can run an image that is a file."""
    return [program for program, runtime in RUNTIMES.items() if runtime.runs_image_files or not for_files]
