"""Before there is a tree, each node tells the root where it is, and learns its parent and children."""

import os
import sys
from pathlib import Path

from msgspec import Struct

from allot_ensemble.processes.sockets import Address
from allot_ensemble.tasks import Allocation
from allot_ensemble.tree.layout import TreeNode, lay_out
from allot_ensemble.tree.settings import Settings


class NodeInfo(Struct):
    number: int
    name: str
    cpus: int
    gpus: int
    address: Address
    """Where a manager on it would listen."""


class Registration(Struct, array_like=True, tag="present"):
    members: list[NodeInfo]


class ProcessSpec(Struct):
    """A process that is to run on a node: a worker, or a manager."""

    place: TreeNode
    index: int
    parent: Address


class Python(Struct):
    """The root's, so that a function finds what it imports."""

    executable: str
    path: list[str]


class RunConfig(Struct):
    allocation: Allocation
    settings: Settings
    python: Python
    out: str | None
    """The folder of the results. Functions have none."""


class Assignment(Struct, array_like=True, tag="assignment"):
    config: RunConfig
    processes: list[ProcessSpec]


class Shutdown(Struct, array_like=True, tag="dismissed"):
    """No further ensemble will be run in this job."""


def config_for(members: list[NodeInfo], settings: Settings, out: Path | None) -> RunConfig:
    """Nodes that differ are all used like the smallest. A job's own folder may be elsewhere on each."""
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
