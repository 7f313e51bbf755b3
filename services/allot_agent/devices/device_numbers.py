"""Finds the major and minor numbers of the character devices through which a program reaches a GPU."""

import contextlib
import functools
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


class RealDevices:
    """Finds the devices of real GPUs. It reads the driver's tables in /proc once, so use it for one NVML session."""

    def numbers_of(self, card: Any, instance: Any = None) -> DeviceNumbers:
        """Returns the device of a GPU, and for a MIG instance its two capability devices too.

        The result is empty if the driver does not tell them all.
        """
        try:
            own = [(_NVIDIA, minor := pynvml.nvmlDeviceGetMinorNumber(card))]
            if instance is not None:
                shared = f"gpu{minor}/gi{pynvml.nvmlDeviceGetGpuInstanceId(instance)}"
                compute = f"{shared}/ci{pynvml.nvmlDeviceGetComputeInstanceId(instance)}"
                own += [self._capabilities[f"{each}/access"] for each in (shared, compute)]
        except (pynvml.NVMLError, OSError, KeyError):
            return ()
        return tuple(own)

    @functools.cached_property
    def _capabilities(self) -> dict[str, tuple[int, int]]:
        """The driver lists every instance that could ever exist, so a new MIG layout does not change this."""
        major = int({name: number for number, name in _pairs("devices")}["nvidia-caps"])
        return {name: (major, int(minor)) for name, minor in _pairs("driver/nvidia-caps/mig-minors")}


def of_virtual(number: int) -> DeviceNumbers:
    return ((_FOR_LOCAL_USE, number),)


def make_virtual(count: int) -> None:
    """Makes device files for virtual GPUs, if the agent has the right to. All virtual nodes of a host share them."""
    with contextlib.suppress(OSError):
        VIRTUAL.mkdir(exist_ok=True)
        VIRTUAL.chmod(0o755)
        for number in range(count):
            with contextlib.suppress(FileExistsError):
                os.mknod(path := VIRTUAL / f"gpu{number}", stat.S_IFCHR, os.makedev(_FOR_LOCAL_USE, number))
                path.chmod(0o666)


def of_every_gpu() -> DeviceNumbers:
    """Returns the devices of all GPUs in the host, including those that the node does not offer."""
    paths = [*DEV.glob("nvidia[0-9]*"), *VIRTUAL.glob("gpu*")]
    return tuple((os.major(device), os.minor(device)) for path in paths if (device := path.stat().st_rdev))


def paths_of(numbers: Iterable[Sequence[int]]) -> list[Path]:
    """Returns the paths of these real devices and of those that every CUDA program needs, as far as they exist."""
    own = [f"nvidia{minor}" if major == _NVIDIA else f"nvidia-caps/nvidia-cap{minor}" for major, minor in numbers]
    return [path for name in ("nvidiactl", "nvidia-uvm", "nvidia-uvm-tools", *own) if (path := DEV / name).exists()]


def _pairs(name: str) -> list[tuple[str, str]]:
    return re.findall(r"^ *(\S+) (\S+)$", (PROC / name).read_text(), re.MULTILINE)
