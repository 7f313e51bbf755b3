"""Groups the GPUs that share NVLink or a NUMA node. A GPU whose driver will not tell is in no group."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import pynvml

from allot_agent.devices.nvml import or_none

_NUMA_WORDS = 16  # Of 64 nodes each: all that Linux allows.
_SWITCH = "switch"


class Wiring(NamedTuple):
    """Says what one GPU is connected to. Two GPUs are in a group if one of their sets has a member in common."""

    nvlink: frozenset[str] = frozenset()
    """The GPU's own PCI address, and those of the far ends of its NVLinks."""
    numa: frozenset[str] = frozenset()


def wiring_of(handle: Any) -> Wiring:
    ends = {_address(or_none(pynvml.nvmlDeviceGetPciInfo, handle))}
    for link in range(pynvml.NVML_NVLINK_MAX_LINKS):
        if or_none(pynvml.nvmlDeviceGetNvLinkState, handle, link) == pynvml.NVML_FEATURE_ENABLED:
            # A host's switches are one fabric, and they need not have a PCI address.
            kind = or_none(pynvml.nvmlDeviceGetNvLinkRemoteDeviceType, handle, link)
            is_switch = kind == pynvml.NVML_NVLINK_DEVICE_TYPE_SWITCH
            ends.add(_SWITCH if is_switch else _address(or_none(pynvml.nvmlDeviceGetNvLinkRemotePciInfo, handle, link)))
    # Not nvmlDeviceGetNumaNodeId, which is for GPUs that are NUMA nodes themselves.
    mask = list(or_none(pynvml.nvmlDeviceGetMemoryAffinity, handle, _NUMA_WORDS, pynvml.NVML_AFFINITY_SCOPE_NODE) or ())
    return Wiring(frozenset(filter(None, ends)), frozenset([str(mask)] if any(mask) else []))


def groups_of(wirings: Sequence[Wiring]) -> list[list[int]]:
    """Returns the groups of GPU numbers that share NVLink, followed by those that share a NUMA node."""
    groups = [*_connected([each.nvlink for each in wirings]), *_connected([each.numa for each in wirings])]
    return [list(group) for group in dict.fromkeys(groups) if len(group) > 1]


def _connected(ends: Sequence[frozenset[str]]) -> list[tuple[int, ...]]:
    groups: dict[tuple[int, ...], frozenset[str]] = {}
    for gpu, own in enumerate(ends):
        if own:
            met = [group for group, theirs in groups.items() if own & theirs]
            groups[tuple(sorted(sum(met, (gpu,))))] = own.union(*map(groups.pop, met))
    return sorted(groups)


def _address(pci: Any) -> str | None:
    return None if pci is None else f"{pci.domain:x}:{pci.bus:x}:{pci.device:x}"
