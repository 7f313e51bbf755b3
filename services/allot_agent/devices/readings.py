"""Reads one GPU's state from NVML, and tells a query that is not supported from one that a sick GPU fails."""

import ctypes
from collections.abc import Callable
from typing import Any

import pynvml

from allot_core.api.model import Cure, GpuState

# Not the software's power cap, which a healthy GPU runs into all day.
_SLOWDOWNS = (
    pynvml.nvmlClocksEventReasonHwSlowdown
    | pynvml.nvmlClocksEventReasonHwThermalSlowdown
    | pynvml.nvmlClocksEventReasonHwPowerBrakeSlowdown
)
_GONE = {pynvml.NVML_ERROR_GPU_IS_LOST, pynvml.NVML_ERROR_GPU_NOT_FOUND}
_OF_A_SICK_GPU = {
    *(pynvml.NVML_ERROR_RESET_REQUIRED, pynvml.NVML_ERROR_UNKNOWN, pynvml.NVML_ERROR_NOT_FOUND, *_GONE),
    *(pynvml.NVML_ERROR_INSUFFICIENT_POWER, pynvml.NVML_ERROR_IRQ_ISSUE, pynvml.NVML_ERROR_CORRUPTED_INFOROM),
    *(pynvml.NVML_ERROR_TIMEOUT, pynvml.NVML_ERROR_INVALID_STATE, pynvml.NVML_ERROR_OPERATING_SYSTEM),
    *(pynvml.NVML_ERROR_DRIVER_NOT_LOADED, pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH),
}
"""The other errors say that this GPU or driver has no such figure, or no link of that number."""
_RECOVERIES = {
    pynvml.NVML_GPU_RECOVERY_ACTION_GPU_RESET: Cure.RESET,
    pynvml.NVML_GPU_RECOVERY_ACTION_DRAIN_P2P: Cure.RESET,
    pynvml.NVML_GPU_RECOVERY_ACTION_DRAIN_AND_RESET: Cure.RESET,
    pynvml.NVML_GPU_RECOVERY_ACTION_RECOVER_IMEX_DOMAIN: Cure.PERSON,
}
"""The cure for each recovery action that the driver may ask for. Any other action takes a reboot."""


def read_state(handle: Any) -> GpuState:
    """Reads all of a GPU's state but its Xids and its processes."""
    errors: dict[int, str] = {}

    def ask(query: Callable[..., Any], *arguments: object) -> Any:
        try:
            return query(handle, *arguments)
        except pynvml.NVMLError as error:
            if error.value in _OF_A_SICK_GPU:
                errors[error.value] = str(error)
            return None

    ask(pynvml.nvmlDeviceGetMemoryInfo)
    uncorrected = (pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, pynvml.NVML_VOLATILE_ECC)
    _, _, is_pending, has_failed = ask(pynvml.nvmlDeviceGetRemappedRows) or (0, 0, 0, 0)
    links = [ask(pynvml.nvmlDeviceGetNvLinkState, link) for link in range(pynvml.NVML_NVLINK_MAX_LINKS)]
    pci, recovery = ask(pynvml.nvmlDeviceGetPciInfo), ask(_recovery_action)
    state = GpuState(
        pci_address=pci and f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}",
        ecc_errors=ask(pynvml.nvmlDeviceGetTotalEccErrors, *uncorrected),
        # Before Ampere, GPUs retire pages where later ones remap rows.
        is_remap_pending=bool(is_pending or ask(pynvml.nvmlDeviceGetRetiredPagesPendingStatus)),
        has_remap_failed=bool(has_failed),
        links=links.count(pynvml.NVML_FEATURE_ENABLED) if any(link is not None for link in links) else None,
        has_joined_fabric=ask(_has_joined_fabric),
        is_slowed=bool((ask(_clock_event_reasons) or 0) & _SLOWDOWNS),
        recovery=_RECOVERIES.get(recovery, Cure.REBOOT) if recovery else None,
        may_finish_work=recovery == pynvml.NVML_GPU_RECOVERY_ACTION_DRAIN_AND_RESET,
    )
    if _GONE & errors.keys():
        return GpuState(is_present=False)
    if errors.pop(pynvml.NVML_ERROR_RESET_REQUIRED, None):
        state.recovery, state.may_finish_work = state.recovery or Cure.RESET, False
    state.error = next(iter(errors.values()), "")
    return state


def _clock_event_reasons(handle: Any) -> Any:
    """Asks why the clocks are slowed. Drivers before 535 have only the earlier call, which later ones deprecate."""
    try:
        return pynvml.nvmlDeviceGetCurrentClocksEventReasons(handle)
    except pynvml.NVMLError_FunctionNotFound:
        return pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(handle)


def _recovery_action(handle: Any) -> Any:
    (field,) = pynvml.nvmlDeviceGetFieldValues(handle, [pynvml.NVML_FI_DEV_GET_GPU_RECOVERY_ACTION])
    return field.value.uiVal if field.nvmlReturn == pynvml.NVML_SUCCESS else None


def _has_joined_fabric(handle: Any) -> bool | None:
    """Tells whether the GPU has joined the NVLink fabric. It is None without an NVSwitch, and before Hopper."""
    fabric = pynvml.c_nvmlGpuFabricInfo_t()
    pynvml.nvmlDeviceGetGpuFabricInfo(handle, ctypes.pointer(fabric))
    if fabric.state == pynvml.NVML_GPU_FABRIC_STATE_NOT_SUPPORTED:
        return None
    return bool(fabric.state == pynvml.NVML_GPU_FABRIC_STATE_COMPLETED and fabric.status == pynvml.NVML_SUCCESS)
