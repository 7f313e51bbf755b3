"""Chooses a step's nodes, CPUs and GPUs among its job's, and deals its tasks out to those nodes."""

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from allot_protocol.wire.steps import MOST_TASKS_ON_A_NODE, NodeInfo, Shape, Share

_NO_SUCH_NODES = "Requested node configuration is not available"
_TOO_FEW_GPUS = "Invalid generic resource (gres) specification"


class NeverFitsError(Exception):
    """The step would not fit even if no other ran. The message is Slurm's."""


class _Free(NamedTuple):
    node: NodeInfo
    cpus: list[int]
    gpus: list[int]
    memory: int


def settle(shape: Shape, nodes: Sequence[NodeInfo]) -> Shape:
    """Returns the shape with its CPUs for each task decided. Raises `NeverFitsError`."""
    names = {each.name for each in nodes}
    if not names.issuperset(shape.nodelist) or not set(shape.exclude).isdisjoint(shape.nodelist):
        raise NeverFitsError(_NO_SUCH_NODES)
    for cpus in [shape.cpus_per_task] if shape.cpus_per_task else [shape.usual_cpus_per_task, 1]:
        if place(settled := replace(shape, cpus_per_task=cpus), nodes, []):
            return settled
    without_memory = replace(settled, mem=0, mem_per_cpu=0, mem_per_gpu=0)
    if place(without_memory, nodes, []):
        raise NeverFitsError("Memory required by task is not available")
    if place(replace(without_memory, gpus=None, gpus_per_node=None, gpus_per_task=None), nodes, []):
        raise NeverFitsError(_TOO_FEW_GPUS)
    if len(_allowed(shape, nodes)) < (shape.min_nodes or 1):
        raise NeverFitsError(_NO_SUCH_NODES)
    if shape.overcommit:
        raise NeverFitsError(f"Task count specification invalid: a node takes at most {MOST_TASKS_ON_A_NODE} tasks")
    raise NeverFitsError("More processors requested than permitted")


def place(shape: Shape, nodes: Sequence[NodeInfo], held: Iterable[Share]) -> list[Share] | None:
    """Returns the step's share of each of its nodes, or None if it does not fit beside what other steps hold."""
    taken: dict[int, list[Share]] = {}
    for share in () if shape.overlap else held:
        taken.setdefault(share.node, []).append(share)
    free = {each.node: _free_on(each, taken.get(each.node, [])) for each in _allowed(shape, nodes)}
    room = {node: tasks for node, each in free.items() if (tasks := _room(shape, each))}
    required = {each.node for each in nodes if each.name in shape.nodelist}
    if not required <= room.keys():
        return None
    idle_first, roomy_first = (sorted(room, key=taken.__contains__), sorted(room, key=lambda node: -room[node]))
    for preferred in (idle_first, roomy_first):
        ordered = sorted(preferred, key=lambda node: node not in required)
        for count in _node_counts(shape, len(free), len(room), len(required)):
            chosen = [free[node] for node in sorted(ordered[:count])]
            if (ranks := _deal(shape, chosen, room)) and (shares := _shares(shape, chosen, ranks)):
                return shares
    return None


def _distribution(shape: Shape, tasks: int, nodes: int) -> str:
    return shape.distribution or ("block" if tasks > nodes else "cyclic")


def _allowed(shape: Shape, nodes: Sequence[NodeInfo]) -> list[NodeInfo]:
    return [each for each in nodes[shape.relative :] if each.name not in shape.exclude]


def _free_on(node: NodeInfo, shares: list[Share]) -> _Free:
    cpus = set(range(node.cpus)).difference(*(each.cpus for each in shares))
    gpus = set(range(node.gpus)).difference(*(each.gpus for each in shares))
    return _Free(node, sorted(cpus), sorted(gpus), node.memory - sum(each.memory for each in shares))


def _names_gpus(shape: Shape) -> bool:
    return (shape.gpus, shape.gpus_per_node, shape.gpus_per_task) != (None, None, None)


