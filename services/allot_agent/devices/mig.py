"""Describes the MIG instances that an operator has configured. The agent never makes or removes one."""

import math
import re
from typing import Any, NamedTuple

import pynvml

from allot_agent.devices.nvml import or_none
from allot_core.api.model import MILLI

_MEMORY_SLICES = 8
_VIRTUAL_SLICES, _VIRTUAL_GB = 7, 80


class Instance(NamedTuple):
    """Describes one MIG instance: which GPU it is cut from, and how large it is."""

    parent: str
    """The UUID of its GPU."""
    profile: str
    part: int
    """Its part of that GPU, in thousandths."""


def describe(parent: str, gpu: Any, handle: Any) -> Instance:
    """Reads an instance's profile and size. Raises `NVMLError` if the driver will not tell its size."""
    size = pynvml.nvmlDeviceGetAttributes(handle)
    own, shared = size.computeInstanceSliceCount, size.gpuInstanceSliceCount
    # Without privileges, a GPU in MIG mode may not tell its memory.
    total = getattr(or_none(pynvml.nvmlDeviceGetMemoryInfo, gpu), "total", None)
    # An instance has a little less than its slices, since the driver keeps some.
    memory = math.ceil(size.memorySizeMB * 2**20 / total * _MEMORY_SLICES) / _MEMORY_SLICES if total else 0
    # There are as many compute slices as there is room for the smallest instances.
    part = _part(own / pynvml.nvmlDeviceGetMaxMigDeviceCount(gpu), memory * own / shared)
    if named := re.search(r"\bMIG (\S+)$", or_none(pynvml.nvmlDeviceGetName, handle) or ""):
        return Instance(parent, named[1], part)
    gigabytes = round(memory * math.ceil(total / 2**30)) if total else math.ceil(size.memorySizeMB / 1024)
    return Instance(parent, f"{f'{own}c.' if own < shared else ''}{shared}g.{gigabytes}gb", part)


def virtual_instances(profiles: list[str]) -> list[Instance]:
    """Makes up instances of these profiles, cut in order from pretend GPUs of 7 compute slices and 80 GB."""
    instances, gpu, used_slices, used_gigabytes = list[Instance](), 0, 0, 0
    for profile in profiles:
        slices, gigabytes = map(int, re.findall("[0-9]+", profile))
        used_slices, used_gigabytes = used_slices + slices, used_gigabytes + gigabytes
        if used_slices > _VIRTUAL_SLICES or used_gigabytes > _VIRTUAL_GB:
            gpu, used_slices, used_gigabytes = gpu + 1, slices, gigabytes
        instances.append(Instance(f"virtual-{gpu}", profile, _part(slices / _VIRTUAL_SLICES, gigabytes / _VIRTUAL_GB)))
    return instances


def _part(compute: float, memory: float) -> int:
    return min(MILLI, round(max(compute, memory) * MILLI))
