"""Handles what the sizes of nodes mean for a Slurm job: which it may hold whole, and what a part of one costs."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from allot_api.admission.slurm.partitions import node_kinds
from allot_api.infra.site_cache import Inventory
from allot_core.api.model import MILLI, Shape, charge_rate
from allot_core.api.units import count
from allot_protocol.jobs.specs import JobSpec
from allot_protocol.slurm import refusals
from allot_protocol.slurm.geometry import Geometry, NodeKind
from allot_protocol.slurm.refusals import SlurmRefusalError
from allot_store.repositories import filtered_shape

_COSTLY = 2
"""A job is told if it is charged for this many times its GPUs, or for this many GPUs if it has less than one."""


class Alike(NamedTuple):
    """The nodes with one number of GPUs to which an exclusive job is kept."""

    gpus: int
    clusters: list[str]
    larger: list[str]
    """The nodes of those clusters that have more GPUs, which the job must exclude."""

    @property
    def notice(self) -> str:
        return (
            f"Its nodes must be alike, so with --exclusive the job runs only on those with {count(self.gpus, 'GPU')}. "
            "It gets the smallest that hold what it asks for."
        )


def alike_nodes(
    inventory: Inventory, spec: JobSpec, clusters: list[str], geometry_on: Callable[[Sequence[NodeKind]], Geometry]
) -> Alike | None:
    """Returns the smallest nodes that hold an exclusive job, or None if it could get no others anyway.

    Its replicas all have the same number of GPUs, so on a larger node it would hold some that it cannot see.
    """
    kinds = {name: node_kinds(inventory, spec, [name], None) for name in clusters}
    sizes = sorted({kind.gpus for each in kinds.values() for kind in each})
    if len(sizes) < 2:
        return None

    def holds(nodes: list[NodeKind]) -> bool:
        return (geometry := geometry_on(nodes)).apt_nodes >= geometry.fewest_nodes

    for gpus in sizes:
        if apt := [name for name in clusters if holds([kind for kind in kinds[name] if kind.gpus == gpus])]:
            rosters = (inventory.rosters[name] for name in apt)
            nodes = (node for roster in rosters for node in (*roster.joined.items(), *roster.awaited))
            allows = filtered_shape(spec).lists_allow
            larger = [name for name, kind in nodes if name and kind.gpus > gpus and allows(name)]
            others = [kind for each in kinds.values() for kind in each if kind.gpus != gpus]
            return Alike(gpus, apt, larger) if geometry_on(others).apt_nodes else None
    if any(map(holds, kinds.values())):
        cause = "With --exclusive its nodes must have equally many GPUs, and too few of those that it may use do."
        raise SlurmRefusalError(refusals.HARDWARE, "exclusive", cause, "Ask for fewer nodes, or leave --exclusive out.")
    return None


def notice_of_cost(
    inventory: Inventory, spec: JobSpec, clusters: list[str], geometry: Geometry, mig: str | None
) -> str | None:
    """Says so if a job's CPUs or memory make it cost much more than its GPUs, on whichever node it runs."""
    millicpus, memory = geometry.cpus and geometry.cpus * MILLI, geometry.mib and geometry.mib * 2**20
    shape, usable = (
        Shape(0 if mig else geometry.gpus, 1, millicpus, memory, mig),
        inventory.narrowed_to(filtered_shape(spec)),
    )
    kinds = [kind for name in clusters for kind in usable.nodes[name] if kind.covers(shape.need(kind))]
    if not kinds:
        return None
    node = min(kinds, key=lambda kind: charge_rate(shape.need(kind), kind))
    need = shape.need(node)
    if (rate := charge_rate(need, node)) < _COSTLY * max(need.milligpus, MILLI):
        return None
    what = "CPUs" if need.millicpus * node.memory >= need.memory * node.millicpus else "memory"
    return (
        f"The job takes so much of a node's {what} that it is charged for {round(rate / MILLI, 1):g} GPUs "
        f"on each node, though it gets {round(need.milligpus / MILLI, 2):g}."
    )
