"""Reads how many nodes, tasks, CPUs and GPUs, and how much memory, the options ask for."""

import math
from typing import Any

from allot.cli.slurm.common.command_line import Given
from allot.cli.slurm.common.session import SlurmError

_AS_GIVEN = (
    *("ntasks", "ntasks-per-node", "ntasks-per-gpu", "cpus-per-task", "cpus-per-gpu", "mincpus"),
    *("gres", "gpus", "gpus-per-node", "gpus-per-task", "overcommit", "distribution"),
)
_MEMORY = ("mem", "mem-per-cpu", "mem-per-gpu")
_PARTS_OF_A_NODE = ("sockets-per-node", "cores-per-socket", "threads-per-core")


def geometry(given: Given) -> dict[str, Any]:
    """Return those fields of the `slurm` record, with the options that only stand for others folded into them."""
    fields = dict(given["tres-per-task"] or {})
    fields |= {name.replace("-", "_"): given[name] for name in _AS_GIVEN if given[name]}
    fields |= _memory(given)
    if str(fields.get("gres", "")).lower() == "none":
        del fields["gres"]
    if "cpus_per_task" in fields and given.is_from_variable("cpus-per-gpu"):
        fields.pop("cpus_per_gpu")
    if given["exclusive"] or given["core-spec"] or given["thread-spec"]:
        fields["exclusive"] = True
    parts = _parts_of_a_node(given)
    if given["gpus-per-socket"]:
        fields["gpus_per_node"] = _gpus_per_node(given, parts.get("sockets-per-node"))
    if "nodes" in given:
        fewest, most = given["nodes"]
        fields |= {"nodes": fewest} | ({"max_nodes": most} if most > fewest and not given["use-min-nodes"] else {})
        if (each := math.prod(parts.values())) > 1 and not fields.keys() & {
            "ntasks",
            "ntasks_per_node",
            "ntasks_per_gpu",
        }:
            fields["ntasks"] = fewest * each
    return fields


def _memory(given: Given) -> dict[str, int]:
    """Return the one way in which memory is asked for. A variable gives way to a flag or a directive."""
    named = [name for name in _MEMORY if name in given]
    named = [name for name in named if not given.is_from_variable(name)] or named
    if len(named) > 1:
        slurms = f"{given.command.name}: fatal: --mem, --mem-per-cpu, and --mem-per-gpu are mutually exclusive."
        places = " and ".join(f"--{name} ({given.place(name) or 'the command line'})" for name in named)
        raise SlurmError(f"{slurms}\n{given.command.name}: error: Keep one of {places}.", bare=True)
    return {name.replace("-", "_"): given[name] for name in named}


def _parts_of_a_node(given: Given) -> dict[str, int]:
    together = dict(zip(_PARTS_OF_A_NODE, given["extra-node-info"] or (), strict=False))
    return together | {name: given[name][0] for name in _PARTS_OF_A_NODE if name in given}


def _gpus_per_node(given: Given, sockets: int | None) -> str:
    kind, colon, number = given["gpus-per-socket"].rpartition(":")
    if not (sockets and number.isdecimal() and len(number) < 10):
        raise given.error("gpus-per-socket", "give it a number and --sockets-per-node, or use --gpus-per-node")
    return f"{kind}{colon}{int(number) * sockets}"
