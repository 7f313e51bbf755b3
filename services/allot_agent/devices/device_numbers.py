"""The character devices through which a program reaches a GPU, each by its major and minor number."""

import contextlib
import os
import re
import stat
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pynvml

DeviceNumbers = tuple[tuple[int, int], ...]

PROC, DEV, VIRTUAL = Path("/proc"), Path("/dev"), Path("/dev/allot-virtual")

_NVIDIA = 195
_FOR_LOCAL_USE = 60
"""No driver has this major number, so a virtual GPU that may be opened answers that there is no such device."""


def of_real(card: Any, instance: Any = None) -> DeviceNumbers:
    """A MIG instance takes its GPU's device and two capabilities. Empty if the driver does not tell them all."""
    try:
        own = [(_NVIDIA, minor := pynvml.nvmlDeviceGetMinorNumber(card))]
        if instance is not None:
            shared = f"gpu{minor}/gi{pynvml.nvmlDeviceGetGpuInstanceId(instance)}"
            capabilities = [f"{shared}/access", f"{shared}/ci{pynvml.nvmlDeviceGetComputeInstanceId(instance)}/access"]
            major = {name: number for number, name in _pairs("devices")}["nvidia-caps"]
            minors = dict(_pairs("driver/nvidia-caps/mig-minors"))
            own += [(int(major), int(minors[each])) for each in capabilities]
    except (pynvml.NVMLError, OSError, KeyError):
        return ()
    return tuple(own)


def of_virtual(number: int) -> DeviceNumbers:
    return ((_FOR_LOCAL_USE, number),)


def make_virtual(count: int) -> None:
    """Where the agent may. All virtual nodes of a host share them."""
    with contextlib.suppress(OSError):
        VIRTUAL.mkdir(exist_ok=True)
        VIRTUAL.chmod(0o755)
        for number in range(count):
            with contextlib.suppress(FileExistsError):
                os.mknod(path := VIRTUAL / f"gpu{number}", stat.S_IFCHR, os.makedev(_FOR_LOCAL_USE, number))
                path.chmod(0o666)


def of_every_gpu() -> DeviceNumbers:
    """Also of those that the node does not offer."""
    paths = [*DEV.glob("nvidia[0-9]*"), *VIRTUAL.glob("gpu*")]
    return tuple((os.major(device), os.minor(device)) for path in paths if (device := path.stat().st_rdev))


def paths_of(numbers: Iterable[Sequence[int]]) -> list[Path]:
    """Of those real devices, and of the ones that every CUDA program needs, as far as the host has them."""
    own = [f"nvidia{minor}" if major == _NVIDIA else f"nvidia-caps/nvidia-cap{minor}" for major, minor in numbers]
    return [path for name in ("nvidiactl", "nvidia-uvm", "nvidia-uvm-tools", *own) if (path := DEV / name).exists()]


def _pairs(name: str) -> list[tuple[str, str]]:
    return re.findall(r"^ *(\S+) (\S+)$", (PROC / name).read_text(), re.MULTILINE)
