"""A host's GPUs: real ones through NVML, or pretend ones."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import pynvml

from allot_agent.meters import Reading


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
        handles = [pynvml.nvmlDeviceGetHandleByIndex(index) for index in range(pynvml.nvmlDeviceGetCount())]
        gpus = [Gpu(pynvml.nvmlDeviceGetUUID(handle), _model(handle)) for handle in handles]
    except pynvml.NVMLError as error:
        raise NoGpusError(f"The GPUs cannot be read ({error}); check `nvidia-smi`") from None
    finally:
        pynvml.nvmlShutdown()
    if not gpus:
        raise NoGpusError("No NVIDIA GPU was found")
    return gpus


def read_gpus(gpus: list[Gpu]) -> list[Reading]:
    """A figure that a GPU does not give, as under MIG, is None."""
    _or_none(_open_nvml)
    handles = [_or_none(pynvml.nvmlDeviceGetHandleByUUID, gpu.device) for gpu in gpus]
    return [
        Reading(
            getattr(handle is not None and _or_none(pynvml.nvmlDeviceGetUtilizationRates, handle), "gpu", None),
            getattr(handle is not None and _or_none(pynvml.nvmlDeviceGetMemoryInfo, handle), "used", None),
        )
        for handle in handles
    ]


@functools.cache
def _open_nvml() -> None:
    pynvml.nvmlInit()


def _or_none(ask: Callable[..., Any], *arguments: object) -> Any:
    try:
        return ask(*arguments)
    except pynvml.NVMLError:
        return None


def _model(handle: object) -> str:
    try:
        return str(pynvml.nvmlDeviceGetName(handle))
    except pynvml.NVMLError:
        return "unknown"
