"""Answers the agent's questions to the GPU driver, in a process of its own.

A call into a sick driver may never return, and a GPU cannot be reset while anyone has it open.

Each line of input names a method of `Driver` and some UUIDs, and gets a line of JSON. A MIG instance is written
`GPU-.../MIG-...`.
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

from allot_agent.devices.device_numbers import RealDevices
from allot_agent.devices.readings import read_state
from allot_core.api.model import GpuState

_MOST_EVENTS = 1000
_NO_INSTANCE = 0xFFFFFFFF


class Driver:
    """Holds an open NVML session, and collects the Xid errors that the driver reports."""

    def __init__(self) -> None:
        pynvml.nvmlInit()
        self._events = or_none(pynvml.nvmlEventSetCreate)
        self._devices = RealDevices()
        self._handles: dict[str, Any] = {}
        self._xids: dict[str, list[tuple[int, int]]] = {}
        """The Xids of each GPU since the last call of `states`, each with the id of the GPU instance that caused it."""
        self._find_gpus()

    def states(self, *devices: str) -> list[dict[str, Any]]:
        """Returns the state of each device, with the Xids that have come since the last call."""
        names = [device.partition("/")[::2] for device in devices]
        if not self._handles.keys() >= (cards := {card for card, _ in names}):
            self._find_gpus()
        self.has_news()
        xids, self._xids = self._xids, {}
        of_cards = {card: _state(self._handles.get(card), self._devices) for card in cards}
        instances = {
            card: instances_of(self._handles[card])
            for card, state in of_cards.items()
            if state.is_present and is_partitioned(self._handles[card])
        }
        states = []
        for card, instance in names:
            state, events = of_cards[card], xids.get(card, [])
            if (handle := instances.get(card, {}).get(instance)) is not None:
                own = or_none(pynvml.nvmlDeviceGetGpuInstanceId, handle)
                events = [(xid, cause) for xid, cause in events if own is None or cause in (own, _NO_INSTANCE)]
                # MIG mode takes the NVLinks down.
                state = dataclasses.replace(state, links=None, processes=_processes(handle), gpu_instance=own)
                state.device_numbers = self._devices.numbers_of(self._handles[card], handle)
            elif instance or card in instances:  # The layout has changed.
                state = GpuState(is_present=False)
            states.append(dataclasses.asdict(state) | {"xids": [xid for xid, _ in events]})
        return states

    def has_news(self) -> bool:
        """Tells whether an Xid has come or a GPU was lost. It reads the event set until that is empty and times out."""
        for _ in range(_MOST_EVENTS if self._events is not None else 0):
            try:
                event = pynvml.nvmlEventSetWait(self._events, 0)
            except pynvml.NVMLError as error:
                return bool(self._xids) or error.value == pynvml.NVML_ERROR_GPU_IS_LOST
            # A GPU that has fallen off the bus no longer tells its UUID, and is found missing anyway.
            card = or_none(pynvml.nvmlDeviceGetUUID, event.device)
            self._xids.setdefault(card, []).append((event.eventData, event.gpuInstanceId))
        return bool(self._xids)

    def use(self, *devices: str) -> list[tuple[int | None, int | None]]:
        return [self._use(*device.split("/")) for device in devices]

    def _use(self, card: str, instance: str | None = None) -> tuple[int | None, int | None]:
        """Returns a device's utilisation and used memory. A MIG instance has a figure for its memory alone."""
        handle = self._handles.get(card)
        if instance and handle is not None:
            handle = instances_of(handle).get(instance)
        if handle is None:
            return None, None
        rates = None if instance else or_none(pynvml.nvmlDeviceGetUtilizationRates, handle)
        return getattr(rates, "gpu", None), getattr(or_none(pynvml.nvmlDeviceGetMemoryInfo, handle), "used", None)

    def version(self) -> str | None:
        version: str | None = or_none(pynvml.nvmlSystemGetDriverVersion)
        return version

    def _find_gpus(self) -> None:
        for device, handle in readable_gpus():
            if device not in self._handles and self._events is not None:
                or_none(pynvml.nvmlDeviceRegisterEvents, handle, pynvml.nvmlEventTypeXidCriticalError, self._events)
            self._handles[device] = handle


def readable_gpus() -> Iterator[tuple[str, Any]]:
    """Yields each GPU's UUID and handle.

    It goes by index, since a search by UUID may fail on another GPU that is lost.
    """
    for index in range(pynvml.nvmlDeviceGetCount()):
        with contextlib.suppress(pynvml.NVMLError):
            yield pynvml.nvmlDeviceGetUUID(handle := pynvml.nvmlDeviceGetHandleByIndex(index)), handle


def is_partitioned(handle: Any) -> bool:
    current, _pending = or_none(pynvml.nvmlDeviceGetMigMode, handle) or (None, None)
    return bool(current == pynvml.NVML_DEVICE_MIG_ENABLE)


def instances_of(handle: Any) -> dict[str, Any]:
    """Returns the handles of a GPU's MIG instances by UUID, passing over empty indices.

    Do not keep them: the driver reuses handles when the layout changes.
    """
    instances = {}
    for index in range(or_none(pynvml.nvmlDeviceGetMaxMigDeviceCount, handle) or 0):
        with contextlib.suppress(pynvml.NVMLError):
            instance = pynvml.nvmlDeviceGetMigDeviceHandleByIndex(handle, index)
            instances[pynvml.nvmlDeviceGetUUID(instance)] = instance
    return instances


def _state(handle: Any, devices: RealDevices) -> GpuState:
    state = GpuState(is_present=False) if handle is None else read_state(handle)
    if state.is_present:
        state.processes, state.device_numbers = _processes(handle), devices.numbers_of(handle)
    return state


def _processes(handle: Any) -> list[str]:
    return [_name_of(each.pid) for each in or_none(pynvml.nvmlDeviceGetComputeRunningProcesses, handle) or ()]


def _name_of(pid: int) -> str:
    try:
        return Path(f"/proc/{pid}/comm").read_text(errors="replace").strip()
    except OSError:
        return f"process {pid}"


def or_none(ask: Callable[..., Any], *arguments: object) -> Any:
    """Runs an NVML query, and returns None if it fails. Use it where a failure says nothing of a GPU's health."""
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
