"""Chooses a Slurm job's clusters: those of its partitions that have its features, its type of GPU and its nodes."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from allot_api.admission.slurm.names import SiteNames
from allot_api.infra.site_cache import UNKNOWN, Inventory
from allot_core.api.model import MILLI, Resources, Shape
from allot_core.api.units import listed
from allot_protocol.jobs.specs import JobSpec, SlurmRequest
from allot_protocol.settings.slurm import PartitionSpec
from allot_protocol.slurm import refusals
from allot_protocol.slurm.constraints import clusters_meeting
from allot_protocol.slurm.geometry import NodeKind
from allot_protocol.slurm.refusals import SlurmRefusalError
from allot_store.repositories import filtered_shape


class Choice(NamedTuple):
    """The partitions in which a job may run, and its clusters among theirs."""

    partitions: dict[str, PartitionSpec]
    clusters: list[str]


def choose(
    names: SiteNames, inventory: Inventory, spec: JobSpec, record: SlurmRequest, apt: set[str], preferred: set[str]
) -> Choice:
    """Returns where a job may run. `apt` are the clusters with its type of GPU.

    A job that names no partition gets the default one, or the first that suits it if that does not. There it keeps to
    the `preferred` clusters if it can.
    """
    if record.constraint:
        apt = clusters_meeting(record.constraint, apt, names.having)
    apt = apt.intersection(spec.clusters or apt)
    with_nodes = apt.intersection(map(inventory.cluster_of.get, spec.nodelist)) if spec.nodelist else apt
    named = [name.strip() for name in (record.partition or "").split(",") if name.strip()]
    offered = {name: names.partition(name) for name in named or (names.default_partition, *names.partitions)}
    for wanted in [with_nodes] if named else [with_nodes & preferred, with_nodes]:
        if found := {name: each for name, each in offered.items() if wanted.intersection(names.clusters_of(each))}:
            found = found if named else dict([next(iter(found.items()))])
            clusters = (name for each in found.values() for name in names.clusters_of(each) if name in wanted)
            return Choice(found, [*dict.fromkeys(clusters)])
    others = [name for name, each in names.partitions.items() if with_nodes.intersection(names.clusters_of(each))]
    remedy = f"Use --partition with {listed(others)}." if others else "`sinfo -o '%P %f %G %N'` shows what each has."
    where = " or ".join(named) or "the site"
    if any(apt.intersection(names.clusters_of(each)) for each in offered.values()):
        raise SlurmRefusalError(refusals.NODES_ELSEWHERE, "partition", f"No node of its list is in {where}.", remedy)
    cause = f"No node of {where} has the features and the type of GPU that the job asks for, or is in its reservation."
    raise SlurmRefusalError(refusals.HARDWARE, "partition", cause, remedy)


def node_kinds(inventory: Inventory, spec: JobSpec, clusters: Sequence[str], mig: str | None) -> list[NodeKind]:
    """Returns the kinds of node that a job may use. For a job of MIG instances, one such instance counts as the GPU."""
    usable = inventory.narrowed_to(filtered_shape(spec)).nodes
    one = Shape(0, mig=mig) if mig else Shape(1)
    return [
        NodeKind(
            min(1, kind.units_of(mig)) if mig else kind.gpus,
            None if kind.millicpus == UNKNOWN else kind.millicpus // MILLI,
            None if kind.memory == UNKNOWN else kind.memory // 2**20,
            one.need(kind).millicpus / MILLI,
            nodes,
        )
        for kind, nodes in sum((usable[name] for name in clusters), Counter[Resources]()).items()
    ]
