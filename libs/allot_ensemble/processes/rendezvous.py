"""Holds the messages with which the tree is built: each node registers with the root, and learns what to run."""

import os
import sys
from pathlib import Path

from msgspec import Struct

from allot_ensemble.processes.sockets import Address
from allot_ensemble.tasks import Allocation
from allot_ensemble.tree.layout import TreeNode, lay_out
from allot_ensemble.tree.settings import Settings


class NodeInfo(Struct):
    """Describes one node to the root."""

    number: int
    name: str
    cpus: int
    gpus: int
    address: Address
    """The address at which a manager on this node would listen."""


class Registration(Struct, array_like=True, tag="present"):
    """This is a host's first message to the root, which lists its nodes."""

    members: list[NodeInfo]


class ProcessSpec(Struct):
    """Describes a worker or a manager that is to run on a node: its place in the tree, and its parent's address."""

    place: TreeNode
    index: int
    parent: Address


class Python(Struct):
    """Names the root's Python and its search path, so that a function finds on every node what it imports."""

    executable: str
    path: list[str]


class RunConfig(Struct):
    """Holds what all the processes of one ensemble must agree on."""

    allocation: Allocation
    settings: Settings
    python: Python
    out: str | None
    """The folder of the results. Functions have none."""


class Assignment(Struct, array_like=True, tag="assignment"):
    """This is the root's answer to a registration, which tells a host which processes to run."""

    config: RunConfig
    processes: list[ProcessSpec]


class Shutdown(Struct, array_like=True, tag="dismissed"):
    """Tells a host that no further ensemble will be run in this job."""


def config_for(members: list[NodeInfo], settings: Settings, out: Path | None) -> RunConfig:
    """Builds the ensemble's configuration, in which nodes that differ are all used like the smallest.

    Paths inside the job's own folder are made relative, since that may be elsewhere on each node.
    """
    allocation = Allocation(len(members), min(each.cpus for each in members), min(each.gpus for each in members))
    here = Path.cwd()
    path = [os.path.relpath(each or ".") if (here / each).is_relative_to(here) else each for each in map(str, sys.path)]
    return RunConfig(allocation, settings, Python(sys.executable, path), None if out is None else str(out))


def processes_by_node(
    members: list[NodeInfo], settings: Settings, root: Address
) -> dict[int | None, list[ProcessSpec]]:
    addresses = {None: root} | {member.number: member.address for member in members}
    processes: dict[int | None, list[ProcessSpec]] = {member.number: [] for member in members}
    for parent, index, place in lay_out(len(members), settings.fan_out, settings.depth).below():
        processes[place.home].append(ProcessSpec(place, index, addresses[parent.home]))
    return processes
