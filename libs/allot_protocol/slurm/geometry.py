"""Turns the nodes, tasks, CPUs, GPUs and memory that a Slurm job asks for into replicas, one for each node.

Replicas are alike. So tasks are spread evenly, and each node is given what the fullest one needs.
"""

from collections.abc import Sequence
from typing import NamedTuple

from allot_protocol.slurm import refusals
from allot_protocol.slurm.fields import MOST_NODES, SlurmFields
from allot_protocol.slurm.gres import GpuRequest
from allot_protocol.slurm.layout import cpus_for
from allot_protocol.slurm.refusals import SlurmRefusalError


class NodeKind(NamedTuple):
    """The hardware of some nodes that the job may use. What is None is not known, since no such node has joined."""

    gpus: int
    cpus: int | None
    mib: int | None
    cpus_with_a_gpu: float = 0
    """The CPUs that come with each GPU at no further charge."""
    nodes: int = MOST_NODES


class MemoryDefaults(NamedTuple):
    """The MiB that the site gives a job which names no memory."""

    per_cpu: int | None = None
    per_gpu: int | None = None


class Geometry(NamedTuple):
    """The replicas of a Slurm job. CPUs or memory that are None are the usual part of the node."""

    tasks: list[int]
    """The number of tasks on each node."""
    fewest_nodes: int
    gpus: int
    cpus: int | None
    mib: int | None
    notices: list[str]
    apt_nodes: int
    """The number of nodes that could each hold one of its replicas."""


class _Need(NamedTuple):
    tasks: int
    gpus: int
    cpus: int
    mib: int | None

    def fits(self, kind: NodeKind) -> bool:
        pairs = ((self.gpus, kind.gpus), (self.cpus, kind.cpus), (self.mib, kind.mib))
        return all(have is None or (want or 0) <= have for want, have in pairs)


