"""A host's GPUs: real ones through NVML, or pretend ones."""

from typing import NamedTuple

import pynvml

from allot_agent.health.nvml import readable_gpus


class Gpu(NamedTuple):
    device: str
    """Its name in CUDA_VISIBLE_DEVICES."""
    model: str
    missing: bool = False


class NoGpusError(Exception):
    pass


def find_gpus(virtual: int | None) -> list[Gpu]:
    return _real_gpus() if virtual is None else [Gpu(str(index), "virtual") for index in range(virtual)]


def _real_gpus() -> list[Gpu]:
    """Named by UUID, since CUDA may number GPUs differently from NVML."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        raise NoGpusError(f"No NVIDIA GPU was found ({error})") from None
    try:
        gpus = [Gpu(device, _model(handle)) for device, handle in readable_gpus()]
    except pynvml.NVMLError as error:
        raise NoGpusError(f"The GPUs cannot be read ({error}); check `nvidia-smi`") from None
    finally:
        pynvml.nvmlShutdown()
    if not gpus:
        raise NoGpusError("No NVIDIA GPU was found")
    return gpus


def _model(handle: object) -> str:
    try:
        return str(pynvml.nvmlDeviceGetName(handle))
    except pynvml.NVMLError:
        return "unknown"
