"""This is the job that `allot check-host` runs, and needs only the standard library and the driver's libcuda.

python gpu_job.py real|virtual list|count
"""

import ctypes
import os
import signal
import sys
import time
import uuid
from pathlib import Path
from typing import Any

_NO_DEVICE = 100


class RealGpu:
    """Uses CUDA's driver API to list the GPUs, and to pass a number through the memory of the first."""

    def __init__(self) -> None:
        self._cuda, self._cell = ctypes.CDLL("libcuda.so.1"), ctypes.c_uint64()

    def reachable(self) -> list[str]:
        if (result := self._cuda.cuInit(0)) == _NO_DEVICE:
            return []
        _check("cuInit", result)
        self._call("cuDeviceGetCount", ctypes.byref(count := ctypes.c_int()))
        return [self._uuid_of(number) for number in range(count.value)]

    def open(self) -> None:
        self._call("cuInit", 0)
        self._call("cuDevicePrimaryCtxRetain", ctypes.byref(context := ctypes.c_void_p()), self._device(0))
        self._call("cuCtxSetCurrent", context)
        self._call("cuMemAlloc_v2", ctypes.byref(self._cell), ctypes.c_size_t(4))

    def through_memory(self, number: int) -> int:
        self._call("cuMemsetD32_v2", self._cell, number, ctypes.c_size_t(1))
        self._call("cuMemcpyDtoH_v2", ctypes.byref(read := ctypes.c_uint32()), self._cell, ctypes.c_size_t(4))
        return read.value

    def _device(self, number: int) -> ctypes.c_int:
        self._call("cuDeviceGet", ctypes.byref(device := ctypes.c_int()), number)
        return device

    def _uuid_of(self, number: int) -> str:
        self._call("cuDeviceGetUuid_v2", raw := ctypes.create_string_buffer(16), self._device(number))
        return str(uuid.UUID(bytes=raw.raw))

    def _call(self, name: str, *arguments: Any) -> None:
        _check(name, getattr(self._cuda, name)(*arguments))


class VirtualGpu:
    """Stands in for `RealGpu` on a virtual node, by opening the device files of virtual GPUs."""

    def reachable(self) -> list[str]:
        found = []
        for path in sorted(Path("/dev/allot-virtual").iterdir()):
            try:
                path.open("rb").close()
            except PermissionError:
                continue
            except OSError:
                found.append(path.name.removeprefix("gpu"))
        return found

    def open(self) -> None:
        pass

    def through_memory(self, number: int) -> int:
        return number


def _check(name: str, result: int) -> None:
    if result:
        sys.exit(f"{name} failed with CUDA error {result}")


def count(gpu: RealGpu | VirtualGpu) -> None:
    """Counts on from the checkpoint until it is stopped, and then saves a new checkpoint."""
    stops, checkpoint = [], Path(os.environ["ALLOT_CHECKPOINT_DIR"], "step")
    signal.signal(signal.SIGTERM, lambda *_: stops.append(True))
    gpu.open()
    step = gpu.through_memory(int(checkpoint.read_text()) if checkpoint.exists() else 0)
    print("from", step, flush=True)
    while True:
        step = gpu.through_memory(step + 1)
        if stops:
            break
        time.sleep(0.01)
    checkpoint.write_text(str(step))
    print("until", step)


def main(kind: str, task: str) -> None:
    gpu = RealGpu() if kind == "real" else VirtualGpu()
    if task == "count":
        count(gpu)
    else:
        del os.environ["CUDA_VISIBLE_DEVICES"]  # As a script would that reaches for other GPUs.
        print(*gpu.reachable())


if __name__ == "__main__":
    main(*sys.argv[1:])