def geometry_of(
    record: SlurmFields, gpus: GpuRequest, kinds: Sequence[NodeKind], defaults: MemoryDefaults, listed_nodes: int = 0
) -> Geometry:
    """Returns the fewest nodes that hold the job, and what it takes of each. `listed_nodes` counts its `--nodelist`.

    A job that fits nowhere still gets a geometry, so that admission can say which resource is short.
    """
    request = _Request(record, gpus, defaults)
    fewest, most = request.range_of_nodes(listed_nodes)
    if request.ntasks or request.gpus.total:
        counts = range(fewest, max(fewest, min(most, sum(kind.nodes for kind in kinds))) + 1)
        fewest = most = next((nodes for nodes in counts if any(map(request.need(nodes).fits, kinds))), counts[-1])
    need = request.need(most)
    apt = [kind for kind in kinds if need.fits(kind)]
    apt_nodes = sum(kind.nodes for kind in apt)
    whole_cpus = min((kind.cpus for kind in apt if kind.cpus), default=need.cpus)
    if request.ntasks:
        tasks = [request.ntasks // most + (node < request.ntasks % most) for node in range(most)]
    elif request.per_node or gpus.per_task or record.ntasks_per_gpu or record.overcommit:
        tasks = [need.tasks] * most
    else:
        # With no number of tasks, Slurm counts as many as the CPUs hold, and mpirun starts that many.
        tasks = [(whole_cpus if record.exclusive else need.cpus) // (record.cpus_per_task or 1)] * most
    if record.exclusive:
        # As in Slurm, it has all of the node's GPUs. Admission keeps it to nodes that have equally many.
        all_gpus, mib = min((kind.gpus for kind in apt), default=need.gpus), request.named_mib(need.cpus, need.gpus)
        is_per_cpu = record.mem_per_cpu and apt
        cpus = None if apt else need.cpus
        return Geometry(tasks, fewest, all_gpus, cpus, None if is_per_cpu else mib, request.notices, apt_nodes)
    if (wanted := request.gpus.total or gpus.per_task * sum(tasks)) and wanted < need.gpus * most:
        request.notices.append(
            f"The job gets {need.gpus} GPUs on each of its {most} nodes, since those are alike. "
            f"It is charged for {need.gpus * most} GPUs, and not for {wanted}."
        )
    wants_all = 0 in (record.mem, record.mem_per_cpu, record.mem_per_gpu)
    mib = min((kind.mib for kind in apt if kind.mib), default=None) if wants_all else need.mib
    return Geometry(tasks, fewest, need.gpus, _cpus(record, need, apt), mib, request.notices, apt_nodes)


def _cpus(record: SlurmFields, need: _Need, apt: list[NodeKind]) -> int | None:
    """Leaves a job that names no CPUs its GPUs' part of the node, which costs nothing and which it may count on."""
    is_named = record.cpus_per_task or record.cpus_per_gpu or record.mincpus
    is_enough = need.cpus == 1 or (apt and all(need.cpus <= need.gpus * kind.cpus_with_a_gpu for kind in apt))
    return None if is_enough and not is_named else need.cpus


class _Request:
    """What a job asks for, with the totals that follow from its other numbers."""

    def __init__(self, record: SlurmFields, gpus: GpuRequest, defaults: MemoryDefaults) -> None:
        self._record, self._defaults, self.gpus = record, defaults, gpus
        self.ntasks, self.per_node = record.ntasks or 0, record.ntasks_per_node or 0
        self.notices: list[str] = []
        if record.cpus_per_task and record.cpus_per_gpu:
            raise _contradiction("cpus_per_gpu", "--cpus-per-gpu and --cpus-per-task each set its CPUs.", "Keep one.")
        if gpus.per_task:
            self._follow_gpus_per_task()
        elif record.ntasks_per_gpu:
            self._follow_tasks_per_gpu(record.ntasks_per_gpu)
        if record.mem_per_gpu and not any(self.gpus[1:]):
            raise _contradiction("mem_per_gpu", "It gives --mem-per-gpu, and asks for no GPU.", "Use --mem.")

    def _follow_gpus_per_task(self) -> None:
        _, total, per_node, per_task = self.gpus
        if self._record.ntasks_per_gpu:
            raise _contradiction("ntasks_per_gpu", "It gives both --ntasks-per-gpu and --gpus-per-task.", "Keep one.")
        if total and (total % per_task or self.ntasks not in (0, total // per_task)):
            cause = f"Its tasks with {per_task} GPUs each do not come to --gpus={total}."
            raise _contradiction("gpus_per_task", cause, "Leave --gpus out.")
        self.ntasks = self.ntasks or total // per_task
        if per_node and (per_node < per_task or self.per_node * per_task > per_node):
            cause = f"The tasks of one node with {per_task} GPUs each need more than its {per_node}."
            raise _contradiction("gpus_per_task", cause, "Give the GPUs for each task, or those for each node.")
        self.per_node = self.per_node or per_node // per_task

    def _follow_tasks_per_gpu(self, per_gpu: int) -> None:
        _, total, per_node, _ = self.gpus
        if not (total or per_node or self.ntasks or self.per_node):
            raise _contradiction("ntasks_per_gpu", "--ntasks-per-gpu needs a number of GPUs or tasks.", "Give one.")
        self.ntasks, self.per_node = self.ntasks or total * per_gpu, self.per_node or per_node * per_gpu
        if not (total or per_node):
            on_a_node = 0 if self.ntasks else _share(self.per_node, per_gpu)
            self.gpus = self.gpus._replace(total=_share(self.ntasks, per_gpu), per_node=on_a_node)

    def range_of_nodes(self, listed: int) -> tuple[int, int]:
        record, (_, total, per_node, _) = self._record, self.gpus
        fewest = record.nodes or min(listed, self.ntasks or listed) or 1
        is_open = (self.ntasks or total) and not record.nodes
        most = min(record.max_nodes or (MOST_NODES if is_open else fewest), listed or MOST_NODES, MOST_NODES)
        if record.max_nodes and record.max_nodes < fewest:
            cause = f"The range {fewest}-{record.max_nodes} runs backwards."
            raise SlurmRefusalError(refusals.NODE_COUNT, "nodes", cause, "Put its lower end first.")
        if 0 < self.ntasks < fewest:
            self.notices.append(f"The job gets one node for each of its {self.ntasks} tasks, and not {fewest} nodes.")
            fewest = self.ntasks
        if 0 < listed < fewest:
            cause = f"It asks for {fewest} nodes, and runs only on the {listed} of its --nodelist."
            raise SlurmRefusalError(refusals.NODE_COUNT, "nodes", cause, "List them all, or use --exclude.")
        if 0 < total < fewest:
            raise _contradiction(
                "gpus", f"--gpus={total} leaves some of its {fewest} nodes none.", "Ask for fewer nodes."
            )
        if total and per_node:
            if total % per_node or not fewest <= total // per_node <= min(most, self.ntasks or most):
                cause = f"Its nodes with {per_node} GPUs each do not come to --gpus={total}."
                raise _contradiction("gpus", cause, "Give the GPUs of the job, or those of each node.")
            fewest = most = total // per_node
        if self.ntasks and self.per_node:
            if (needed := _share(self.ntasks, self.per_node)) > most:
                cause = f"{self.ntasks} tasks at {self.per_node} to a node need {needed} nodes, and it may have {most}."
                raise SlurmRefusalError(refusals.HARDWARE, "ntasks", cause, "Change one of the three numbers.")
            fewest = max(fewest, needed)
        return fewest, max(fewest, min(most, self.ntasks or most, total or most))

    def need(self, nodes: int) -> _Need:
        """Returns what the fullest node needs, if the job has this many."""
        tasks = _share(self.ntasks, nodes) or self.per_node or 1
        gpus = self.gpus.per_node or self.gpus.per_task * tasks or _share(self.gpus.total, nodes)
        cpus = cpus_for(self._record, tasks, gpus)
        record, defaults = self._record, self._defaults
        if (record.mem, record.mem_per_cpu, record.mem_per_gpu) != (None, None, None):
            return _Need(tasks, gpus, cpus, self.named_mib(cpus, gpus))
        return _Need(tasks, gpus, cpus, gpus * (defaults.per_gpu or 0) or cpus * (defaults.per_cpu or 0) or None)

    def named_mib(self, cpus: int, gpus: int) -> int | None:
        record = self._record
        return record.mem or cpus * (record.mem_per_cpu or 0) or gpus * (record.mem_per_gpu or 0) or None


def _share(total: int, parts: int) -> int:
    """Divides, and rounds up."""
    return -(-total // parts)


def _contradiction(field: str, cause: str, remedy: str) -> SlurmRefusalError:
    return SlurmRefusalError(refusals.GRES, field, cause, remedy)
