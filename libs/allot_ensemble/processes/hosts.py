"""Describes what an ensemble has of this machine: a replica of a job, or the machine itself as one or more nodes."""

import os
import secrets
import signal
import socket
import subprocess
import sys

from msgspec import Struct, field

from allot_core.api.units import count
from allot_ensemble.errors import EnsembleError
from allot_ensemble.processes.sockets import Address, is_loopback
from allot_protocol.runtime.ensembles import KEY

MOST_LOCAL_NODES = 256
_MOST_CPUS = 4096


class Node(Struct):
    """Holds the cores and GPUs that one worker runs tasks on."""

    number: int
    name: str
    cpus: int
    cores: list[int]
    """The cores to pin tasks to. It is empty if they are not the ensemble's alone."""
    gpus: list[str]
    mark: str = field(default_factory=lambda: secrets.token_hex(8))
    """A random value that everything which its tasks start inherits in a variable, and can be found by."""


class Host(Struct):
    """Holds this machine's nodes, and the address and key with which they reach the root."""

    nodes: list[Node]
    all_nodes: int
    key: str
    root: Address
    is_in_a_job: bool

    @property
    def stop_signals(self) -> set[signal.Signals]:
        return {signal.SIGTERM, signal.Signals[os.environ.get("ALLOT_STOP_SIGNAL", "SIGTERM")]}

    def own_address(self) -> str:
        """Returns the address at which the other nodes can reach this host.

        Connecting a datagram socket sends nothing.
        """
        if self.nodes[0].number == 0:
            return self.root.host
        with socket.socket(socket.AF_INET6 if ":" in self.root.host else socket.AF_INET, socket.SOCK_DGRAM) as probe:
            probe.connect(self.root)
            return self.root.host if is_loopback(address := probe.getsockname()[0]) else str(address)


def this_replica() -> Host:
    """Describes the replica of an ensemble's job that this process runs in."""
    if KEY not in (env := os.environ):
        raise EnsembleError("This is for the replicas of an ensemble's job. Use `allot ensemble run`.")
    cores, gpus, number = sorted(os.sched_getaffinity(0)), _visible_gpus(), int(env["ALLOT_REPLICA"])
    cpus = max(1, len(gpus), int(float(env.get("ALLOT_CPUS", len(cores)))))
    # A job has a quota of CPU time and no cores of its own, unless it has them all.
    node = Node(number, env.get("ALLOT_NODE") or socket.gethostname(), cpus, cores if cpus == len(cores) else [], gpus)
    return Host(
        [node], int(env["ALLOT_REPLICAS"]), env[KEY], Address(env["MASTER_ADDR"], int(env["MASTER_PORT"])), True
    )


def this_machine(nodes: int | None = None, cpus: int | None = None, gpus: int | None = None) -> Host:
    """Splits this machine into nodes. `cpus` and `gpus` are for each node, and by default its part of what there is."""
    if sys.platform != "linux":
        raise EnsembleError("An ensemble runs only on Linux. Submit it as a job.")
    nodes = 1 if nodes is None else nodes
    if not 1 <= nodes <= MOST_LOCAL_NODES:
        raise EnsembleError(f"One machine cannot stand for {nodes:,} nodes. Give 1 to {MOST_LOCAL_NODES}.")
    cores, devices = sorted(os.sched_getaffinity(0)), [] if gpus == 0 else _visible_gpus()
    gpus = len(devices) // nodes if gpus is None else gpus
    cpus = max(1, gpus, len(cores) // nodes) if cpus is None else cpus
    if not 1 <= cpus <= _MOST_CPUS:
        raise EnsembleError(f"A node cannot have {cpus:,} cores. Give 1 to {_MOST_CPUS:,}.")
    if not 0 <= gpus * nodes <= len(devices):
        cause = f"That asks for {count(gpus * nodes, 'GPU')}, and this machine shows {len(devices)}."
        raise EnsembleError(f"{cause} Ask for fewer, or name them in CUDA_VISIBLE_DEVICES.")
    name, pinned = socket.gethostname(), cores if cpus * nodes <= len(cores) else []
    parts = [
        Node(n, f"{name}-{n}" if nodes > 1 else name, cpus, pinned[n * cpus :][:cpus], devices[n * gpus :][:gpus])
        for n in range(nodes)
    ]
    return Host(parts, nodes, secrets.token_hex(32), Address("127.0.0.1", 0), False)


def _visible_gpus() -> list[str]:
    if (named := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        try:
            query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
            named = subprocess.run(query, capture_output=True, text=True, timeout=30, check=True).stdout
        except (OSError, subprocess.SubprocessError):
            named = ""
    return [device for device in named.replace(",", " ").split() if device != "-1"]
