"""The nodes of each partition, and how sinfo and scontrol write a node's state, features and GPUs."""

from collections.abc import Iterable

from allot.cli.slurm.reports.cells import NULL
from allot.cli.slurm.values.arrays import format_indices
from allot.cli.slurm.values.host_lists import natural_order
from allot_protocol.views.slurm import Partition, SlurmNames
from allot_protocol.views.slurm_reports import SlurmNode

_SHORT = {"allocated": "alloc", "mixed": "mix", "drained": "drain", "draining": "drng", "unknown": "unk"}


def nodes_of(partition: Partition, nodes: Iterable[SlurmNode]) -> list[SlurmNode]:
    its_own = (node for node in nodes if node.cluster in partition.clusters)
    return sorted(its_own, key=lambda node: natural_order(node.name))


def is_busy(node: SlurmNode) -> bool:
    return node.state in ("MIXED", "ALLOCATED")


def state(node: SlurmNode, *, short: bool = False) -> str:
    """Write a state in one word, as in `drained`, with a star if the node does not answer."""
    word = node.state.lower()
    if "DRAIN" in node.flags:
        word = "draining" if is_busy(node) else "drained"
    elif "MAINTENANCE" in node.flags and not is_busy(node):
        word = "maint"
    mark = "*" if "NOT_RESPONDING" in node.flags else "$" if "MAINTENANCE" in node.flags and word != "maint" else ""
    return (_SHORT.get(word, word) if short else word) + mark


def whole_state(node: SlurmNode) -> str:
    return "+".join([node.state, *node.flags])


def features(node: SlurmNode, site: SlurmNames) -> str:
    return ",".join(name for name, clusters in site.features.items() if node.cluster in clusters) or NULL


def gres_name(gpu_type: str | None) -> str:
    return f"gpu:{gpu_type}" if gpu_type else "gpu"


def gres(node: SlurmNode) -> str:
    return ",".join(f"{gres_name(each.type)}:{each.total}" for each in node.gres) or NULL


def gres_in_use(gpu_type: str | None, numbers: list[int]) -> str:
    return f"{gres_name(gpu_type)}:{len(numbers)}(IDX:{format_indices(numbers) or 'N/A'})"


def used_gres(node: SlurmNode) -> str:
    return ",".join(gres_in_use(each.type, each.used) for each in node.gres) or "gpu:0"
