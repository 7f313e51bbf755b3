"""A job's request in words, for refusals and for explanations of why it waits."""

from allot_core.base.formatting import count
from allot_core.base.resources import MILLI, Shape
from allot_core.filters.registry import filters_of


def describe_request(shape: Shape) -> str:
    """Describes the request replica by replica, as in "4 x 8 GPUs in one rack"."""
    each = _devices(shape, 1)
    return f"{each if shape.replicas == 1 else f'{shape.replicas} x {each}'}{_constraints(shape)}"


def describe_total(shape: Shape) -> str:
    """Describes the sum over all replicas, as in "32 GPUs in one rack"."""
    return f"{_devices(shape, shape.replicas)}{_constraints(shape)}"


def _devices(shape: Shape, replicas: int) -> str:
    named = " and ".join(f"{count(units * replicas, 'instance')} of {name}" for name, units in shape.named)
    if not (named or shape.gpus):
        return count((shape.millicpus or MILLI) * replicas / MILLI, "CPU")
    return named or count(shape.gpus * replicas, "GPU")


def _constraints(shape: Shape) -> str:
    domain = f" in one {shape.topology.label}" if shape.topology and shape.topology.is_required else ""
    if shape.exclusive:
        domain = f" on {'a node' if shape.replicas == 1 else 'nodes'} of its own{domain}"
    elif shape.one_per_node and shape.replicas > 1:
        domain = f" on {shape.replicas} different nodes{domain}"
    return f"{domain} ({'; '.join(map(str, filters))})" if (filters := filters_of(shape)) else domain
