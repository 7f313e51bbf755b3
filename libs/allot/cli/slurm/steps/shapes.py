"""Works out from srun's options which part of its job a step asks for."""

import math
from collections.abc import Mapping
from pathlib import Path

from allot.cli.slurm.allocation.geometry import geometry
from allot.cli.slurm.allocation.nodes import hosts_in, hosts_of
from allot.cli.slurm.allocation.request import notify
from allot.cli.slurm.common.command_line import Given
from allot.cli.slurm.common.session import SlurmError, tell
from allot_protocol.slurm.gres import gpus_in_gres, parse_gpus
from allot_protocol.wire.steps import Shape

OF_THE_WHOLE_JOB = ("mem", "mem-per-cpu", "mem-per-gpu", "gpus", "gpus-per-node", "gpus-per-socket")
"""A step counts these only from its command line, since the variables hold what its job has."""


def shape_of(given: Given, environ: Mapping[str, str]) -> Shape:
    given = given.without(*filter(given.is_from_variable, OF_THE_WHOLE_JOB))
    if any(name in given and not given.is_from_variable(name) for name in ("gres", "gpus", "gpus-per-node")):
        given = given.without(*filter(given.is_from_variable, ("gpus-per-task", "ntasks-per-gpu")))
    asked, usual = geometry(given), environ.get("SLURM_CPUS_PER_TASK", "")
    cpus_per_task = asked.get("cpus_per_task")
    shape = Shape(
        **{name: asked[name] for name in ("ntasks", "ntasks_per_node", "ntasks_per_gpu") if name in asked},
        **{name: asked.get(name, 0) for name in ("cpus_per_gpu", "mem", "mem_per_cpu", "mem_per_gpu")},
        cpus_per_task=cpus_per_task,
        usual_cpus_per_task=max(1, int(usual[:9])) if usual.isdecimal() else 1,
        exact=bool(given["exact"] or given["exclusive"] or cpus_per_task) and not given["whole"],
        overlap=bool(given["overlap"]),
        overcommit=bool(given["overcommit"]),
        exclude=hosts_of(given, "exclude"),
        relative=given["relative"] or 0,
    )
    _count_gpus(shape, given, asked)
    _choose_distribution(shape, given, environ)
    _count_nodes(shape, given, environ)
    if given["external-launcher"]:
        shape.overlap, shape.overcommit, shape.exact, shape.gpus_per_task = True, True, False, None
    return shape


def _count_gpus(shape: Shape, given: Given, asked: Mapping[str, str]) -> None:
    try:
        for name in ("gpus", "gpus_per_node", "gpus_per_task"):
            if name in asked:
                setattr(shape, name, parse_gpus(asked[name])[1])
        if "gres" in given:
            shape.gpus_per_node = gpus_in_gres(asked["gres"])[1] if "gres" in asked else 0
    except ValueError as error:
        raise SlurmError(f"Invalid generic resource (gres) specification\n{error}") from None


def _choose_distribution(shape: Shape, given: Given, environ: Mapping[str, str]) -> None:
    kind, _, size = (given["distribution"] or "").replace(",", ":").partition(":")[0].partition("=")
    if name := given.last_of("nodelist", "nodefile"):
        shape.nodelist = hosts_of(given, name)
    elif path := environ.get("SLURM_HOSTFILE"):
        try:
            shape.nodelist, kind = hosts_in(Path(path))[: shape.ntasks], "arbitrary"
        except ValueError as error:
            raise SlurmError(f"SLURM_HOSTFILE: {error}") from None
    if kind == "plane":
        if not (size := size or environ.get("SLURM_DIST_PLANESIZE", "")).isdecimal():
            raise given.error("distribution", "give it a size, as in plane=2")
        shape.plane = max(1, int(size[:9]))
    if kind == "arbitrary" and not shape.nodelist:
        if not given.is_from_variable("distribution"):
            raise given.error("distribution", "list a node for each task with --nodelist or in SLURM_HOSTFILE")
    elif kind == "arbitrary":
        if shape.ntasks not in (None, len(shape.nodelist)) and not given.is_from_variable("ntasks"):
            raise SlurmError(f"The list of nodes has {len(shape.nodelist)} entries for {shape.ntasks} tasks.")
        shape.distribution, shape.ntasks, shape.ntasks_per_node = kind, len(shape.nodelist), None
    elif kind in ("block", "cyclic", "plane"):
        shape.distribution = kind


def _count_nodes(shape: Shape, given: Given, environ: Mapping[str, str]) -> None:
    """Sets the range of nodes, with Slurm's warnings where that disagrees with the other numbers."""
    if "nodes" not in given or shape.distribution == "arbitrary":
        return
    (fewest, most), tasks, per_node = given["nodes"], shape.ntasks, shape.ntasks_per_node
    if (has := environ.get("SLURM_JOB_NUM_NODES", "")).isdecimal() and fewest > int(has[:9]):
        raise SlurmError(f"Only allocated {has} nodes asked for {fewest}")
    if len(named := list(dict.fromkeys(shape.nodelist))) > most:
        cause = f"Required nodelist includes more nodes than permitted by max-node count ({len(named)} > {most})."
        tell(f"error: {cause} Eliminating nodes from the nodelist.")
        shape.nodelist = named[:most]
    if tasks and tasks < fewest:
        notify(given, f"Warning: can't run {tasks} processes on {fewest} nodes, setting nnodes to {tasks}")
        fewest = most = tasks
    if tasks and per_node and fewest == most and per_node != math.ceil(tasks / fewest):
        if tasks > per_node:
            notify(
                given,
                f"Warning: can't honor --ntasks-per-node set to {per_node} which doesn't match the requested tasks "
                f"{tasks} with the number of requested nodes {fewest}. Ignoring --ntasks-per-node.",
            )
        shape.ntasks_per_node = None
    shape.min_nodes = None if given.is_from_variable("nodes") else fewest
    shape.max_nodes = fewest if given["use-min-nodes"] else most
