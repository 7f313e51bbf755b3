"""Builds the variables and files with which a launcher, such as torchrun, finds the other replicas of its job."""

import math
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from allot_agent.replicas.interfaces import gloo_interface
from allot_protocol.runtime.launchers import launcher_variables, process_variables
from allot_protocol.wire.messages import Launch

_HOOKS = {
    name: Path(__file__).with_name("hooks").joinpath(name).read_text()
    for name in ("sitecustomize.py", "allot_launchers.py", "allot_renaming.py")
}
_LONGEST_HOST_LIST = 60_000  # Docker passes no variable over 64 KiB, and Linux none over 128 KiB.
_ENSEMBLE = ["allot", "ensemble", "replica"]


class Rendezvous(NamedTuple):
    """Holds what one replica is given so that it finds the others."""

    variables: dict[str, str]
    """The launchers' variables. The job's own variables win over these."""
    files: dict[str, str]
    """The text of each file, by its path. They are written as the job's owner before it starts."""


def rendezvous(launch: Launch, attempt: int, replica: int, port: int, job_dir: Path) -> Rendezvous:
    hosts, gpus = launch.hosts or [launch.master_address], len(launch.gpus)
    # A cut-off attempt may share the folder with its replacement.
    hooks, hostfile = job_dir / ".allot-hooks", job_dir / f".allot-hostfile-{attempt}"
    files = {str(hooks / name): text for name, text in _HOOKS.items()}
    files[str(hostfile)] = "".join(f"{host} slots={count * max(1, gpus)}\n" for host, count in Counter(hosts).items())

    variables = launcher_variables(launch.master_address, port, replica, launch.replicas, gpus)
    variables |= {"ALLOT_HOSTFILE": str(hostfile), "ALLOT_PYTHON_HOOKS": str(hooks)} | _for_stopping(launch)
    if len(listed := ",".join(hosts)) <= _LONGEST_HOST_LIST:
        variables["ALLOT_HOSTS"] = listed
    if not launch.image:  # It would hide the image's own.
        variables["PYTHONPATH"] = str(hooks)
    if launch.replicas > 1 and launch.command[: len(_ENSEMBLE)] != _ENSEMBLE:  # Its tasks are runs of their own.
        variables |= process_variables(replica, launch.replicas, gpus)
    return Rendezvous(variables | interface_variables(launch, replica), files)


def interface_variables(launch: Launch, replica: int) -> dict[str, str]:
    """Returns the variable that keeps Gloo from listening on loopback, where it would."""
    interface = launch.hosts and gloo_interface(launch.hosts, replica)
    return {"GLOO_SOCKET_IFNAME": interface} if interface else {}


def _for_stopping(launch: Launch) -> dict[str, str]:
    """Returns the variables that make torchrun stop gracefully.

    It would give its workers only 30 seconds, and would die of a signal that is not on its list.
    """
    variables = {"TORCH_ELASTIC_SHUTDOWN_TIMEOUT": str(max(1, math.ceil(launch.grace_ms / 1000)))}
    if launch.stop_signal.startswith("SIGUSR"):
        variables["PET_SIGNALS_TO_HANDLE"] = f"SIGTERM,SIGINT,SIGHUP,SIGQUIT,{launch.stop_signal}"
    return variables