def _room(shape: Shape, free: _Free) -> int:
    """Returns how many of the step's tasks a node can take now.

    A step that is not exact takes all the job's CPUs there, and one that names no GPUs takes all of those.
    """
    if len(free.cpus) < (1 if shape.exact else free.node.cpus) or free.memory < shape.mem:
        return 0
    fewest_gpus = max(shape.gpus_per_node or 0, bool(shape.gpus)) if _names_gpus(shape) else free.node.gpus
    if len(free.gpus) < fewest_gpus:
        return 0
    limits = [MOST_TASKS_ON_A_NODE, shape.ntasks_per_node or MOST_TASKS_ON_A_NODE]
    limits += [] if shape.overcommit else [len(free.cpus) // (shape.cpus_per_task or 1)]
    limits += [len(free.gpus) // shape.gpus_per_task] if shape.gpus_per_task else []
    return min(limits)


def _node_counts(shape: Shape, allowed: int, usable: int, required: int) -> Iterable[int]:
    """Returns the numbers of nodes to try: the most of a range first, or else the fewest that hold the tasks."""
    most = min(usable, shape.ntasks or usable)
    if shape.distribution == "arbitrary":
        return [required]
    if shape.min_nodes:
        return range(
            min(most, max(shape.max_nodes or shape.min_nodes, required)), max(shape.min_nodes, required) - 1, -1
        )
    if shape.max_nodes:
        count = max(1, required, min(shape.max_nodes, allowed, shape.ntasks or allowed))
        return [count] * (count <= usable)
    if shape.ntasks:
        return range(max(1, required), most + 1)
    return [required] if required else [allowed] * (0 < usable == allowed)


def _deal(shape: Shape, chosen: list[_Free], room: dict[int, int]) -> list[list[int]] | None:
    """Returns the ranks on each of the nodes, or None if they cannot hold all the tasks."""
    limits = [room[each.node.node] for each in chosen]
    if shape.distribution == "arbitrary":
        places = {each.node.name: place for place, each in enumerate(chosen)}
        order = [places[name] for name in shape.nodelist]
        if any(count > limits[place] for place, count in Counter(order).items()):
            return None
    else:
        if not len(chosen) <= (tasks := shape.ntasks or _tasks_on(shape, chosen)) <= sum(limits):
            return None
        # Even overcommitted tasks go first to where there are CPUs.
        with_cpus = [min(limit, max(1, len(each.cpus))) for each, limit in zip(chosen, limits, strict=True)]
        counts = _spread(tasks, limits, _spread(min(tasks, sum(with_cpus)), with_cpus))
        order = _order(_distribution(shape, tasks, len(chosen)), counts, with_cpus, shape.plane)
    ranks: list[list[int]] = [[] for _ in chosen]
    for rank, place in enumerate(order):
        ranks[place].append(rank)
    return ranks


def _tasks_on(shape: Shape, chosen: list[_Free]) -> int:
    """Returns the number of tasks of a step that does not give it."""
    if shape.ntasks_per_gpu:
        gpus = shape.gpus or sum(shape.gpus_per_node or each.node.gpus for each in chosen)
        return max(len(chosen), gpus * shape.ntasks_per_gpu)
    if shape.gpus and shape.gpus_per_task:
        return max(len(chosen), shape.gpus // shape.gpus_per_task)
    return len(chosen) * (shape.ntasks_per_node or 1)


def _spread(total: int, limits: list[int], begun: list[int] | None = None, at_a_time: int = 1) -> list[int]:
    """Hands things to each node in turn, up to its limit, until `total` are given or all nodes are full."""
    counts = list(begun or [0] * len(limits))
    left = min(total, sum(limits)) - sum(counts)
    while left > 0:
        for place, limit in enumerate(limits):
            counts[place] += (more := max(0, min(at_a_time, limit - counts[place], left)))
            left -= more
    return counts


def _order(distribution: str, counts: list[int], with_cpus: list[int], plane: int) -> list[int]:
    """Returns the node of each rank, given the number of tasks on each node."""
    if distribution == "block":
        return [place for place, count in enumerate(counts) for _ in range(count)]
    size = plane if distribution == "plane" else 1
    if size > 1 and sum(counts) <= sum(with_cpus) and all(in_planes := _spread(sum(counts), with_cpus, None, size)):
        counts = in_planes
    rounds = itertools.product(range(0, max(counts), size), enumerate(counts))
    return [place for done, (place, count) in rounds for _ in range(max(0, min(size, count - done)))]


def _shares(shape: Shape, chosen: list[_Free], ranks: list[list[int]]) -> list[Share] | None:
    fewest = [max(shape.gpus_per_node or 0, len(own) * (shape.gpus_per_task or 0)) for own in ranks]
    gpus_on_nodes = _spread(shape.gpus or 0, [len(each.gpus) for each in chosen], fewest)
    shares = []
    for free, own, asked in zip(chosen, ranks, gpus_on_nodes, strict=True):
        gpus = asked if _names_gpus(shape) else free.node.gpus
        cpus = max(len(own) * (shape.cpus_per_task or 1), gpus * shape.cpus_per_gpu)
        cpus = min(cpus, len(free.cpus)) if shape.overcommit else cpus
        memory = max(shape.mem, cpus * shape.mem_per_cpu, gpus * shape.mem_per_gpu)
        if cpus > len(free.cpus) or memory > free.memory:
            return None
        given = free.cpus[:cpus] if shape.exact else free.cpus
        shares.append(Share(free.node.node, free.node.name, own, given, free.gpus[:gpus], memory))
    return shares if sum(gpus_on_nodes) >= (shape.gpus or 0) else None
