"""All that the agent asks of a running driver, in a process of its own: a call into a sick driver may never return,
and a GPU cannot be reset while anyone has it open.

Each line of input is a question and some UUIDs, and gets a line of JSON.
"""

import contextlib
import dataclasses
import json
import signal
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pynvml

from allot_core.faults import GpuState

# Not the software's power cap, which a healthy GPU runs into all day.
_SLOWDOWNS = (
    pynvml.nvmlClocksThrottleReasonHwSlowdown
    | pynvml.nvmlClocksThrottleReasonHwThermalSlowdown
    | pynvml.nvmlClocksThrottleReasonHwPowerBrakeSlowdown
)
_MOST_EVENTS = 1000


class Driver:
    def __init__(self) -> None:
        pynvml.nvmlInit()
        self._events = _or_none(pynvml.nvmlEventSetCreate)
        self._handles: dict[str, Any] = {}
        self._xids: dict[str, list[int]] = {}
        self._find_gpus()

    def states(self, *devices: str) -> list[dict[str, Any]]:
        if not self._handles.keys() >= set(devices):
            self._find_gpus()
        self.has_news()
        xids, self._xids = self._xids, {}
        states = (_state(self._handles.get(device)) for device in devices)
        return [
            dataclasses.asdict(each) | {"xids": xids.get(name, [])} for name, each in zip(devices, states, strict=True)
        ]

    def has_news(self) -> bool:
        """The event set keeps what came since the last look. Waiting ends in a timeout when it is empty."""
        for _ in range(_MOST_EVENTS if self._events is not None else 0):
            try:
                event = pynvml.nvmlEventSetWait(self._events, 0)
            except pynvml.NVMLError as error:
                return bool(self._xids) or error.value == pynvml.NVML_ERROR_GPU_IS_LOST
            # A GPU that has fallen off the bus no longer tells its UUID, and is found missing anyway.
            self._xids.setdefault(_or_none(pynvml.nvmlDeviceGetUUID, event.device), []).append(event.eventData)
        return bool(self._xids)

    def use(self, *devices: str) -> list[tuple[int | None, int | None]]:
        """Utilisation and memory. Under MIG there is no figure for either."""
        return [
            (
                getattr(handle is not None and _or_none(pynvml.nvmlDeviceGetUtilizationRates, handle), "gpu", None),
                getattr(handle is not None and _or_none(pynvml.nvmlDeviceGetMemoryInfo, handle), "used", None),
            )
            for handle in map(self._handles.get, devices)
        ]

    def version(self) -> str | None:
        version: str | None = _or_none(pynvml.nvmlSystemGetDriverVersion)
        return version

    def _find_gpus(self) -> None:
        for device, handle in readable_gpus():
            if device not in self._handles and self._events is not None:
                _or_none(pynvml.nvmlDeviceRegisterEvents, handle, pynvml.nvmlEventTypeXidCriticalError, self._events)
            self._handles[device] = handle


def readable_gpus() -> Iterator[tuple[str, Any]]:
    """UUIDs and handles. By index, since a search by UUID may stumble over another GPU that is lost."""
    for index in range(pynvml.nvmlDeviceGetCount()):
        with contextlib.suppress(pynvml.NVMLError):
            yield pynvml.nvmlDeviceGetUUID(handle := pynvml.nvmlDeviceGetHandleByIndex(index)), handle


def _state(handle: Any) -> GpuState:
    if handle is None or _is_lost(handle):
        return GpuState(is_present=False)
    uncorrected = (pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, pynvml.NVML_VOLATILE_ECC)
    _, _, is_pending, has_failed = _or_none(pynvml.nvmlDeviceGetRemappedRows, handle) or (0, 0, 0, 0)
    links = [_or_none(pynvml.nvmlDeviceGetNvLinkState, handle, link) for link in range(pynvml.NVML_NVLINK_MAX_LINKS)]
    reasons = _or_none(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons, handle) or 0
    return GpuState(
        ecc_errors=_or_none(pynvml.nvmlDeviceGetTotalEccErrors, handle, *uncorrected),
        # Before Ampere, GPUs retire pages where later ones remap rows.
        is_remap_pending=bool(is_pending or _or_none(pynvml.nvmlDeviceGetRetiredPagesPendingStatus, handle)),
        has_remap_failed=bool(has_failed),
        links=links.count(pynvml.NVML_FEATURE_ENABLED) if any(link is not None for link in links) else None,
        is_slowed=bool(reasons & _SLOWDOWNS),
        processes=[_name_of(each.pid) for each in _or_none(pynvml.nvmlDeviceGetComputeRunningProcesses, handle) or ()],
    )


def _is_lost(handle: Any) -> bool:
    try:
        pynvml.nvmlDeviceGetMemoryInfo(handle)
    except pynvml.NVMLError as error:
        return bool(error.value == pynvml.NVML_ERROR_GPU_IS_LOST)
    return False


def _name_of(pid: int) -> str:
    try:
        return Path(f"/proc/{pid}/comm").read_text(errors="replace").strip()
    except OSError:
        return f"process {pid}"


def _or_none(ask: Callable[..., Any], *arguments: object) -> Any:
    """Any query may be unsupported."""
    try:
        return ask(*arguments)
    except pynvml.NVMLError:
        return None


def main() -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # An agent that has died wants no answer.
    driver = None
    for line in sys.stdin:
        question, *devices = line.split()
        try:
            driver = driver or Driver()
            print(json.dumps({"answer": getattr(driver, question)(*devices)}), flush=True)
        except pynvml.NVMLError as error:
            print(json.dumps({"error": str(error)}), flush=True)


if __name__ == "__main__":
    main()
