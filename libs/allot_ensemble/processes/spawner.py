"""Starts the programs of a node's tasks on their own cores and GPUs, and finds them again if their worker dies."""

import contextlib
import functools
import os
import shutil
import signal
import socket
from pathlib import Path

from allot_ensemble.processes.hosts import Node
from allot_ensemble.tree.messages import GangAddress
from allot_ensemble.tree.worker import Slot
from allot_protocol.runtime.ensembles import KEY
from allot_protocol.runtime.launchers import launcher_variables

_MARK = "ALLOT_ENSEMBLE_WORKER"
_IGNORED_HERE = (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT, signal.SIGQUIT, signal.SIGHUP)


class Spawner:
    """Starts one node's task processes, pinned to their cores and with the variables that name their GPUs."""

    def __init__(self, node: Node, address: str) -> None:
        self._node, self._address = node, address
        self._env = {name: value for name, value in os.environ.items() if name != KEY} | {_MARK: node.mark}
        self._own_cores = os.sched_getaffinity(0)
        self._ports: dict[int, int] = {}
        self._lone_variables = functools.lru_cache(1024)(self._variables)

    def meet(self, slot: Slot) -> GangAddress:
        """Picks the address and port at which the other nodes of a gang could reach this part of it."""
        return GangAddress(slot.task.number, self._address, _free_port())

    def variables(self, slot: Slot) -> dict[str, str]:
        """Returns a task's variables.

        One on a single node gets launcher variables too, or it would try to join the job's own gang.
        """
        if slot.meeting:
            meeting = launcher_variables(
                slot.meeting.address, slot.meeting.port, slot.task.rank or 0, slot.task.nodes, len(slot.gpus)
            )
            return self._variables(len(slot.cores), slot.cores[0], *slot.gpus) | meeting
        return self._lone_variables(len(slot.cores), slot.cores[0], *slot.gpus)

    def cores_of(self, slot: Slot) -> set[int]:
        return {self._node.cores[index] for index in slot.cores} if self._node.cores else self._own_cores

    def start(self, words: list[str], slot: Slot, env: dict[str, str], files: dict[int, int]) -> int:
        """Starts a program in a process group of its own.

        `files` are the descriptors that it gets, by their numbers there.
        """
        program = (shutil.which(words[0], path=env["PATH"]) if "PATH" in env else None) or words[0]
        actions = [(os.POSIX_SPAWN_DUP2, ours, theirs) for theirs, ours in files.items()]
        env = self._env | self.variables(slot) | env
        # Pinned from its first instruction, since libraries count the cores as they load.
        if self._node.cores:
            os.sched_setaffinity(0, self.cores_of(slot))
        try:
            return os.posix_spawnp(program, words, env, file_actions=actions, setpgroup=0, setsigdef=_IGNORED_HERE)
        finally:
            if self._node.cores:
                os.sched_setaffinity(0, self._own_cores)

    def _variables(self, cpus: int, first_core: int, *gpus: int) -> dict[str, str]:
        while first_core not in self._ports:
            if (port := _free_port()) not in self._ports.values():
                self._ports[first_core] = port
        own = {"CUDA_VISIBLE_DEVICES": ",".join(self._node.gpus[index] for index in gpus), "ALLOT_CPUS": str(cpus)}
        own |= {"OMP_NUM_THREADS": self._env.get("OMP_NUM_THREADS", str(cpus))}
        return own | launcher_variables("127.0.0.1", self._ports[first_core], 0, 1, len(gpus))


def signal_group(leader: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, number)


def kill_marked(marks: list[str]) -> bool:
    """Kills what the tasks of those nodes have started, with its process groups. Returns whether there was anything."""
    wanted, found = {f"{_MARK}={mark}".encode() for mark in marks}, False
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if not wanted.isdisjoint((process / "environ").read_bytes().split(b"\0")):
                os.killpg(os.getpgid(int(process.name)), signal.SIGKILL)
                found = True
    return found


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("", 0))
        return int(probe.getsockname()[1])
