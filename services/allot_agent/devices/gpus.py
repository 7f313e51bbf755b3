"""Lists a host's real or virtual GPUs. Whole GPUs come first in the list, and then MIG instances."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pynvml

from allot_agent.devices import device_numbers, mig
from allot_agent.devices.device_numbers import DeviceNumbers, RealDevices
from allot_agent.devices.gpu_groups import Wiring, wiring_of
from allot_agent.devices.nvml import instances_of, is_partitioned, or_none, readable_gpus
from allot_protocol.models.nodes import MigInstance

_VIRTUAL_INSTANCE = "MIG-virtual-"
_log = logging.getLogger(__name__)


class Gpu(NamedTuple):
    """Describes a device that a job can be given: a whole GPU, or one MIG instance."""

    device: str
    """Its UUID, or the number of a virtual one."""
    model: str
    missing: bool = False
    instance: mig.Instance | None = None
    wiring: Wiring = Wiring()
    device_numbers: DeviceNumbers = ()

    @property
    def card(self) -> str:
        """The name of the physical GPU that this is, or is a part of."""
        return self.instance.parent if self.instance else self.device

    @property
    def is_virtual(self) -> bool:
        return self.device.isdecimal() or self.device.startswith(_VIRTUAL_INSTANCE)


class NoGpusError(Exception):
    """The host has no GPU that can be used. The message says why."""


def find_gpus(virtual: int | None, profiles: Sequence[str] = ()) -> list[Gpu]:
    """Lists the real GPUs if `virtual` is None, and else makes up that many, with MIG instances of these profiles."""
    if virtual is None:
        return whole_first(_real_gpus())
    gpus = [Gpu(str(index), "virtual") for index in range(virtual)] + [
        Gpu(f"{_VIRTUAL_INSTANCE}{each.profile}-{index}", "virtual", instance=each)
        for index, each in enumerate(mig.virtual_instances([*profiles]))
    ]
    return [gpu._replace(device_numbers=device_numbers.of_virtual(number)) for number, gpu in enumerate(gpus)]


def whole_first(gpus: list[Gpu]) -> list[Gpu]:
    return sorted(gpus, key=lambda gpu: gpu.instance is not None)


def by_card(gpus: Sequence[Gpu]) -> dict[str, list[int]]:
    """Returns the numbers of the devices on each physical GPU."""
    numbers: dict[str, list[int]] = {}
    for number, gpu in enumerate(gpus):
        numbers.setdefault(gpu.card, []).append(number)
    return numbers


def offered_instances(gpus: Sequence[Gpu]) -> list[MigInstance]:
    """Lists the MIG instances for the site. Where a node's GPUs differ, each profile is charged at its largest part."""
    instances = [gpu.instance for gpu in gpus if gpu.instance]
    parts = dict(sorted((each.profile, each.part) for each in instances))
    return [MigInstance(profile=each.profile, part=parts[each.profile]) for each in instances]


def _real_gpus() -> list[Gpu]:
    """Lists the real GPUs by their UUIDs, since CUDA may number them differently from NVML."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        raise NoGpusError(f"No NVIDIA GPU was found ({error})") from None
    try:
        cards, devices = list(readable_gpus()), RealDevices()
        gpus = [gpu for card, handle in cards for gpu in _devices_of(card, handle, devices)]
    except pynvml.NVMLError as error:
        raise NoGpusError(f"The GPUs cannot be read ({error}); check `nvidia-smi`") from None
    finally:
        pynvml.nvmlShutdown()
    if cards and not gpus:
        raise NoGpusError("Every GPU is in MIG mode without an instance; make some with `nvidia-smi mig -cgi ... -C`")
    if not gpus:
        raise NoGpusError("No NVIDIA GPU was found")
    return gpus


def _devices_of(card: str, handle: Any, devices: RealDevices) -> Iterator[Gpu]:
    model = str(or_none(pynvml.nvmlDeviceGetName, handle) or "unknown")
    if not is_partitioned(handle):
        yield Gpu(card, model, wiring=wiring_of(handle), device_numbers=devices.numbers_of(handle))
        return
    if not (instances := instances_of(handle)):
        _log.warning("%s is in MIG mode without an instance, so no job can use it", card)
    for device, own in instances.items():
        try:
            numbers = devices.numbers_of(handle, own)
            yield Gpu(device, model, instance=mig.describe(card, handle, own), device_numbers=numbers)
        except pynvml.NVMLError as error:
            _log.warning("%s is left out, since its size cannot be read (%s)", device, error)
